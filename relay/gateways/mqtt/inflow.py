"""Products on their way from a broker to the queue. A message is acknowledged once they are on disk."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from relay import limits
from relay.errors import Reason, RelayError
from relay.local.batches import Batch
from relay.local.directory import Site
from relay.local.inlet import Inlet, Receipt
from relay.product import Attributes, keyed_id
from relay.reports import Report


class Arrival(NamedTuple):
    group: str
    name: str
    data: bytes
    created: float | None = None
    attributes: Attributes | None = None
    id: bytes | None = None
    """If another site has given it one, or its name and content do not tell it apart."""


class _Inlet(Inlet):
    """Takes a key as the id itself, so that a copy from a broker and one from a peer are one product."""

    def __init__(self, site: Site, arrivals: list[Arrival], **options: Any) -> None:
        super().__init__(site.directory, **options)
        self._ids = {keyed_id(each.group.encode(), each.id): each.id for each in arrivals if each.id}

    def _dispatch(self, batch: Batch) -> None:
        batch._keyed_ids = {row: self._ids[keyed] for row, keyed in batch._keyed_ids.items()}
        super()._dispatch(batch)


def final_reason(error: RelayError) -> Reason | None:
    """Why the site refused a product, if waiting would not help."""
    return next((each for each in (Reason.NO_RIGHT, Reason.TOO_BIG) if f"({each})." in str(error)), None)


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
        self._closing = threading.Event()

    @property
    def is_full(self) -> bool:
        return len(self._arrivals) >= limits.MQTT_GATHERED or self._weight >= limits.MQTT_UNACKNOWLEDGED_BYTES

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
        receipts: list[Receipt] = []
        with suppress(RelayError):
            self._publish(arrivals, receipts.append)
        if len(receipts) < len(arrivals):
            missing = Counter(each[:2] for each in arrivals) - Counter(each[1:3] for each in receipts)
            for arrival in arrivals:
                if arrival[:2] in missing:
                    self._insist(arrival)

    def _insist(self, arrival: Arrival) -> None:
        while not self._closing.is_set():
            try:
                self._publish([arrival], None)
                break
            except RelayError as error:
                if reason := final_reason(error):
                    self._report(reason, f"{arrival.group} {arrival.name!r} was not taken in: {error}", 1)
                    break
                self.problem = str(error)
                self._closing.wait(limits.MQTT_RETRY)
        self.problem = None

    def _publish(self, arrivals: list[Arrival], on_receipt: Callable[[Receipt], None] | None) -> None:
        with _Inlet(self._site, arrivals, network=self._network, on_receipt=on_receipt) as inlet:
            for group, name, data, created, attributes, key in arrivals:
                inlet.send(group, name, data, created=created, key=key, attributes=attributes)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(wait=False)
