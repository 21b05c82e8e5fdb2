"""The abbreviated heading of a WMO bulletin, and the name and group that follow from it."""

import re
from typing import NamedTuple

from relay.errors import RelayError

HEAD_BYTES = 256
"""How much of a bulletin's start `parse_heading` needs."""

_HEADING = re.compile(
    rb"""
    (?:\xef\xbb\xbf)?
    (?:\*{4}\d{10}\*{4}\s*){0,2}    # The lengths that the NWS puts before bulletins in files,
    (?:\d{8}0[01])?                 # and the length and format that GTS file transfer does.
    \x01?\s*
    (?:\d{3,5}[ ]*[\r\n]+)?         # The channel's sequence number.
    (?P<ttaaii>[A-Z]{3}[A-Z0-9](?:\d\d)?)[ ]+(?P<cccc>[A-Z][A-Z0-9]{3})[ ]+(?P<time>\d{6})
    (?:[ ]+(?P<bbb>[A-Z]{3}))?[ ]*(?:\r*\n|\r+|\Z)
    (?:(?P<pil>[A-Z0-9]{4}[A-Z0-9 ]{0,2})[ ]*[\r\n])?
    """,
    re.VERBOSE,
)
_CODE_NAMES = ("METAR", "SPECI", "AAXX", "BBXX", "OOXX", "TTAA", "TTBB", "PPAA", "PPBB", "BUFR", "GRIB")


class Heading(NamedTuple):
    ttaaii: str
    cccc: str
    time: str
    bbb: str
    pil: str
    """The AWIPS identifier on the next line, which only some bulletins have."""

    @property
    def name(self) -> str:
        return " ".join(filter(None, (*self[:4], self.pil and f"/p{self.pil}")))

    def group(self, prefix: str) -> str:
        """The kind of data and then the centre, which are what subscribers choose by."""
        return f"{prefix}.{self.ttaaii[:2]}.{self.cccc}".lower()

    def key(self, digest: bytes) -> bytes:
        """Bulletins share headings, so one that comes again after another is a repeat, not a return."""
        return self.name.encode() + digest


def parse_heading(data: bytes) -> Heading:
    if not (match := _HEADING.match(data[:HEAD_BYTES])):
        raise RelayError(
            "it does not start with a WMO heading like 'FXUS63 KDMX 091156'. "
            "Add one, or publish it under its own name"
        )
    heading = Heading(*(field.decode().rstrip() for field in match.groups(b"")))
    return heading._replace(pil="") if heading.pil in _CODE_NAMES else heading
