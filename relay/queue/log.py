"""The ring, the spool and any archive as one log of records, which any process can read without a lock."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from relay import limits
from relay.codec.bundle import id_at
from relay.errors import RelayError
from relay.product import Buffer, Product
from relay.queue.annex import Annex
from relay.queue.damage import Suspicion, tell_writer
from relay.queue.entries import Entry, Query
from relay.queue.history import HistoryFile
from relay.queue.ids import SIGHTING_BYTES, read_sighting
from relay.queue.records import Kind, Record
from relay.queue.ring import Ring
from relay.queue.spool import Spool
from relay.ranges import ENDLESS
from relay.subscriptions.patterns import Patterns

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

    @property
    def rank(self) -> tuple[float, bool, int]:
        """Of several that fit a query, the highest is the answer."""
        return self.entry.bundle.columns.created[self.place], self.held, self.record.position


class Log:
    def __init__(self, directory: Path, *, writable: bool = False, archive: Annex | None = None) -> None:
        self.directory = directory
        self.archive = archive or Annex()
        self.ring = Ring(directory / RING_FILE, writable=writable)
        self.owed = Spool(directory / "spool" / "owed", self.ring.marker, shared=not writable)
        self.lagging = Spool(directory / "spool" / "lagging", self.ring.marker, shared=not writable)
        self.on_damage: Callable[[Suspicion], None] = partial(tell_writer, directory)

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        record = self._read(position, with_body)
        if not record and self._ought_to_hold(position):
            self.on_damage(Suspicion(position, position + 1))
        return record

    def _read(self, position: int, with_body: bool) -> Record | None:
        # Parts of a record can linger below the tail, such as a header without its body.
        record = self.ring.read(position, with_body=with_body) if position >= self.ring.tail else None
        record = record or self.owed.read(position, with_body) or self.lagging.read(position, with_body)
        return record or self.archive.read(position, with_body)

    def is_spooled(self, position: int) -> bool:
        return position in self.owed or position in self.lagging

    def _ought_to_hold(self, position: int) -> bool:
        in_ring = self.ring.tail <= position < self.ring.head
        return in_ring or self.is_spooled(position) or self.archive.lists(position)

    def is_damaged(self, position: int, was_held: bool) -> bool:
        """Whether no copy of an entry can be read, or none of one of its chunks."""
        if not (record := self._read(position, with_body=True)):
            return was_held or self._ought_to_hold(position)
        chunks = Entry.load(record).chunks
        return any(
            not self._read(each, with_body=True) and (was_held or self._ought_to_hold(each))
            for each in chunks
        )

    def erase(self, position: int) -> None:
        """Make every reader pass over a damaged entry, even one that would not have come to the damage."""
        for part in (self.ring, self.owed, self.lagging):
            part.erase(position)

    def seek(self, position: int, end: int = ENDLESS) -> Record | None:
        """The first record in the ring or the spool at or after a position, without its body.

        The ring is not searched past `end`.
        """
        # A record reaches the spool before it leaves the ring, so this order cannot miss it.
        candidates = [self.ring.seek(position, end)]
        if not candidates[0] or candidates[0].position > position:
            candidates += [self.owed.seek(position), self.lagging.seek(position)]
        return min(filter(None, candidates), default=None)

    def records(self, position: int, end: int) -> Iterator[Record]:
        """The records that remain in the ring or the spool between two positions, without their bodies."""
        while position < end:
            intact = self.ring.read(position, with_body=False) if position >= self.ring.tail else None
            record = intact or self.seek(position)
            following = record.position if record else end
            if not intact and self.ring.tail < position < min(following, self.ring.head):
                self.on_damage(Suspicion(position, following))
            if not record or record.position >= end:
                return
            yield record
            position = record.end

    def with_archived(
        self,
        position: int,
        end: int,
        groups: Patterns,
        with_bodies: bool = False,
        on_hole: Callable[[Record], None] = lambda _: None,
    ) -> Iterator[Record]:
        """`records`, with the archive's for some groups in the holes. `on_hole` is told what follows each.

        A record is archived before the queue lets it go, so looking there first misses none.
        """
        for record in self.records(position, end):
            if position < record.position:
                on_hole(record)
                yield from self.archive.records(position, record.position, groups, with_bodies)
            yield record
            position = record.end
        if position < end:
            yield from self.archive.records(position, end, groups, with_bodies)

    def position_at(self, moment: float) -> int:
        """Where to start reading for everything received at or after a time."""
        position = self.position_past(lambda record: record.latest < moment)
        return position if position > self.ring.tail else max(position, self.archive.position_at(moment))

    def position_past(self, is_early: Callable[[Record], bool]) -> int:
        low, high = 0, self.ring.head
        while low < high:
            middle = (low + high) // 2
            record = self.seek(middle, high)
            if record and record.position < high and is_early(record):
                low = record.end
            else:
                high = middle
        return low

    def products(self, record: Record, entry: Entry, indexes: Iterable[int]) -> Iterator[Product]:
        """Products of a record. Bodies that it was read without are read when they are asked for."""
        return entry.products(indexes, record.received, partial(self._content, record, entry))

    def _content(self, record: Record, entry: Entry, index: int) -> Iterable[Buffer]:
        bundle = entry.bundle
        if bundle.large:
            return (self._body(record, chunk) for chunk in entry.chunks)
        if len(bundle.bodies) < record.body_length:
            bundle.bodies = self._body(record, record.position)
        return (bundle.body(index),)

    def _body(self, entry: Record, position: int) -> bytes:
        if record := self._read(position, with_body=True):
            return record.body
        if not self._ought_to_hold(position):
            raise RelayError(
                "The product has been overwritten in the queue. Get it from a peer with `relay fetch`."
            )
        self.on_damage(Suspicion(entry.position, entry.position + 1))
        raise RelayError(
            "The product is damaged in the queue. relayd asks its peers for it, so try again soon."
        )

    def is_whole(self, entry: Entry) -> bool:
        """The first chunks of a large product leave the queue before its entry does."""
        return all(
            position >= self.ring.tail or self.read(position, with_body=False) for position in entry.chunks
        )

    def positions_of(self, product_id: bytes) -> Iterator[int]:
        """Where a product may lie, newest first."""
        with (
            suppress(FileNotFoundError),
            closing(HistoryFile(self.directory / IDS_FILE, limits.HISTORY_IDS, SIGHTING_BYTES)) as ids,
        ):
            yield from (read_sighting(each).position for each in ids.scan(product_id, self.ring.id_count))
        yield from self.archive.positions_for(Query(product_id))

    def search(
        self, query: Query, positions: Iterable[int], allowed: Callable[[Entry], bool] = lambda _: True
    ) -> Found | None:
        """The first match among these records, preferring a product to its notice.

        A publisher can claim any id in its own groups. So an id leads to the content that it was made from
        or, if it was made from a key, to the groups that had it first.
        """
        claimed = notice = None
        for position in positions:
            record = self.read(position, with_body=False)
            if not (record and record.kind == Kind.ENTRY and (query.id or query.name) in record.meta):
                continue
            if not allowed(entry := Entry.load(record)):
                continue
            place = query.best_in(entry.bundle, entry.bundle.present)
            if place is not None and self.is_whole(entry):
                found = Found(record, entry, place)
                if query.group or self.gives_its_id(found):
                    return found
                if not claimed or claimed.entry.bundle.columns.id_space != entry.bundle.columns.id_space:
                    claimed = found
            if not notice and (place := query.best_in(entry.bundle, entry.listed)) is not None:
                notice = Found(record, entry, place)
        return claimed or notice

    def gives_its_id(self, found: Found) -> bool:
        bundle, place = found.entry.bundle, found.place
        if bundle.id(place) != id_at(bundle.columns.digests, place):
            return False
        if not bundle.header.whole or bundle.large:
            return True  # Its digest was checked when it arrived.
        whole = self.read(found.record.position)
        return bool(whole and Entry.load(whole).bundle.gives_its_id(place))

    def product(self, product_id: bytes, group: str = "") -> Product | None:
        return self._product(self.search(Query(product_id, group), self.positions_of(product_id)))

    def named(self, query: Query) -> Product | None:
        """The newest product of a name by a time. Only the writer has the ring's index, so this scans it."""
        likely = (record for record in self.records(0, self.ring.head) if query.name in record.meta)
        in_queue = (self.search(query, [record.position]) for record in likely)
        best = max(filter(None, in_queue), key=lambda found: found.rank, default=None)
        both = best, self.search(query, self.archive.positions_for(query))
        return self._product(max(filter(None, both), key=lambda found: found.rank, default=None))

    def _product(self, found: Found | None) -> Product | None:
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
        self.archive.close()
