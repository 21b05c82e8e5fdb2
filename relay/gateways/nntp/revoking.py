"""Revocations as articles, so that a site which is fed only by news hears of them.

Each goes only to groups that its pass could publish to, where that pass might have been seen anyway.
"""

import re
import secrets
import textwrap
import time
from base64 import b64decode, encodebytes
from binascii import Error as Base64Error
from collections import defaultdict
from typing import NamedTuple

from relay import limits
from relay.codec.records import unpack
from relay.errors import Reason, Refusal
from relay.gateways.nntp import articles
from relay.gateways.nntp.exports import Exports
from relay.trust.keys import message_of
from relay.trust.network import Revocation
from relay.trust.passes import read_pass

_LOOK_INTERVAL = 1.0
_GROUPS_LENGTH = 700
_FIRST_LINE = b"relay-revocation %d" % articles.VERSION
_MESSAGE_ID = re.compile(rb"<revocation\.[0-9a-f]{32}@(?i:relay\.invalid)>")


class Notice(NamedTuple):
    message_id: bytes
    """It is random, or the revoked member could claim it at a news server first."""
    path: str
    groups: list[str]
    signed: bytes

    def head(self) -> bytes:
        now = time.time()
        own = b"Subject: A pass is revoked\r\nDate: %b\r\nMessage-ID: %b\r\n"
        shared = articles.shared_headers(self.path, self.groups, now, b"")
        return shared + own % (articles.date_of(int(now)), self.message_id)

    def body(self) -> bytes:
        return (_FIRST_LINE + b"\n" + encodebytes(self.signed)).replace(b"\n", b"\r\n")


def is_notice(message_id: bytes) -> bool:
    return bool(_MESSAGE_ID.fullmatch(message_id))


def revocation_in(body: bytes) -> bytes:
    first, *rest = body.splitlines() or [b""]
    if first != _FIRST_LINE:
        raise Refusal(Reason.VERSION, "it is not a revocation that this relay can read")
    try:
        return b64decode(b"".join(rest), validate=True)
    except Base64Error:
        raise Refusal(Reason.MALFORMED, "its revocation is damaged") from None


class Herald:
    """What one peer has yet to be told."""

    def __init__(self, exports: Exports, crosspost: str | None) -> None:
        self.unanswered: dict[bytes, Notice] = {}
        self._exports = exports
        self._crosspost = crosspost
        self._told: defaultdict[bytes, dict[str, int]] = defaultdict(dict)
        """For each network and each group that the peer is fed, how many revocations have been seen to."""
        self._look_at = self._repeat_at = 0.0

    def note(self, network: bytes, group: str) -> None:
        self._told[network].setdefault(group, 0)

    def news(self, now: float) -> list[Notice]:
        if now < self._look_at:
            return []
        self._look_at = now + _LOOK_INTERVAL
        if now >= self._repeat_at:
            self._repeat_at = now + limits.NNTP_REVOCATION_REPEAT
            self._told.update({network: dict.fromkeys(told, 0) for network, told in self._told.items()})
        known = len(self.unanswered)
        for network, told in self._told.items():
            first = min(told.values())
            for number, signed in enumerate(self._exports.revocations(network, first), first):
                self._tell(signed, groups := [group for group, count in told.items() if count == number])
                told.update(dict.fromkeys(groups, number + 1))
        return list(self.unanswered.values())[known:]

    def _tell(self, signed: bytes, groups: list[str]) -> None:
        struck = filter(read_pass(unpack(message_of(signed), Revocation).chain).may_publish, groups)
        for line in textwrap.wrap(" ".join(struck), _GROUPS_LENGTH, break_on_hyphens=False):
            message_id = b"<revocation.%b@relay.invalid>" % secrets.token_hex(16).encode()
            posted_to = list(dict.fromkeys(filter(None, (*line.split(), self._crosspost))))
            self.unanswered[message_id] = Notice(message_id, self._exports.path_name, posted_to, signed)
