"""What LDMs say to each other: product headers, and classes of products."""

import re
import struct
from enum import IntEnum
from typing import NamedTuple

import msgspec

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.protocol import xdr
from relay.product import decode_name, encode_name
from relay.subscriptions.feedtypes import NONE, format_feedtype
from relay.subscriptions.glibc import Regex, ldm_pattern

FOR_EVER = 2**31 - 1 + 0.999999
SIGNATURE_BYTES = 16
EVERYTHING = ".*"
PRIMARY, ALTERNATE = 0xFFFFFFFF, 0
"""Values for `max_hereis`: send each product outright, or offer it first."""

_INFO_START = struct.Struct(">ii16sI")
_INFO_MIDDLE = struct.Struct(">III")


class Procedure(IntEnum):
    NULL = 0
    HEREIS = 1
    FEEDME = 4
    HIYA = 5
    NOTIFICATION = 8
    NOTIFYME = 9
    COMINGSOON = 12
    BLKDATA = 13
    IS_ALIVE = 14


class Code(IntEnum):
    OK = 0
    BADPATTERN = 2
    DONT_SEND = 3
    RECLASS = 7


class Info(msgspec.Struct, frozen=True, gc=False):
    """A product's header."""

    created: float
    signature: bytes
    origin: bytes
    feedtype: int
    sequence: int
    identifier: bytes
    size: int

    def pack(self) -> bytes:
        origin, identifier = self.origin, self.identifier
        if len(identifier) > limits.LDM_IDENTIFIER_BYTES or self.size > limits.LDM_PRODUCT_BYTES:
            raise RelayError(
                f"LDM cannot take {decode_name(identifier[:80])!r}. Keep a name within "
                f"{limits.LDM_IDENTIFIER_BYTES} bytes, and a product within {limits.LDM_PRODUCT_BYTES:,}."
            )
        return b"".join(
            (
                xdr.timestamp(self.created),
                self.signature,
                xdr.string(origin[: limits.LDM_ORIGIN_BYTES]),
                _INFO_MIDDLE.pack(self.feedtype, self.sequence, len(identifier)),
                identifier,
                xdr.PADDING[len(identifier) & 3],
                xdr.WORD.pack(self.size),
            )
        )


def read_info(reader: xdr.Reader) -> Info:
    # This runs for every product, so it reads in three steps and not field by field.
    data = reader.data
    try:
        seconds, microseconds, signature, length = _INFO_START.unpack_from(data, reader.at)
        at = reader.at + _INFO_START.size
        origin = bytes(data[at : at + length])
        at += (length + 3) & ~3
        feedtype, sequence, length = _INFO_MIDDLE.unpack_from(data, at)
        at += _INFO_MIDDLE.size
        identifier = bytes(data[at : at + length])
        at += (length + 3) & ~3
        (size,) = xdr.WORD.unpack_from(data, at)
    except struct.error:
        raise xdr.malformed("a product header that is cut short") from None
    if len(origin) > limits.LDM_ORIGIN_BYTES or len(identifier) > limits.LDM_IDENTIFIER_BYTES:
        raise xdr.malformed(
            f"a product whose origin is over {limits.LDM_ORIGIN_BYTES} bytes, "
            f"or whose identifier is over {limits.LDM_IDENTIFIER_BYTES}"
        )
    reader.at = at + 4
    return Info(seconds + microseconds / 1e6, signature, origin, feedtype, sequence, identifier, size)


class Spec(NamedTuple):
    feedtype: int
    pattern: str = EVERYTHING

    def __str__(self) -> str:
        return f"{format_feedtype(self.feedtype)} {self.pattern}"

    def regex(self) -> Regex:
        """Raises RelayError for a pattern that is not safe to send: one that glibc rejects ends an LDM."""
        if "\0" in self.pattern or len(encode_name(self.pattern)) > limits.LDM_PATTERN_BYTES:
            raise RelayError(
                f"LDM cannot take the pattern {self.pattern[:80]!r}. "
                f"Keep it within {limits.LDM_PATTERN_BYTES} bytes, with no NUL."
            )
        Regex(self.pattern)
        return Regex(ldm_pattern(self.pattern))


class ProductClass(NamedTuple):
    """The products that match any of the specs, and were created from `start` to `end`."""

    specs: tuple[Spec, ...]
    start: float = 0.0
    end: float = FOR_EVER
    after: bytes | None = None
    """The signature of the last product that the asker has."""

    def __str__(self) -> str:
        return ", ".join(map(str, self.specs))

    @property
    def feedtype(self) -> int:
        mask = NONE
        for spec in self.specs:
            mask |= spec.feedtype
        return mask

    def pack(self) -> bytes:
        specs = (*self.specs, Spec(NONE, f"SIG={self.after.hex()}")) if self.after else self.specs
        if len(specs) > limits.LDM_SPECS:
            raise RelayError(f"LDM takes at most {limits.LDM_SPECS} patterns at once. Join some with |.")
        parts = [xdr.timestamp(self.start), xdr.timestamp(self.end), xdr.words(len(specs))]
        for spec in specs:
            spec.regex()
            parts += xdr.words(spec.feedtype), xdr.string(encode_name(spec.pattern))
        return b"".join(parts)


def read_class(reader: xdr.Reader) -> ProductClass:
    start, end, count = reader.timestamp(), reader.timestamp(), reader.word()
    if count > limits.LDM_SPECS:
        raise xdr.malformed(f"{count:,} patterns where {limits.LDM_SPECS} is the most")
    specs = [Spec(reader.word(), decode_name(reader.string(limits.LDM_PATTERN_BYTES))) for _ in range(count)]
    last = specs and specs[-1].feedtype == NONE and re.fullmatch("SIG=([0-9a-fA-F]{32})", specs[-1].pattern)
    if last:
        return ProductClass(tuple(specs[:-1]), start, end, bytes.fromhex(last[1]))
    return ProductClass(tuple(specs), start, end)


class Selection:
    """Matches products against specs."""

    def __init__(self, specs: tuple[Spec, ...]) -> None:
        self._whole_feeds = NONE
        self._patterns: list[tuple[int, Regex]] = []
        for spec in specs:
            if spec.pattern == EVERYTHING:
                self._whole_feeds |= spec.feedtype
            else:
                self._patterns.append((spec.feedtype, spec.regex()))

    @classmethod
    def of_peer(cls, specs: tuple[Spec, ...]) -> Selection:
        """Raises Refusal unless every pattern can be matched as glibc would, in bounded time."""
        try:
            selection = cls(specs)
        except RelayError as error:
            raise Refusal(Reason.MALFORMED, str(error).removesuffix(".")) from None
        for _, regex in selection._patterns:
            if not regex.exact:
                detail = (
                    f"The pattern '{regex.pattern}' cannot be matched in bounded time. "
                    r"Write it without back-references, \< and \>, or counts over 1000"
                )
                raise Refusal(Reason.OVER_LIMIT, detail)
        return selection

    def matches(self, feedtype: int, identifier: bytes) -> bool:
        if feedtype & self._whole_feeds:
            return True
        return any(feedtype & mask and regex.search(identifier) for mask, regex in self._patterns)
