"""A presence: a site's signed statement of where it is, what it carries and how it is doing."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from relay import limits
from relay.codec.bundle import Number
from relay.codec.records import Record, SiteId, unpack
from relay.errors import Reason, Refusal, RelayError
from relay.subscriptions.patterns import Reach, parse_patterns
from relay.trust.keys import STAMP_BYTES, Purpose, is_signed, message_of
from relay.trust.passes import Chain, Pass, read_pass
from relay.words import parse_address

TROUBLES = 3

LOSSES = 8
NEIGHBOURS = 8
_Stamps = Annotated[bytes, Meta(max_length=NEIGHBOURS * STAMP_BYTES)]

Seniority = tuple[float, bytes]
"""Lower for a site that was invited earlier."""


class Health(Record):
    """Every member sees this, whatever it may read. So it has numbers and fixed words, and no names."""

    level: Annotated[int, Meta(ge=0, le=3)] = 3
    troubles: Annotated[
        list[Annotated[str, Meta(pattern=r"\A[a-z]{1,16}\Z")]], Meta(max_length=TROUBLES)
    ] = []
    hourly_products: Number = 0
    byte_rate: Number = 0
    latency: tuple[Number, Number, Number] | None = None
    """The 50th, 90th and 99th percentiles, in milliseconds."""


class Summary(Record):
    health: Health
    sources: _Stamps
    """The sites that have lately been first to bring it something."""
    standbys: _Stamps


class Presence(Record):
    chain: Chain
    serial: Number
    addresses: Annotated[list[str], Meta(max_length=limits.ADDRESSES)]
    carries: Annotated[str, Meta(max_length=limits.PRESENCE_BYTES // 4)]
    """The groups that it takes unfiltered, as far as its pass lets it read."""
    load: Annotated[float, Meta(ge=0, le=1)]
    leaving: bool
    lost: Annotated[list[tuple[SiteId, Number]], Meta(max_length=LOSSES)]
    """Neighbours that have stopped answering, each with the last serial heard from it."""
    summary: Summary | None = None


@dataclass(frozen=True, slots=True)
class Member:
    member: Pass
    presence: Presence
    signed: bytes
    carried: Reach
    seniority: Seniority


def read_member(signed: bytes) -> Member:
    return (_cached_member if len(signed) <= limits.CACHED_PASS_BYTES else _read_member)(signed)


def _read_member(signed: bytes) -> Member:
    presence = unpack(message_of(signed), Presence)
    member = read_pass(presence.chain)
    if not is_signed(signed, member.key, Purpose.PRESENCE, member.network):
        raise Refusal(Reason.TAMPERED, f"a presence of {member.name} is not signed by it")
    try:
        carried = (parse_patterns(presence.carries), *member.read)
        for address in presence.addresses:
            parse_address(address)
    except RelayError as error:
        raise Refusal(Reason.MALFORMED, f"a presence of {member.name} is bad: {error}") from None
    return Member(member, presence, signed, carried, seniority_of(member))


_cached_member = lru_cache(limits.MEMBERS)(_read_member)


def seniority_of(member: Pass) -> Seniority:
    """A member dates its own grant and those that it gives, so only the latest invitation is believed."""
    return max((grant.issued for grant in member.grants[1::2]), default=0.0), member.site
