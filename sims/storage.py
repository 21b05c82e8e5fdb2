"""A queue in memory that loses, in a crash, just what the real one would."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from relay.codec.bundle import Bundle, Columns
from relay.product import ID_BYTES, Buffer
from relay.queue.entries import Entry, Query, StreamKey
from relay.queue.holds import Hold
from relay.queue.ids import Seen, Sighting, repeats, sighting_of, sightings_in
from relay.queue.store import Mark, Sink, Store
from relay.queue.streams import Stream
from relay.ranges import Ranges
from sims.timeline import Timeline

Shared = dict[Any, Any]
"""One copy of each body and chunk, for all the sites of a world."""


class Committed(NamedTuple):
    entry: Entry
    time: float
    wall: float


class _Change(NamedTuple):
    apply: Callable[..., None]
    arguments: tuple[Any, ...]
    is_record: bool
    """Records outlive the process. The other changes are lost unless a checkpoint followed them."""


class MemorySink(Sink):
    def __init__(self, timeline: Timeline, wall: Callable[[], float], shared: Shared) -> None:
        self.epoch = 1
        self.is_congested = False
        self._timeline, self._wall, self._shared = timeline, wall, shared
        self._past_epochs: dict[int, int] = {}
        self._journal: list[_Change] = []
        self._synced = self._checkpointed = 0
        self._clear()

    def _clear(self) -> None:
        self.log: list[Committed] = []
        self.streams = {}
        self._facts: defaultdict[str, dict[bytes, Any]] = defaultdict(dict)
        self._sightings: dict[tuple[Seen, str, bytes], Sighting] = {}
        self._chunks: dict[tuple[str, bytes], dict[int, Buffer]] = {}
        self._callbacks: list[Callable[[], None]] = []

    def _change(self, apply: Callable[..., None], *arguments: Any, is_record: bool) -> None:
        self._journal.append(_Change(apply, arguments, is_record))
        apply(*arguments)

    def sync(self) -> None:
        self._synced = len(self._journal)

    def checkpoint(self) -> None:
        self._synced = self._checkpointed = len(self._journal)
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def recover(self, *, lost_power: bool) -> None:
        recent = self._journal[self._checkpointed : self._synced if lost_power else None]
        self._journal[self._checkpointed :] = [change for change in recent if change.is_record]
        self._clear()
        for change in self._journal:
            change.apply(*change.arguments)
        self._past_epochs[self.epoch] = len(self.log)
        self.epoch += 1
        self.checkpoint()

    @property
    def congested(self) -> bool:
        return self.is_congested

    def save(self, stream: Stream) -> None:
        self._change(self._restore, stream.key, tuple(stream.missed.bounds), stream.next, is_record=False)

    def _restore(self, key: StreamKey, missed: tuple[int, ...], following: int) -> None:
        stream = self.stream(key)
        stream.missed, stream.next = Ranges(missed), following

    def recall(self, kind: str) -> dict[bytes, Any]:
        return dict(self._facts[kind])

    def remember(self, kind: str, key: bytes, value: Any, *, promptly: bool = False) -> None:
        self._change(self._set, kind, key, value, is_record=promptly)

    def _set(self, kind: str, key: bytes, value: Any) -> None:
        if value is None:
            self._facts[kind].pop(key, None)
        else:
            self._facts[kind][key] = value

    def when_durable(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def has_seen(self, group: str, product_id: bytes) -> bool:
        return (Seen.PRODUCT, group, product_id) in self._sightings

    def duplicates(self, seen: Seen, origin: bytes, bundle: Bundle) -> set[int]:
        return {
            index
            for index in range(bundle.count)
            if (earlier := self._sightings.get((seen, bundle.group, bundle.id(index))))
            and repeats(earlier, origin, bundle)
        }

    def commit(self, entry: Entry) -> None:
        bundle = entry.bundle
        if bundle.large and not bundle.absent:
            assert len(self.chunks_held(bundle.columns)) == bundle.columns.chunk_count
        entry.bundle = self._shared.setdefault((bundle.seal, bundle.absent), bundle)
        self._change(self._append, Committed(entry, self._timeline.now, self._wall()), is_record=True)

    def _append(self, committed: Committed) -> None:
        entry, position = committed.entry, len(self.log)
        self.log.append(committed)
        sighting = sighting_of(entry, position)
        for seen, ids in sightings_in(entry):
            for start in range(0, len(ids), ID_BYTES):
                self._sightings[seen, entry.bundle.group, ids[start : start + ID_BYTES]] = sighting
        if not entry.cached:
            stream = self.stream(entry.key)
            stream.settle(entry, committed.wall)
            stream.index(entry.bundle.start, entry.bundle.end, position)

    def chunks_held(self, columns: Columns) -> Collection[int]:
        return self._chunks.get((columns.group, columns.digests), ())

    def put_chunk(self, columns: Columns, number: int, chunk: Buffer) -> None:
        chunk = self._shared.setdefault((columns.digests, number), chunk)
        self._change(self._put, (columns.group, columns.digests), number, chunk, is_record=True)

    def _put(self, key: tuple[str, bytes], number: int, chunk: Buffer) -> None:
        self._chunks.setdefault(key, {})[number] = chunk


class MemoryStore(MemorySink, Store):
    _tail = 0

    def overwrite(self) -> None:
        """Let all that the queue holds now leave it."""
        self._tail = len(self.log)
        self._chunks.clear()
        for stream in self.streams.values():
            stream.forget(self._tail, lambda _: False)

    @property
    def mark(self) -> Mark:
        return self.epoch, len(self.log)

    def position_of(self, mark: Mark) -> int | None:
        end = len(self.log) if mark[0] == self.epoch else self._past_epochs.get(mark[0])
        return None if end is None else min(mark[1], end)

    def position_at(self, moment: float) -> int:
        return bisect_left(self.log, moment, self._tail, key=lambda committed: committed.wall)

    def entry(self, position: int) -> Entry | None:
        return self.log[position].entry if position >= self._tail else None

    def chunk(self, group: str, digest: bytes, number: int) -> Buffer | None:
        return self._chunks.get((group, digest), {}).get(number)

    def search(self, query: Query, may_read: Callable[[str], bool]) -> tuple[Entry, int] | None:
        found = [
            (entry.bundle.columns.created[place], place in entry.bundle.present, entry, place)
            for entry, _, _ in self.log[self._tail :]
            if may_read(entry.bundle.group)
            and (place := query.best_in(entry.bundle, [*entry.bundle.present, *entry.listed])) is not None
        ]
        return max(found, key=lambda each: each[:2])[2:] if found else None

    @property
    def holds(self) -> dict[bytes, Hold]:
        return self._facts["hold"]

    def hold(self, key: bytes, hold: Hold | None, *, promptly: bool = False) -> None:
        self.remember("hold", key, hold and replace(hold), promptly=promptly)
