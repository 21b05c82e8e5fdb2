"""One simulated site or reader: a real node, with its clock, storage and dials supplied."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from logging import NullHandler, getLogger
from random import Random

from relay import limits
from relay.codec.bundle import Columns
from relay.errors import Reason
from relay.peer.clock import Clock
from relay.peer.context import Context, Settings
from relay.peer.dialling import Dial
from relay.peer.messages import State
from relay.peer.node import Node
from relay.product import Buffer, chunk_hash, content_digest, large_digest
from relay.queue.entries import Entry
from relay.queue.streams import first_number
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import Pass
from sims.network import Host, Place
from sims.storage import MemorySink, MemoryStore, Shared
from sims.wire import End, Wires

FIRST_MOMENT = 1_800_000_000.0
_SYNC_SECONDS = 0.02

log = getLogger("sims")
log.addHandler(NullHandler())

Products = Sequence[tuple[str, Buffer]]


def address_of(name: str) -> str:
    return f"{name}:7388"


class Site:
    def __init__(
        self,
        key: Key,
        own: Pass,
        settings: Settings,
        place: Place,
        *,
        is_reader: bool,
        wires: Wires,
        listeners: Mapping[str, Site],
        shared: Shared,
        random: Random,
    ) -> None:
        self.name = own.name
        self.key, self.own, self.settings = key, own, settings
        self.host = Host(place)
        self.is_reader = is_reader
        self.node: Node | None = None
        self.skew = 0.0
        self.refusals: Counter[Reason] = Counter()
        self.reports: list[tuple[Reason, str]] = []
        self._timeline = wires.internet.timeline
        self.store = (MemorySink if is_reader else MemoryStore)(self._timeline, self._wall, shared)
        self._wires, self._listeners, self._random = wires, listeners, random
        self._ends: list[End] = []
        self._alarm_at = math.inf
        self._unacknowledged: list[tuple[str, Products, float]] = []

    def _wall(self) -> float:
        return FIRST_MOMENT + self._timeline.now + self.skew

    def start(self) -> None:
        if self.node:
            return
        clock, network = Clock(self._timeline.now, self._wall()), Network(self.key, self.own)
        network.restore(self.store.recall)
        context = Context(
            network, self.store, self.settings, clock, self._report, log.getChild(self.name), self._random
        )
        node = self.node = Node(context, lambda dial: self._dial(node, dial))
        self._alarm_at = math.inf
        clock.on_earlier_deadline = partial(self._set_alarm, node)
        self._set_alarm(node)
        self._checkpoint(node)
        waiting, self._unacknowledged = self._unacknowledged, []
        for request in waiting:
            self.publish(*request)

    def crash(self, *, lost_power: bool = False) -> None:
        """A killed process has its connections reset. A host without power says nothing."""
        if self.node:
            self.node = None
            self.store.recover(lost_power=lost_power)
            for end in () if lost_power else self._ends:
                end.reset()
            self._ends.clear()

    def run(self, node: Node, action: Callable[[], object]) -> None:
        """Do something in the process of a node: once it thaws, and never if it has died."""
        if node is not self.node:
            return
        if self.host.outages:
            self._wires.internet.waiting.append(partial(self.run, node, action))
            return
        clock = node.context.clock
        clock.now = now = self._timeline.now
        clock.wall = FIRST_MOMENT + now + self.skew
        action()

    def tell(self, action: Callable[[Node], object]) -> None:
        if self.node:
            self.run(self.node, partial(action, self.node))

    def _after(self, delay: float, node: Node, action: Callable[[], object]) -> None:
        self._timeline.after(delay, partial(self.run, node, action))

    def _report(self, reason: Reason, detail: str, count: int) -> None:
        log.getChild(self.name).warning("%s: %s", reason, detail)
        self.refusals[reason] += count
        self.reports.append((reason, detail))

    def _set_alarm(self, node: Node) -> None:
        if (deadline := node.context.clock.deadline) < self._alarm_at:
            self._alarm_at = deadline
            self._timeline.at(deadline, partial(self.run, node, partial(self._ring, node, deadline)))

    def _ring(self, node: Node, deadline: float) -> None:
        if deadline == self._alarm_at:
            node.context.clock.fire()
            self._alarm_at = math.inf
            self._set_alarm(node)

    def _checkpoint(self, node: Node) -> None:
        self.store.checkpoint()
        self._ends = [end for end in self._ends if end.link.state is not State.CLOSED]
        self._after(limits.CHECKPOINT_INTERVAL, node, partial(self._checkpoint, node))

    def _dial(self, node: Node, dial: Dial, waited: float = 0.0) -> None:
        remote = self._listeners.get(dial.address)
        if not remote or not self.host.reaches(remote.host):
            left = (limits.PROBE_WAIT if dial.probe else limits.HANDSHAKE_WAIT) - waited
            if (pause := waited + 1) < left:  # TCP tries again after 1, 3 and 7 seconds.
                self._after(pause, node, partial(self._dial, node, dial, waited + pause))
            else:
                self._after(left, node, partial(self._fail, node, dial, "no answer"))
            return
        round_trip = 2 * self.host.place.delay_to(remote.host.place)
        if not remote.node:
            self._after(round_trip, node, partial(self._fail, node, dial, "connection refused"))
        elif dial.probe:
            self._after(round_trip, node, partial(node.dialler.probed, dial.address, round_trip))
        else:
            self._after(2 * round_trip, node, partial(self._connect, node, dial, remote))  # TCP, then TLS.

    def _fail(self, node: Node, dial: Dial, problem: str) -> None:
        if dial.probe:
            node.dialler.probed(dial.address, None)
        else:
            node.dialler.unreachable(dial.address, problem)

    def _connect(self, node: Node, dial: Dial, remote: Site) -> None:
        if not remote.node or remote.host.outages:
            self._fail(node, dial, "the connection was closed")
            return
        remote.tell(lambda _: None)
        near = End(self._wires, self, node, node.dialled(dial.address, remote.key.public), remote.host)
        far = End(self._wires, remote, remote.node, remote.node.accepted(f"{self.name}:50000"), self.host)
        near.other, far.other = far, near
        self._ends.append(near)
        remote._ends.append(far)
        near.wake()

    def publish(self, group: str, products: Products, created: float | None = None) -> None:
        """Like `relay insert`, this waits for the site, and tries again until it is acknowledged."""
        request = group, products, self._wall() if created is None else created
        self._unacknowledged.append(request)
        if node := self.node:
            self.run(node, partial(self._insert, node, *request))
            self._after(_SYNC_SECONDS, node, partial(self._acknowledge, request))

    def _acknowledge(self, request: tuple[str, Products, float]) -> None:
        self.store.sync()
        self._unacknowledged = [each for each in self._unacknowledged if each is not request]

    def _insert(self, node: Node, group: str, products: Products, created: float) -> None:
        described = [(describe(group, name, body), name, body) for name, body in products]
        if not (new := [each for each in described if not self.store.has_seen(group, each[0][0])]):
            return
        digests, chunks = (b"".join(each[0][part] for each in new) for part in (0, 1))
        names, bodies = [name.encode() for _, name, _ in new], [body for _, _, body in new]
        columns = Columns(group, names, list(map(len, bodies)), [created] * len(new), digests, chunks=chunks)
        for number, chunk in enumerate(_chunks(bodies[0]) if chunks else ()):
            self.store.put_chunk(columns, number, chunk)
        following = self.store.stream((self.own.site, group)).next
        first = first_number(following, self.store.epoch)
        bundle = node.context.network.seal(
            columns, b"" if chunks else b"".join(bodies), first, following and first - following, self._wall()
        )
        entry = Entry(bundle, self.own.network, self.own.site, self.own.stamp, [self.name])
        self.store.commit(entry)
        assert node.sender
        node.sender.forward(entry)


def describe(group: str, name: str, body: Buffer) -> tuple[bytes, bytes]:
    """A product's id, and its chunk hashes if it is large."""
    if len(body) <= limits.CHUNK_BYTES:
        return content_digest(group.encode(), name.encode(), body), b""
    hashes = b"".join(map(chunk_hash, _chunks(body)))
    return large_digest(group.encode(), name.encode(), hashes, len(body)), hashes


def _chunks(body: Buffer) -> list[memoryview]:
    return [memoryview(body)[at : at + limits.CHUNK_BYTES] for at in range(0, len(body), limits.CHUNK_BYTES)]
