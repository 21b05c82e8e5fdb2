"""Products on their way from a broker to the queue. A message is acknowledged once they are on disk."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.latch import Latch
from relay.local import control
from relay.local.batches import Batch
from relay.local.content import load
from relay.local.directory import Site
from relay.local.inlet import Inlet
from relay.product import Attributes, decode_name
from relay.reports import Report


class Arrival(NamedTuple):
    group: str
    name: str
    data: bytes
    created: float | None = None
    attributes: Attributes | None = None
    key: bytes | None = None
    """If another site has given it an id, or its name and content do not tell it apart."""


class _Delivery(Inlet):
    """One try at storing some arrivals. It counts how many of each group's need no other."""

    def __init__(self, site: Site, network: str | None, report: Report) -> None:
        super().__init__(site.directory, network=network)
        self._report = report
        self._settled: Counter[str] = Counter()
        self._held_up: set[str] = set()

    def deliver(self, arrivals: list[Arrival]) -> None:
        with self:
            for group, name, data, created, attributes, key in arrivals:
                self._add(group, name, load(data), (created, key, attributes))

    def rest_of(self, arrivals: list[Arrival]) -> list[Arrival]:
        groups = groupby(arrivals, attrgetter("group"))
        return [each for group, members in groups for each in islice(members, self._settled[group], None)]

    def _acknowledged(self, batch: Batch, reply: control.Published) -> None:
        self._settle(batch)

    def _excuses(self, batch: Batch, refusal: control.Failed) -> bool:
        if reason := refusal.final_reason:
            detail = f"{batch.group} {decode_name(batch.names[0])!r} was not taken in: {refusal.message}"
            self._report(reason, detail, len(batch.names))
            self._settle(batch)
        else:
            self._held_up.add(batch.group)
        return reason is not None

    def _settle(self, batch: Batch) -> None:
        if batch.group not in self._held_up:  # Or else its names would end on an older value.
            self._settled[batch.group] += len(batch.names)


class Inflow:
    """One batch is stored, by another thread, while the next gathers."""

    def __init__(self, site: Site, network: str | None, report: Report, wake: Callable[[], None]) -> None:
        self.problem: str | None = None
        self._site = site
        self._network = network
        self._report = report
        self._wake = wake
        self._arrivals: list[Arrival] = []
        self._weight = 0
        self._mids: list[int] = []
        self._storing_mids: list[int] = []
        self._storing: Future[None] | None = None
        self._thread = ThreadPoolExecutor(1)
        self._closing = Latch()

    @property
    def is_full(self) -> bool:
        return len(self._arrivals) >= limits.MQTT_GATHERED or self._weight >= limits.MQTT_UNACKNOWLEDGED_BYTES

    @property
    def is_busy(self) -> bool:
        """It is full, and will soon have room, so that the broker may be left unread until then."""
        return self.is_full and not self.problem

    @property
    def owes_acknowledgements(self) -> bool:
        return bool(self._mids or self._storing_mids)

    @property
    def is_settled(self) -> bool:
        return not (self._arrivals or self._mids or self._storing)

    def add(self, arrivals: list[Arrival], mid: int = 0) -> None:
        """`mid` is the number of their message, if that is to be acknowledged."""
        for arrival in arrivals:
            self._arrivals.append(arrival)
            self._weight += len(arrival.data)
        if mid:
            self._mids.append(mid)

    def forget_messages(self) -> None:
        """Their numbers mean nothing on another connection."""
        self._mids, self._storing_mids = [], []

    def advance(self, before_storing: Callable[[], None]) -> list[int]:
        """Start on the next batch if the last is stored. Return the messages to acknowledge."""
        safe: list[int] = []
        if self._storing and self._storing.done():
            self._storing.result()
            safe, self._storing_mids, self._storing = self._storing_mids, [], None
        if not self._storing:
            before_storing()
            if self._arrivals:
                self._storing = self._thread.submit(self._store, self._arrivals)
                self._storing.add_done_callback(lambda _: self._wake())
                self._storing_mids = self._mids
            else:
                safe += self._mids
            self._arrivals, self._mids, self._weight = [], [], 0
        return safe

    def _store(self, arrivals: list[Arrival]) -> None:
        arrivals.sort(key=attrgetter("group"))
        while not self._closing.is_set():
            delivery = _Delivery(self._site, self._network, self._report)
            try:
                delivery.deliver(arrivals)
                break
            except RelayError as error:
                self.problem, arrivals = str(error), delivery.rest_of(arrivals)
                self._closing.wait(limits.MQTT_RETRY)
        self.problem = None

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(wait=False)
