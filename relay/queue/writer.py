"""The one writer of a site's queue: it appends, and keeps what is derived from the records."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from relay import limits
from relay.codec import cbor
from relay.errors import Reason
from relay.files import sync
from relay.product import Buffer
from relay.queue import records, recovery
from relay.queue.annex import Annex
from relay.queue.checkpoints import Checkpoints
from relay.queue.entries import ChunkLabel, Entry
from relay.queue.history import History
from relay.queue.holds import Hold, owed_from
from relay.queue.ids import SIGHTING_BYTES, Ids, Seen
from relay.queue.index import Index
from relay.queue.log import IDS_FILE
from relay.queue.names import Names
from relay.queue.overflow import Claim, Overflow
from relay.queue.records import Kind, Record
from relay.queue.repairs import Repairs
from relay.queue.resizing import Resizer
from relay.queue.streams import Stream
from relay.queue.unfinished import Unfinished
from relay.ranges import ENDLESS
from relay.reports import Report, log
from relay.words import counted, format_duration


class Queue:
    """The caller holds the site's lock, and calls `maintain` a few times a second."""

    def __init__(
        self,
        directory: Path,
        site: bytes,
        capacity: int,
        spool_bytes: int,
        report: Report,
        archive: Annex | None = None,
    ) -> None:
        self.site = site
        self.report = report
        self.on_append: Callable[[], None] = lambda: None
        with recovery.room_to_start(directory, capacity), ExitStack() as parts:
            self.state, self.current = recovery.open_state(directory)
            parts.enter_context(closing(self.state))
            self.log = parts.enter_context(
                closing(recovery.open_log(directory, capacity, self.current, report))
            )
            self.ring, self.log.archive = self.log.ring, archive or Annex()
            secret, count = self.current.secret, self.current.ids
            self.ids = Ids(History(directory / IDS_FILE, limits.HISTORY_IDS, SIGHTING_BYTES, secret, count))
            parts.enter_context(closing(self.ids.history))
            self.names = Names(directory, secret, self.current.names)
            parts.enter_context(closing(self.names.history))
            self.index = Index(self.state)
            self.unfinished = Unfinished(self.state, time.time())
            self.overflow = Overflow(self.log, spool_bytes, self._entry_of, report)
            parts.enter_context(closing(self.overflow))
            self.repairs = Repairs(self.state, self.index, self.log, report)
            self.ids.lost = self.repairs.lost
            sync(directory)
            histories = self.ids.history, self.names.history
            self._checkpoints = Checkpoints(self.state, self.current, self.ring, *histories, self._gather)
            self.resizer = Resizer(self.ring, self._spool_below, self.checkpoint, report)
            self._recover(time.time())
            self._parts = parts.pop_all()

    def _recover(self, now: float) -> None:
        current = self.current
        is_replaced = current.marker not in (b"", self.ring.marker)
        indexed_from = max(current.tail if is_replaced else self.ring.tail, current.indexed_from)
        for record in self.overflow.scan():
            if record.position >= indexed_from:
                continue
            if not current.marker:
                current.epoch = record.epoch
                self._reapply(record)
            elif record.kind == Kind.ENTRY and not (entry := Entry.load(record)).cached:
                self._stream(entry).index(entry.bundle.start, entry.bundle.end, record.position)
        self.index.load_pages(indexed_from)
        self.repairs.check_spool(current.chunk_reach)
        self._rebuild_history()
        for record in recovery.unapplied_records(self.ring, current, self.report):
            self._reapply(record)
        self.overflow.holds = {
            key: Hold.load(hold, now) for key, hold in self.state.recall(b"", "hold").items()
        }
        if not current.marker and self.ring.head:
            until = now + limits.DAY
            self.hold(b"lost", Hold("peers that were forgotten", b"", 0, own_only=True, until=until))
            until = now + limits.CONSUMER_GRACE
            self.hold(b"lost consumers", Hold("consumers that were forgotten", b"", 0, until=until))
        current.begin_epoch(self.ring.head, now)
        if self.ring.tail == self.ring.head < (end := self.log.archive.end):
            self.ring.restart_at(end, tail=end)
        was_clean, current.clean, current.marker = current.clean, False, self.ring.marker
        self.ring.publish_counts(self.ids.history.count, current.ordinal)
        self.repairs.advance(now, seconds=limits.WRITER_WAIT)
        if not was_clean:
            recovery.drop_spoiled_records(self.ring, self._spool_below)
        self.checkpoint()

    def _rebuild_history(self) -> None:
        if self.ids.history.has_forgotten or self.names.history.has_forgotten:
            detail = f"the history in {self.log.directory} was missing or cut short, and is rebuilt"
            self.report(Reason.DAMAGED, detail, 1)
            for record in self.log.records(0, self.current.position):
                if record.kind == Kind.ENTRY:
                    self._add_to_history(Entry.load(record), record.position)

    def _reapply(self, record: Record) -> None:
        self.current.latest, self.current.ordinal = record.latest, record.ordinal
        if record.kind == Kind.ENTRY:
            self._apply(Entry.load(record), record.position, record.received)
        elif record.kind == Kind.CHUNK:
            label = ChunkLabel.load(record)
            self.unfinished.add(label.network, label.digest, label.number, record.position, time.time())
        else:
            self.state.remember(*cbor.loads(record.meta))

    def commit(self, entry: Entry) -> int:
        """Append an entry, and give its position."""
        self.ids.history.reserve(entry.bundle.count + 2)
        if self._follows_names(entry):
            self.names.history.reserve(entry.bundle.count)
        now = time.time()
        position = self._append(Kind.ENTRY, entry.dump(), entry.bundle.bodies, now)
        self._apply(entry, position, now)
        self.on_append()
        return position

    def _apply(self, entry: Entry, position: int, now: float) -> None:
        bundle = entry.bundle
        self._add_to_history(entry, position)
        if entry.chunks:
            self.unfinished.finish(entry.network, bundle.columns.digests)
            self.current.chunk_reach = max(self.current.chunk_reach, position - min(entry.chunks))
        if not entry.cached:
            stream = self._stream(entry)
            stream.settle(entry, now)
            self.index.add(entry.network, stream, bundle.start, bundle.end, position)
            self.current.ordinal += entry.counted
        self.ring.publish_counts(self.ids.history.count, self.current.ordinal)

    def _add_to_history(self, entry: Entry, position: int) -> None:
        self.ids.add(entry, position)
        if self._follows_names(entry):
            self.names.add(entry)

    def _stream(self, entry: Entry) -> Stream:
        streams = self.index.streams[entry.network]
        return streams.get(entry.key) or streams.setdefault(entry.key, Stream(entry.key))

    def _follows_names(self, entry: Entry) -> bool:
        """The last product of a name matters only in groups that this site publishes to."""
        publishes = entry.batch or (self.site, entry.bundle.group) in self.index.streams[entry.network]
        return bool(publishes) and not (entry.late or entry.cached)

    def put_chunk(self, label: ChunkLabel, chunk: Buffer) -> None:
        now = time.time()
        position = self._append(Kind.CHUNK, cbor.dumps(label), chunk, now)
        self.unfinished.add(label.network, label.digest, label.number, position, now)

    def remember(self, network: bytes, kind: str, key: bytes, value: Any, *, promptly: bool = False) -> None:
        self.state.remember(network, kind, key, value)
        if promptly:
            try:
                self._append(Kind.FACT, cbor.dumps([network, kind, key, value]), b"", time.time())
            except OSError as error:
                # On a full disk, a peer must still be able to link and take what fills it.
                self._report_unsaved(error)

    def hold(self, key: bytes, hold: Hold | None, *, promptly: bool = False) -> None:
        if hold:
            self.overflow.add(key, hold)
        else:
            self.overflow.holds.pop(key, None)
        self.remember(b"", "hold", key, hold and hold.dump(), promptly=promptly)

    def _append(self, kind: Kind, meta: bytes, body: Buffer, now: float) -> int:
        assert len(meta) + len(body) <= limits.RECORD_BYTES
        ring, current = self.ring, self.current
        tail = ring.tail_after(records.HEADER_BYTES + len(meta) + len(body))
        self._checkpoints.keep_ahead_of(tail)
        self._spool_below(tail)
        current.latest = max(current.latest, now)
        position = ring.head
        fields = kind, current.epoch, current.ordinal, now, current.latest
        ring.append(records.encode_start(ring.marker, position, meta, body, *fields), body)
        return position

    def _spool_below(self, tail: int) -> None:
        self.overflow.clear(tail, self.unfinished.start, self.current.chunk_reach, time.time())

    def _entry_of(self, claim: Claim, chunk: int) -> int:
        if self.unfinished.positions(claim.network, claim.digest):
            return ENDLESS
        position = self.ids.position(Seen.CHUNKED, claim.network, claim.group, claim.digest)
        # The spool can outlast the history.
        return min(chunk + self.current.chunk_reach, self.ring.head - 1) if position is None else position

    def when_durable(self, callback: Callable[[], None]) -> None:
        self._checkpoints.callbacks.append(callback)

    def resize(self, capacity: int) -> None:
        """Begin moving to a file of another size, in place of any earlier move. `maintain` finishes it."""
        self.resizer.begin(capacity)

    def maintain(self) -> None:
        try:
            self.resizer.advance()
            self.resizer.replace_if_deleted()
            self.repairs.advance(time.time())
            self._checkpoints.collect(wait=False)
            if self._checkpoints.is_due:
                try:
                    self._tidy(time.time())
                finally:
                    self._checkpoints.begin()
        except OSError as error:
            self._report_unsaved(error)

    @property
    def needs_reopening(self) -> bool:
        """Whether a file has been harmed under it, in a way that opening puts right."""
        parts = self.state, self.ids.history, self.names.history
        is_in_place = not self.ring.is_deleted and self.ring.path.exists()
        return is_in_place and (self.ring.is_misshapen or not all(part.is_whole for part in parts))

    def _report_unsaved(self, error: OSError) -> None:
        self.report(Reason.DISK, f"cannot save the queue's state: {error.strerror or error}", 1)

    def _tidy(self, now: float) -> None:
        for key in [key for key, hold in self.overflow.holds.items() if hold.is_forgotten(now)]:
            self._forget(key)
        self.overflow.release(now)
        below = self.index.drop_pages(max(self.ring.tail, self.current.indexed_from))
        self.current.indexed_from = below
        if below > self.ring.tail:
            self._spool_below(below)
        self.index.trim(below, self.log.is_spooled, self.site, now)

    def _forget(self, key: bytes) -> None:
        hold, before = self.overflow.holds[key], list(self.overflow.holds.values())
        self.hold(key, None)
        if not hold.is_site:
            return
        count = 0
        for (origin, group), stream in self.index.streams[hold.network].items():
            if origin == self.site:
                owed = (
                    owed_from(holds, hold.network, group) for holds in (before, self.overflow.holds.values())
                )
                count += stream.count_between(*owed)
        away = format_duration(limits.PEER_MEMORY)
        detail = f"{hold.name} has been away for {away}, and is no longer waited for"
        if count:
            self.report(
                Reason.GAP, f"{detail}. That drops {counted(count, 'product')} that no peer took", count
            )
        else:
            log.info("%s", detail)

    def checkpoint(self) -> None:
        self._checkpoints.take()

    def _gather(self) -> None:
        self.index.save()
        self.unfinished.save(time.time())

    def close(self) -> None:
        with self._parts:
            self.resizer.close()
            self.repairs.list_spool()
            self.current.clean = True
            self.checkpoint()
