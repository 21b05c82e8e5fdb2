"""Moving what is still needed to the spool before the ring overwrites it, and deleting it afterwards."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from heapq import merge
from typing import NamedTuple

from relay import limits
from relay.errors import Reason
from relay.queue.background import Background
from relay.queue.entries import ChunkLabel, Entry
from relay.queue.holds import Hold, lagging_from, owed_from
from relay.queue.log import Log
from relay.queue.records import Kind, Record
from relay.queue.spool import Segment, Spool
from relay.ranges import ENDLESS
from relay.reports import Report
from relay.words import format_size


class Claim(NamedTuple):
    """What decides whether a record is needed. A chunk is needed for as long as its product is."""

    network: bytes
    group: str
    digest: bytes = b""
    own: bool = False


class Overflow:
    def __init__(self, log: Log, ceiling: int, entry_of: Callable[[Claim, int], int], report: Report) -> None:
        """`entry_of` gives the position of a chunk's entry, or ENDLESS if that is yet to come."""
        self.holds: dict[bytes, Hold] = {}
        self.ceiling = ceiling
        self._log = log
        self._entry_of = entry_of
        self._report = report
        self._claims: dict[Segment, dict[Claim, int]] = {}
        self._taken: set[Segment] = set()  # No longer owed, and kept only for slow consumers.
        self._next = 0
        self._lowest = 0  # No hold is below this.
        self._thread = Background("spool")
        self._syncing: deque[tuple[int, Future[None]]] = deque()
        """Syncs of the slow consumers' spool, each with the first position that it covers."""

    def scan(self) -> Iterator[Record]:
        """Take stock of the spool at start-up, and yield its records in order, each once."""
        previous = -1
        for record in merge(self._scan(self._log.owed), self._scan(self._log.lagging)):
            if record.position > previous:
                yield record
            previous = record.position

    def _scan(self, spool: Spool) -> Iterator[Record]:
        if damaged := spool.recover(self._log.ring):
            detail = f"{format_size(damaged)} in {spool.directory} is damaged and was skipped"
            self._report(Reason.DAMAGED, detail, 1)
        for segment in spool.segments:
            for record in segment.records():
                self._note(segment, record)
                yield record

    def add(self, key: bytes, hold: Hold) -> None:
        if key not in self.holds and hold.position < self._next:
            self._next = 0  # It may want what was passed over while working ahead.
        self.holds[key], self._lowest = hold, min(self._lowest, hold.position)

    @property
    def is_full(self) -> bool:
        """Whether so much is owed that nothing more may be published."""
        return self._log.owed.size > self.ceiling or self._log.owed.count > limits.SPOOLED_RECORDS

    def clear(self, tail: int, unfinished: int, chunk_reach: int, now: float) -> None:
        """Spool what is needed below `tail`.

        A chunk lies at most `chunk_reach` behind its entry or, if that is yet to come, from `unfinished` on.
        """
        # Working ahead makes one sync serve many records, and lets it finish before they are overwritten.
        lead = min(self._log.ring.capacity // 16, 8 * limits.MIB)
        if tail + lead > max(self._next, min(unfinished, self._lowest - chunk_reach)):
            self._lowest = min((hold.position for hold in self.holds.values()), default=ENDLESS)
            if tail + lead > min(unfinished, self._lowest - chunk_reach):
                self._copy_below(min(self._log.ring.head, tail + 2 * lead), now)
        while self._syncing and (self._syncing[0][1].done() or any(at < tail for at, _ in self._syncing)):
            if error := self._syncing.popleft()[1].exception():
                self._report(Reason.DISK, f"cannot spool for slow consumers: {error}", 1)

    def _copy_below(self, end: int, now: float) -> None:
        spool_for, start = self._needs(now), max(self._next, self._log.ring.tail)
        for record in self._log.records(start, end):
            if spool := spool_for(_claim(record), record.position):
                self._keep(spool, record.position, now)
            end = record.end
        self._log.owed.sync()
        if self._log.lagging.segments:
            self._syncing.append((start, self._log.lagging.sync_in(self._thread)))
        self._next = end

    def _needs(self, now: float) -> Callable[[Claim, int], Spool | None]:
        holds = self.holds.values()
        owed = cache(lambda network, group: owed_from(holds, network, group))
        lagging = cache(lambda network, group, own: lagging_from(holds, network, group, own, now))

        def spool_for(claim: Claim, position: int) -> Spool | None:
            if claim.digest:
                position = self._entry_of(claim, position)
            if claim.own and position >= owed(claim.network, claim.group) < ENDLESS:
                return self._log.owed
            return self._log.lagging if position >= lagging(claim.network, claim.group, claim.own) else None

        return spool_for

    def _keep(self, spool: Spool, position: int, now: float) -> None:
        if position in spool or not (record := self._log.read(position)):
            return
        is_owed = spool is self._log.owed
        try:
            if self._make_room(record.length, now) or is_owed:
                self._note(spool.append(record, self.ceiling // 16), record)
            else:
                self._report_drop(record.length, now)
        except OSError as error:
            if is_owed:
                raise
            self._report(Reason.DISK, f"cannot spool for slow consumers: {error.strerror}", 1)

    def _make_room(self, length: int, now: float) -> bool:
        """Drop what is kept for slow consumers, oldest first. Say whether there is room now."""
        owed, lagging = self._log.owed, self._log.lagging
        while (
            owed.size + lagging.size + length > self.ceiling
            or owed.count + lagging.count >= limits.SPOOLED_RECORDS
            or shutil.disk_usage(self._log.directory).free < limits.DISK_RESERVE
        ):
            oldest = min([*self._taken, *lagging.segments[:1]], key=lambda each: each.start, default=None)
            if not oldest:
                return False
            self._report_drop(oldest.size, now)
            self._delete(owed if oldest in self._taken else lagging, oldest)
        return True

    def _report_drop(self, size: int, now: float) -> None:
        waiting = (hold for hold in self.holds.values() if hold.is_waited_for(now))
        if slowest := min(waiting, key=lambda hold: hold.position, default=None):
            detail = f"the spool or its disk is full, so {format_size(size)} for {slowest.name} is dropped"
            self._report(Reason.SPOOL_FULL, detail, 1)

    def _note(self, segment: Segment, record: Record) -> None:
        claims, claim = self._claims.setdefault(segment, {}), _claim(record)
        claims[claim] = max(record.position, claims.get(claim, 0))
        self._taken.discard(segment)

    def release(self, now: float) -> None:
        """Delete the segments that nobody needs any more."""
        spool_for, owed = self._needs(now), self._log.owed
        self._taken.clear()
        for spool in (owed, self._log.lagging):
            for segment in list(spool.segments):
                needs = {spool_for(*claim) for claim in self._claims.get(segment, {}).items()}
                if not any(needs):
                    self._delete(spool, segment)
                elif spool is owed and owed not in needs:
                    self._taken.add(segment)
        if self.is_full:
            self._make_room(0, now)

    def close(self) -> None:
        self._thread.shutdown()

    def _delete(self, spool: Spool, segment: Segment) -> None:
        spool.delete(segment)
        self._claims.pop(segment, None)
        self._taken.discard(segment)


def _claim(record: Record) -> Claim:
    if record.kind == Kind.CHUNK:
        return Claim(*ChunkLabel.load(record)[:4])
    if record.kind == Kind.ENTRY and not (entry := Entry.load(record)).cached:
        return Claim(entry.network, entry.bundle.group, own=bool(entry.batch) and not entry.relayed)
    return Claim(b"", "")
