"""What the parts of a node share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from logging import Logger
from random import Random

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Excusable, Reason, Refusal
from relay.peer.clock import Clock
from relay.peer.link import Link
from relay.queue.entries import Entry, StreamKey
from relay.queue.store import Sink
from relay.reports import Report
from relay.subscriptions.parsing import conceal_filters
from relay.subscriptions.subscription import Subscription, Terms
from relay.trust.keys import STAMP_BYTES, split_path
from relay.trust.network import Network
from relay.trust.passes import Pass


@dataclass(frozen=True)
class Settings:
    subscription: Subscription
    since: float | None = None
    """Where to start the first time. By default that is an hour back."""
    pinned: tuple[str, ...] = ()
    seeds: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    discover: bool = True
    max_downstreams: int = 2000
    rate_caps: Mapping[str, int] = field(default_factory=dict)
    latest: bool = False
    """Whether to begin with only the newest product of each name."""
    pool: tuple[str, ...] = ()
    """The addresses of the members of its pool, which may include its own."""
    rank: int = 0
    shadow: bool = False
    """It stores as a site does, and is a reader to its peers."""


@dataclass
class Context:
    network: Network
    sink: Sink
    settings: Settings
    clock: Clock
    report: Report
    log: Logger
    random: Random
    links: dict[bytes, Link] = field(default_factory=dict)
    """The open links, by site id."""
    names: dict[bytes, str] = field(default_factory=dict)
    """Sites' names, by stamp."""
    draining: bool = False
    stopwatch: Callable[[], float] = float
    """Processor time, which unlike the clock runs on during an event. In a simulation, work takes none."""
    doubts: dict[bytes, float] = field(default_factory=dict)
    """When a peer last failed to deliver, by its invitation, so that a new link or key does not clear it."""

    def terms(self, group: str) -> Terms | None:
        """How this node wants a group, if it does and may."""
        terms = self.settings.subscription.terms(group)
        return terms if terms and self.network.own.may_read(group) else None

    def name_of(self, site: bytes) -> str:
        """From a site's id or its stamp."""
        return self.names.get(site[:STAMP_BYTES]) or site.hex()

    def subscription_for(self, link: Link) -> str:
        return conceal_filters(self.settings.subscription.text, self.network.own.read, link.peer.read)

    def knows(self, site: bytes) -> bool:
        return site[:STAMP_BYTES] in self.names

    def may_discuss(self, link: Link, key: StreamKey) -> bool:
        """Even asking a peer for numbers tells it what there is. It may hear of what it published itself."""
        peer, (origin, group) = link.peer, key
        if peer.site == origin or peer.may_read(group):
            return True
        return peer.may_publish(group) and self.names.get(origin[:STAMP_BYTES], peer.name) == peer.name

    def rate_cap(self, link: Link) -> int:
        caps = self.settings.rate_caps
        return caps.get(link.peer.name.lower()) or caps.get(link.address, 0)

    def learn(self, member: Pass) -> None:
        if self.network.learn(member):
            self.names.setdefault(member.stamp, member.name)
            self.sink.remember("pass", member.id, member.chain, promptly=True)

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """For one of several things that a peer passes on, so that the rest are still taken."""
        try:
            yield
        except Excusable as refusal:
            self.report(refusal.reason, refusal.detail, 1)

    def report_failure(self, error: OSError | Refusal) -> None:
        """For storing that a timer may set off, where there is no link to blame or to close."""
        refusal = error if isinstance(error, Refusal) else disk_refusal(error)
        self.report(refusal.reason, refusal.detail, 1)

    def stamped(self, path: bytes) -> bytes:
        return _extended(path, self.network.own.stamp)

    def entry(self, bundle: Bundle, origin: Pass, path: bytes) -> Entry:
        """An entry for a bundle that has come by a path."""
        path = self.stamped(path)
        via = [origin.name, *map(self.name_of, split_path(path)[1:])]
        return Entry(bundle, self.network.id, origin.site, path, via)


def honest_path(path: bytes, origin: Pass, link: Link) -> bytes:
    """What lies between its ends cannot be checked. The ends can, so no peer can leave itself out."""
    if len(path) % STAMP_BYTES:
        raise Refusal(Reason.MALFORMED, "a path is not made of whole stamps")
    path = path if path.startswith(origin.stamp) else origin.stamp
    return path if path.endswith(link.peer.stamp) else _extended(path, link.peer.stamp)


def _extended(path: bytes, stamp: bytes) -> bytes:
    """A full path loses its oldest relay, never its origin."""
    if len(path) >= STAMP_BYTES * limits.PATH_HOPS:
        path = path[:STAMP_BYTES] + path[2 * STAMP_BYTES :]
    return path + stamp


def disk_refusal(error: OSError) -> Refusal:
    return Refusal(Reason.DISK, f"cannot store products: {error.strerror or error}")
