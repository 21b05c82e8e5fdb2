"""The ring and the spool as one log of records, which any process can read without a lock."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.product import Buffer, Product
from relay.queue.entries import Entry, Query
from relay.queue.history import HistoryFile
from relay.queue.ids import SIGHTING_BYTES, read_sighting
from relay.queue.records import Kind, Record
from relay.queue.ring import Ring
from relay.queue.spool import Spool

RING_FILE = "queue"
STATE_FILE = "state.db"
IDS_FILE = "history-ids.v1"


class Found(NamedTuple):
    record: Record
    entry: Entry
    place: int

    @property
    def held(self) -> bool:
        return self.place not in self.entry.bundle.absent


class Log:
    def __init__(self, directory: Path, *, writable: bool = False) -> None:
        self.directory = directory
        self.ring = Ring(directory / RING_FILE, writable=writable)
        self.owed = Spool(directory / "spool" / "owed", self.ring.marker, shared=not writable)
        self.lagging = Spool(directory / "spool" / "lagging", self.ring.marker, shared=not writable)

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        # Parts of a record can linger below the tail, such as a header without its body.
        record = self.ring.read(position, with_body=with_body) if position >= self.ring.tail else None
        return record or self.owed.read(position, with_body) or self.lagging.read(position, with_body)

    def seek(self, position: int) -> Record | None:
        """The first record at or after a position, without its body."""
        # A record reaches the spool before it leaves the ring, so this order cannot miss it.
        candidates = [self.ring.seek(position)]
        if not candidates[0] or candidates[0].position > position:
            candidates += [self.owed.seek(position), self.lagging.seek(position)]
        return min(filter(None, candidates), default=None)

    def records(self, position: int, end: int) -> Iterator[Record]:
        """The records that remain between two positions, without their bodies."""
        while position < end:
            intact = self.ring.read(position, with_body=False) if position >= self.ring.tail else None
            record = intact or self.seek(position)
            if not record or record.position >= end:
                return
            yield record
            position = record.end

    def position_at(self, moment: float) -> int:
        """Where to start reading for everything received at or after a time."""
        return self.position_past(lambda record: record.latest < moment)

    def position_past(self, is_early: Callable[[Record], bool]) -> int:
        low, high = 0, self.ring.head
        while low < high:
            middle = (low + high) // 2
            record = self.seek(middle)
            if record and record.position < high and is_early(record):
                low = record.end
            else:
                high = middle
        return low

    def products(self, record: Record, entry: Entry, indexes: Iterable[int]) -> Iterator[Product]:
        """Products of a record. Bodies that it was read without are read when they are asked for."""
        return entry.products(indexes, record.received, partial(self._content, record, entry))

    def _content(self, record: Record, entry: Entry, index: int) -> Iterator[Buffer]:
        if entry.bundle.large:
            yield from map(self._body, entry.chunks)
        else:
            if len(entry.bundle.bodies) < record.body_length:
                entry.bundle.bodies = self._body(record.position)
            yield entry.bundle.body(index)

    def _body(self, position: int) -> bytes:
        if record := self.read(position):
            return record.body
        cause = "has been overwritten in" if position < self.ring.tail else "is damaged in"
        raise RelayError(f"The product {cause} the queue. Get it from a peer with `relay fetch`.")

    def is_whole(self, entry: Entry) -> bool:
        """The first chunks of a large product leave the queue before its entry does."""
        return all(
            position >= self.ring.tail or self.read(position, with_body=False) for position in entry.chunks
        )

    def positions_of(self, product_id: bytes) -> Iterator[int]:
        """Where a product may lie, newest first."""
        ids = HistoryFile(self.directory / IDS_FILE, limits.HISTORY_IDS, SIGHTING_BYTES)
        try:
            yield from (read_sighting(value).position for value in ids.scan(product_id, self.ring.id_count))
        finally:
            ids.close()

    def search(
        self, query: Query, positions: Iterable[int], allowed: Callable[[Entry], bool] = lambda _: True
    ) -> Found | None:
        """The first match among these records, preferring a product to its notice."""
        notice = None
        for position in positions:
            record = self.read(position, with_body=False)
            if not (record and record.kind == Kind.ENTRY and (query.id or query.name) in record.meta):
                continue
            if not allowed(entry := Entry.load(record)):
                continue
            place = query.best_in(entry.bundle, entry.bundle.present)
            if place is not None and self.is_whole(entry):
                return Found(record, entry, place)
            if not notice and (place := query.best_in(entry.bundle, entry.listed)) is not None:
                notice = Found(record, entry, place)
        return notice

    def product(self, product_id: bytes) -> Product | None:
        if not (self.directory / IDS_FILE).exists():
            return None
        found = self.search(Query(product_id), self.positions_of(product_id))
        return next(self.products(found.record, found.entry, [found.place])) if found else None

    def summary(self) -> dict[str, Any]:
        ring = self.ring
        oldest = ring.seek(0)
        return {
            "size": ring.capacity,
            "used": ring.head - oldest.position if oldest else 0,
            "products": ring.ordinal - oldest.ordinal if oldest else 0,
            "oldest": oldest.received if oldest else None,
            "spooled": self.owed.size_on_disk + self.lagging.size_on_disk,
        }

    def close(self) -> None:
        self.ring.close()
