"""One network's share of the queue, in the shape that the peer logic asks for."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from relay import limits
from relay.codec.bundle import Bundle, Columns
from relay.errors import Reason, Refusal
from relay.product import Buffer
from relay.queue.annex import Located
from relay.queue.damage import Suspicion
from relay.queue.entries import ChunkLabel, Entry, Query, StreamKey
from relay.queue.holds import Hold
from relay.queue.ids import Seen, repeats, sighting_of
from relay.queue.index import hierarchy_of
from relay.queue.records import Kind
from relay.queue.store import Mark, Store
from relay.queue.streams import Stream
from relay.queue.writer import Queue
from relay.ranges import Ranges


class Shelf(Store):
    def __init__(self, queue: Queue, network: bytes) -> None:
        self.queue = queue
        self.network = network
        self.streams = queue.index.streams[network]
        self._chunks_of = lru_cache(16)(self._read_chunk_list)
        self._newest: tuple[int, Entry] | None = None

    @property
    def largest(self) -> int:  # type: ignore[override]
        return min(limits.PRODUCT_BYTES, self.queue.ring.capacity * 9 // 10)

    def save(self, stream: Stream) -> None:
        self.queue.index.touch(self.network, stream)

    def recall(self, kind: str) -> dict[bytes, Any]:
        return self.queue.state.recall(self.network, kind)

    def remember(self, kind: str, key: bytes, value: Any, *, promptly: bool = False) -> None:
        self.queue.remember(self.network, kind, key, value, promptly=promptly)

    def when_durable(self, callback: Callable[[], None]) -> None:
        self.queue.when_durable(callback)

    def duplicates(self, seen: Seen, origin: bytes, bundle: Bundle) -> set[int]:
        return self.queue.ids.duplicates(seen, self.network, origin, bundle)

    def commit(self, entry: Entry) -> None:
        bundle = entry.bundle
        if bundle.large and not bundle.absent:
            entry.chunks = self._whole(bundle.columns)
        entry.hidden = sorted(self._shown_through_other_networks(entry))
        entry.replaces = self.queue.repairs.position_replaced_by(entry)
        self._newest = self.queue.commit(entry), entry

    def _whole(self, columns: Columns) -> list[int]:
        found = (self._chunk_at(columns.group, columns.digests, each) for each in range(columns.chunk_count))
        positions = [position for position in found if position is not None]
        if len(positions) < columns.chunk_count:
            raise Refusal(Reason.TOO_OLD, f"a large product in {columns.group} took too long to arrive")
        return positions

    def _shown_through_other_networks(self, entry: Entry) -> set[int]:
        bundle, shown = entry.bundle, set()
        for network in self.queue.index.hierarchies.get(hierarchy_of(bundle.group), ()):
            if network != self.network:
                find = partial(self.queue.ids.find, network=network, group=bundle.columns.id_space)
                sightings = find(Seen.PRODUCT, ids=bundle.columns.all_ids)
                if entry.listed:
                    notices = find(Seen.NOTICE, ids=bundle.columns.all_ids)
                    sightings |= {index: notices[index] for index in entry.listed if index in notices}
                for index, earlier in sightings.items():
                    if repeats(replace(earlier, source=b""), entry.origin, bundle):
                        shown.add(index)
        return shown

    def chunks_held(self, columns: Columns) -> Collection[int]:
        held, tail = self.queue.unfinished.positions(self.network, columns.digests), self.queue.ring.tail
        return [
            number
            for number, position in held.items()
            if position >= tail or self.queue.log.is_spooled(position)
        ]

    def put_chunk(self, columns: Columns, number: int, chunk: Buffer, *, own: bool = False) -> None:
        self.queue.put_chunk(ChunkLabel(self.network, columns.group, columns.digests, own, number), chunk)

    @property
    def mark(self) -> Mark:
        return self.queue.current.epoch, self.queue.ring.head

    def position_of(self, mark: Mark) -> int | None:
        end = dict([*self.queue.current.past_epochs, self.mark]).get(mark[0])
        return None if end is None else min(mark[1], end)

    def position_at(self, moment: float) -> int:
        return self.queue.log.position_at(moment)

    def has_stream(self, key: StreamKey) -> bool:
        return key in self.streams or self.queue.log.archive.has_stream(self.network, key)

    def archived_since(self, position: int) -> dict[StreamKey, Ranges]:
        if position >= max(self.queue.ring.tail, self.queue.current.indexed_from):
            return {}
        return self.queue.log.archive.numbers_since(self.network, position)

    def locate(self, key: StreamKey, start: int, end: int, newest_first: bool) -> Located | None:
        near = super().locate(key, start, end, newest_first)
        # A new epoch's first bundle spans any that its origin lost, which may be archived.
        is_first = near and near.start <= start and near.end - start <= limits.BUNDLE_PRODUCTS
        if near and (near.end >= end if newest_first else is_first):
            return near
        far = self.queue.log.archive.locate(self.network, key, start, end, newest_first)
        return (max if newest_first else min)(filter(None, (near, far)), key=attrgetter("end"), default=None)

    def headers(self, key: StreamKey, start: int, end: int, *, skim: bool) -> Iterator[Entry]:
        archived = self.queue.log.archive.newest_of(self.network, key, start, end) if skim else ()
        yield from filter(None, map(self.header, archived))
        yield from super().headers(key, start, end, skim=skim)

    def header(self, position: int) -> Entry | None:
        record = self.queue.log.read(position, with_body=False)
        return entry if record and self.queue.log.is_whole(entry := Entry.load(record)) else None

    def copies(self, key: StreamKey, found: Located) -> list[Entry]:
        entries = super().copies(key, found)
        # Bodies that came late outlast the bundle's first record in the queue.
        if entries and entries[0].late and entries[0].bundle.absent:
            far = self.queue.log.archive.locate(self.network, key, found.end - 1, found.end, False)
            if far and far.positions[0] < found.positions[0]:
                return super().copies(key, far) + entries
        return entries

    def entry(self, position: int) -> Entry | None:
        if self._newest and self._newest[0] == position:
            return self._newest[1]
        record = self.queue.log.read(position)
        if not record or not self.queue.log.is_whole(entry := Entry.load(record)):
            return None
        if entry.chunks:
            self._lead_to_chunks(entry, position)
        return entry

    def _lead_to_chunks(self, entry: Entry, position: int) -> None:
        """Chunks are found through the history, where an entry can outlast its row, or a later copy."""
        key = Seen.CHUNKED, self.network, entry.bundle.group, entry.bundle.columns.digests
        known = self.queue.ids.position(*key)
        if known is None or (known != position and not self.queue.log.read(known, with_body=False)):
            self.queue.ids.add_keys(*key, sighting_of(entry, position))

    def chunk(self, group: str, digest: bytes, number: int) -> Buffer | None:
        position = self._chunk_at(group, digest, number)
        record = None if position is None else self.queue.log.read(position)
        if position is not None and not record:
            entry = self.queue.ids.position(Seen.CHUNKED, self.network, group, digest) or position
            self.queue.log.on_damage(Suspicion(entry, entry + 1, is_certain=False))
        # The label is checked because the group is the asker's word, and its rights go by group.
        return record.body if record and ChunkLabel.load(record).group == group else None

    def _chunk_at(self, group: str, digest: bytes, number: int) -> int | None:
        if (position := self.queue.unfinished.positions(self.network, digest).get(number)) is not None:
            return position
        entry = self.queue.ids.position(Seen.CHUNKED, self.network, group, digest)
        chunks = [] if entry is None else self._chunks_of(entry)
        return chunks[number] if number < len(chunks) else None

    def _read_chunk_list(self, position: int) -> list[int]:
        record = self.queue.log.read(position, with_body=False)
        return list(Entry.load(record).chunks) if record and record.kind == Kind.ENTRY else []

    def search(self, query: Query, may_read: Callable[[str], bool]) -> tuple[Entry, int] | None:
        def allowed(entry: Entry) -> bool:
            return entry.network == self.network and may_read(entry.bundle.group)

        log = self.queue.log
        places: list[Iterable[int]] = [log.positions_of(query.id)]
        if not query.id:
            # By number, not by position: an older product may have arrived late.
            places = [reversed(each.positions) for key, each in self.streams.items() if key[1] == query.group]
            places.append(log.archive.positions_for(query))
        found = max(
            filter(None, (log.search(query, positions, allowed) for positions in places)),
            key=lambda each: each.rank,
            default=None,
        )
        entry = found and (self.entry(found.record.position) if found.held else found.entry)
        return (entry, found.place) if found and entry else None

    @property
    def holds(self) -> dict[bytes, Hold]:
        return self.queue.overflow.holds

    def hold(self, key: bytes, hold: Hold | None, *, promptly: bool = False) -> None:
        self.queue.hold(key, hold, promptly=promptly)
