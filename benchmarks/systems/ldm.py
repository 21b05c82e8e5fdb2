"""LDM. Times are those that its queue stamped, and inserting is spared the MD5 that its tools compute."""

from collections.abc import Iterator, Sequence
from functools import partial

from xxhash import xxh3_128_digest

from benchmarks import ldm, namespaces
from benchmarks.ldm.server import ALLOW_ALL
from benchmarks.sites import DELIVERY_SECONDS
from benchmarks.systems.node import Action, Node
from benchmarks.workloads import Copy, content
from relay.demo.workload import Arrival
from relay.subscriptions.feedtypes import feedtype_in
from relay.words import parse_address

_LONGEST_IDENTIFIER = 255


def queue_size(arrivals: Sequence[Arrival]) -> tuple[int, int]:
    """The `product_size` and `capacity` that hold them all. Mixed sizes leave holes in LDM's queue."""
    sizes = [arrival.size for arrival in arrivals]
    if min(sizes) == max(sizes) and len({len(arrival.name) for arrival in arrivals}) == 1:
        return sizes[0], len(sizes) + 1
    mean = sum(sizes) // len(sizes) + _LONGEST_IDENTIFIER
    return mean, int(1.3 * len(sizes)) + 2 * max(sizes) // mean


def _signature(arrival: Arrival) -> bytes:
    return xxh3_128_digest(repr(arrival).encode())


class Ldm(Node):
    upstreams: Sequence[Ldm]
    server: ldm.Ldm

    def _create(self) -> None:
        requests = [upstream.server.request_line(pattern=self.names or ".*") for upstream in self.upstreams]
        size, capacity = queue_size(self.room)
        server = ldm.Ldm(
            self.bed.directory,
            [ALLOW_ALL, *requests],
            product_size=size,
            capacity=capacity,
            address=self.host.address if self.host else namespaces.LOOPBACK,
            port=parse_address(self.bed.free_address())[1],
            prefix=self.host.prefix if self.host else (),
        )
        self.server = self.bed.cleanup.enter_context(server)
        if self.wrapped:
            self.server.wrap_queue()

    def launch(self) -> None:
        self.server.start()

    @property
    def pid(self) -> int:
        return self.server.pid

    def burst(self, arrivals: Sequence[Arrival]) -> Action:
        insertions = list(self._singly(arrivals))
        return lambda: [insert() for insert in insertions]

    def _singly(self, arrivals: Sequence[Arrival]) -> Iterator[Action]:
        for number, arrival in enumerate(arrivals):
            insert = self.server.queue.inserter(
                number,
                content(arrival),
                feedtype=feedtype_in(arrival.group),
                identifier=arrival.name.encode(),
                signature=_signature(arrival),
            )
            yield partial(self._insert_and_wake, insert)

    def _insert_and_wake(self, insert: Action) -> None:
        """What pq_insert does in a process that ldmd started."""
        insert()
        self.server.wake_feeders()

    def _await(self, count: int, last: Arrival) -> None:
        def has_come() -> bool:
            self._wake_upstreams()
            newest = next(self.server.queue.newest_first(), None)
            return newest is not None and newest.signature == _signature(last)

        self.server.wait_until(has_come, f"receive {last.name}", DELIVERY_SECONDS)

    def _wake_upstreams(self) -> None:
        """A feeder misses a wake-up that comes while it awaits a reply, and would then sleep for 30 s."""
        for upstream in self.upstreams:
            if not upstream.has_failed:
                upstream.server.wake_feeders()
                upstream._wake_upstreams()

    def _copies(self) -> Iterator[Copy]:
        return self.server.copies()


class QuickackLdm(Ldm):
    """LDM never sets TCP_NODELAY, so it gains much from a route on which no acknowledgement is delayed."""

    def _create(self) -> None:
        self.bed.cleanup.enter_context(namespaces.quickack())
        super()._create()
