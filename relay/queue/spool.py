"""Overflow on disk: records that were still needed when the queue came round, in hourly partitions."""

import os
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from relay import limits
from relay.files import sync, write_at
from relay.queue import records
from relay.queue.records import Record


class Segment:
    """One file of records in rising position. Its name gives their hour and the first position."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.hour, _, start = path.stem.partition("-")
        self.start = int(start, 16)
        self.size = 0
        self.positions, self._offsets = array("Q"), array("Q")

    @contextmanager
    def _reading(self) -> Iterator[Callable[[int, int], bytes]]:
        with self.path.open("rb", buffering=0) as file:
            yield lambda offset, length: os.pread(file.fileno(), length, offset)

    def scan(self) -> Iterator[Record]:
        """Index the records that are new to this process, and yield them without their bodies."""
        with suppress(FileNotFoundError), self._reading() as read:
            while (record := records.decode(read, self.size, with_body=False)) and read(
                self.size + record.length - 1, 1
            ):
                self._index(record)
                yield record

    def _index(self, record: Record) -> None:
        self.positions.append(record.position)
        self._offsets.append(self.size)
        self.size += record.length

    def seek(self, position: int, with_body: bool) -> Record | None:
        place = bisect_left(self.positions, position)
        with suppress(FileNotFoundError):
            if place < len(self.positions):
                with self._reading() as read:
                    return records.decode(read, self._offsets[place], with_body)
        return None

    def append(self, record: Record, marker: bytes) -> None:
        start = records.encode_start(marker, record.position, record.meta, record.body, *record[4:9])
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            write_at(descriptor, self.size, start, record.body)
        finally:
            os.close(descriptor)
        self._index(record)


class Spool:
    def __init__(self, directory: Path, *, shared: bool) -> None:
        """`shared` says that another process is the one that writes it."""
        self.directory = directory
        self.segments: list[Segment] = []
        self._shared = shared
        self._unsynced: set[Path] = set()
        self._list()

    def _list(self) -> None:
        known = {segment.path: segment for segment in self.segments}
        found = (known.get(path) or Segment(path) for path in self.directory.glob("*-*.v1"))
        self.segments = sorted(found, key=lambda segment: segment.start)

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
        return max(0, bisect_left(self.segments, position + 1, key=lambda segment: segment.start) - 1)

    def __contains__(self, position: int) -> bool:
        positions = self.segments[self._place(position)].positions if self.segments else array("Q")
        place = bisect_left(positions, position)
        return place < len(positions) and positions[place] == position

    def seek(self, position: int, *, with_body: bool = False) -> Record | None:
        """The first record at or after a position."""
        if self._shared:
            self._list()
        for segment in self.segments[self._place(position) :]:
            if self._shared and not (segment.positions and segment.positions[-1] >= position):
                for _ in segment.scan():
                    pass
            if record := segment.seek(position, with_body):
                return record
        return None

    def append(self, record: Record, marker: bytes, segment_bytes: int) -> Segment:
        hour = time.strftime("%Y%m%dT%H", time.gmtime(record.latest))
        last = self.segments[-1] if self.segments else None
        if not last or last.hour != hour or last.size >= min(segment_bytes, limits.SEGMENT_BYTES):
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            last = Segment(self.directory / f"{hour}-{record.position:016x}.v1")
            self.segments.append(last)
            self._unsynced |= {self.directory, self.directory.parent, self.directory.parent.parent}
        last.append(record, marker)
        self._unsynced.add(last.path)
        return last

    def sync(self) -> None:
        for path in self._unsynced:
            sync(path)
        self._unsynced.clear()

    def delete(self, segment: Segment) -> None:
        segment.path.unlink(missing_ok=True)
        self._unsynced.discard(segment.path)
        self.segments.remove(segment)
