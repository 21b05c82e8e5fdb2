"""Overflow on disk: records that were still needed when the queue came round, in hourly partitions."""

import os
import time
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from relay import limits
from relay.files import sync, write_at
from relay.queue import records
from relay.queue.background import Background
from relay.queue.records import Record
from relay.queue.ring import Ring

SEGMENT_NAMES = f"*T[0-9][0-9]-{'[0-9a-f]' * 16}.v1"
_SMALLEST_SEGMENT = 256 * limits.KIB


def hour_of(moment: float) -> str:
    return time.strftime("%Y%m%dT%H", time.gmtime(moment))


def segment_name(moment: float, position: int) -> str:
    return f"{hour_of(moment)}-{position:016x}.v1"


class Segment:
    """One file of records. Its name gives their hour and the lowest position."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hour, _, start = path.stem.rpartition("-")
        self.start = int(start, 16)
        self.size = 0
        self.positions, self._offsets = array("Q"), array("Q")

    def scan(self, marker: bytes) -> int:
        """Index the records that are new to this process. Say how many damaged bytes lay between them."""
        damaged = 0
        with suppress(FileNotFoundError), records.reading(self.path) as read:
            for offset, record in records.scan(read, self.size, marker):
                damaged += offset - self.size
                self.size = offset + record.length
                self._index(record.position, offset)
        return damaged

    def cut_off_tear(self, ring: Ring) -> bool:
        """Undo the last copies if a power cut tore them, as the ring still has those. Say whether it did."""
        copies = sorted(zip(self._offsets, self.positions, strict=True))
        last = list(takewhile(lambda copy: copy[1] >= ring.tail and ring.read(copy[1]), reversed(copies)))
        kept = copies[: len(copies) - len(last)]
        before = self.read(kept[-1][1], with_body=False) if kept else None
        end = kept[-1][0] + before.length if before else 0
        for offset, position in reversed(last):
            if offset != end or not (record := self.read(position, with_body=True)):
                os.truncate(self.path, end)
                return True
            end += record.length
        return False

    def _index(self, position: int, offset: int) -> None:
        low, high = bisect_left(self.positions, position), bisect_right(self.positions, position)
        self.positions[low:high] = array("Q", [position])
        self._offsets[low:high] = array("Q", [offset])

    def __contains__(self, position: int) -> bool:
        return bisect_left(self.positions, position) < bisect_right(self.positions, position)

    def read(self, position: int, with_body: bool) -> Record | None:
        if position in self:
            with suppress(FileNotFoundError), records.reading(self.path) as read:
                return records.decode(read, self._offsets[bisect_left(self.positions, position)], with_body)
        return None

    def records(self, position: int = 0) -> Iterator[Record]:
        """The records at or after a position, without their bodies."""
        with suppress(FileNotFoundError), records.reading(self.path) as read:
            for place in range(bisect_left(self.positions, position), len(self.positions)):
                if record := records.decode(read, self._offsets[place], with_body=False):
                    yield record

    def erase(self, position: int) -> None:
        if self.read(position, with_body=False):
            with self.path.open("r+b") as file:
                records.erase(file.fileno(), self._offsets[bisect_left(self.positions, position)])

    def append(self, record: Record, marker: bytes) -> None:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            write_at(descriptor, self.size, *records.encode_again(marker, record))
        finally:
            os.close(descriptor)
        self._index(record.position, self.size)
        self.size += record.length


class Spool:
    def __init__(self, directory: Path, marker: bytes, *, shared: bool) -> None:
        """`shared` says that another process is the one that writes it."""
        self.directory = directory
        self.segments: list[Segment] = []
        self._marker = marker
        self._shared = shared
        self._unsynced: set[Path] = set()
        self._list()

    def _list(self) -> None:
        known = {segment.path: segment for segment in self.segments}
        found = (known.get(path) or Segment(path) for path in self.directory.glob(SEGMENT_NAMES))
        self.segments = sorted(found, key=lambda segment: segment.start)

    def recover(self, ring: Ring) -> int:
        """Index every segment, and say how many bytes are damaged.

        What the ring still holds may never have been synced here.
        """
        damaged = 0
        for place, segment in enumerate(self.segments):
            skipped = segment.scan(self._marker)
            if place >= self._place(ring.tail):
                self._unsynced |= {segment.path, *segment.path.parents[:3]}
                if segment.cut_off_tear(ring):
                    self.segments[place] = Segment(segment.path)
                    skipped = self.segments[place].scan(self._marker)
            damaged += skipped
        return damaged

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.segments)

    @property
    def size_on_disk(self) -> int:
        total = 0
        for segment in self.segments:
            with suppress(FileNotFoundError):
                total += segment.path.stat().st_size
        return total

    @property
    def count(self) -> int:
        return sum(len(segment.positions) for segment in self.segments)

    def _place(self, position: int) -> int:
        return max(0, bisect_right(self.segments, position, key=lambda segment: segment.start) - 1)

    def __contains__(self, position: int) -> bool:
        return bool(self.segments) and position in self.segments[self._place(position)]

    def _segments_from(self, position: int) -> Iterator[Segment]:
        if self._shared:
            self._list()
        for segment in self.segments[self._place(position) :]:
            if self._shared and position not in segment:
                segment.scan(self._marker)
            yield segment

    def read(self, position: int, with_body: bool) -> Record | None:
        segment = next(self._segments_from(position), None)
        return segment.read(position, with_body) if segment else None

    def erase(self, position: int) -> None:
        if self.segments:
            self.segments[self._place(position)].erase(position)

    def seek(self, position: int) -> Record | None:
        """The first record at or after a position, without its body."""
        return next((each for part in self._segments_from(position) for each in part.records(position)), None)

    def append(self, record: Record, segment_bytes: int) -> Segment:
        segment = self.segments[self._place(record.position)] if self.segments else None
        full = min(max(segment_bytes, _SMALLEST_SEGMENT), limits.SEGMENT_BYTES)
        # A record that is spooled out of turn joins its neighbours, so that segments never overlap.
        if (
            not segment
            or record.position < segment.start
            or (
                record.position > (segment.positions or [segment.start])[-1]
                and (segment.hour != hour_of(record.latest) or segment.size >= full)
            )
        ):
            segment = Segment(self.directory / segment_name(record.latest, record.position))
            insort(self.segments, segment, key=lambda each: each.start)
        if not segment.path.exists():
            self.directory.parent.mkdir(0o700, exist_ok=True)
            self.directory.mkdir(0o700, exist_ok=True)
            self._unsynced.update(segment.path.parents[:3])
        segment.append(record, self._marker)
        self._unsynced.add(segment.path)
        return segment

    def sync(self) -> None:
        _sync_each(self._unsynced)
        self._unsynced.clear()

    def sync_in(self, thread: Background) -> Future[None]:
        paths, self._unsynced = self._unsynced, set()
        return thread.submit(partial(_sync_each, paths))

    def delete(self, segment: Segment) -> None:
        segment.path.unlink(missing_ok=True)
        self._unsynced.discard(segment.path)
        self.segments.remove(segment)


def _sync_each(paths: set[Path]) -> None:
    for path in sorted(paths):
        with suppress(FileNotFoundError):
            sync(path)
