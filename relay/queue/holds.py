"""Who still needs which records. This decides what is spooled, and when it may be deleted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from relay import limits
from relay.product import SITES_GROUP
from relay.ranges import ENDLESS
from relay.subscriptions.patterns import Reach, parse_patterns, reaches


@dataclass(slots=True)
class Hold:
    """A consumer's low-water mark: it durably has all that it wants below `position`."""

    name: str
    network: bytes
    """Empty for a local consumer, which reads every network."""
    position: int
    groups: Reach = ()
    unfiltered: Reach = ()
    is_site: bool = False
    own_only: bool = False
    until: float | None = None
    """When the consumer will have been away too long to wait for. None while it is connected."""

    def wants(self, network: bytes, group: str) -> bool:
        return self.network in (b"", network) and reaches(self.groups, group)

    def is_waited_for(self, now: float) -> bool:
        return self.until is None or now < self.until

    def is_forgotten(self, now: float) -> bool:
        return self.until is not None and now > self.until + self.is_site * limits.PEER_MEMORY

    def dump(self) -> list[Any]:
        lists = [[each.text for each in reach] for reach in (self.groups, self.unfiltered)]
        return [self.name, self.network, self.position, *lists, self.is_site, self.own_only, self.until]

    @classmethod
    def load(cls, dumped: list[Any], now: float) -> Hold:
        name, network, position, groups, unfiltered, is_site, own_only, until = dumped
        groups, unfiltered = (tuple(map(parse_patterns, texts)) for texts in (groups, unfiltered))
        until = now + limits.CONSUMER_GRACE if until is None else until
        return cls(name, network, position, groups, unfiltered, is_site, own_only, until)


def owed_from(holds: Iterable[Hold], network: bytes, group: str) -> int:
    """From which position no other site has what this one published to a group, though one wants it."""
    if group == SITES_GROUP:
        return ENDLESS  # Its notes are not inserts, which are what must be kept until a peer has them.
    takers = [hold for hold in holds if hold.is_site and hold.wants(network, group)]
    whole = [hold.position for hold in takers if reaches(hold.unfiltered, group)]
    # Sites that filter may each want a different part, so then all of them must have had theirs.
    return max(whole) if whole else min((hold.position for hold in takers), default=ENDLESS)


def lagging_from(holds: Iterable[Hold], network: bytes, group: str, own: bool, now: float) -> int:
    """From which position a consumer that is worth waiting for still needs a group."""
    waiting = (hold for hold in holds if hold.is_waited_for(now) and (own or not hold.own_only))
    return min((hold.position for hold in waiting if hold.wants(network, group)), default=ENDLESS)
