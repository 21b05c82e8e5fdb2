"""The preallocated cyclic file, which one process writes and any may read.

Only its first page is mapped. Records are read by `pread`, since through a mapping a bad sector or a file
that is cut short would kill each process that came to it, at every start.
"""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from relay import limits
from relay.files import sync, write_at
from relay.product import Buffer
from relay.queue import records
from relay.queue.records import MARKER_BYTES, Record
from relay.queue.ringfile import (
    HEAD,
    IDS,
    MOVED,
    MOVING,
    ORDINAL,
    PAGE,
    SYNCED,
    TAIL,
    RingFile,
    has_other_marker,
)
from relay.ranges import ENDLESS

_ZEROS = memoryview(bytes(PAGE))
_SEARCH_BYTES = 32 * limits.KIB


class Ring:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        self._opened = RingFile(path, writable)
        self.marker = self._opened.marker
        self._is_writer = writable
        self._failures = self._made_good = 0
        if writable:
            self._opened.set(MOVED, 0)

    def _follow(self) -> RingFile:
        """A resize moves the records to another file, at the same positions. Every read follows them."""
        if self._opened.words[MOVED] and not self._is_writer:
            self._opened = RingFile(self.path, writable=False)
        return self._opened

    @property
    def is_deleted(self) -> bool:
        return not os.fstat(self._opened.descriptor).st_nlink

    @property
    def is_misshapen(self) -> bool:
        return self._opened.is_misshapen

    @property
    def is_replaced(self) -> bool:
        return has_other_marker(self.path, self.marker)

    @property
    def capacity(self) -> int:
        return self._follow().capacity

    @property
    def head(self) -> int:
        """The position of the next record."""
        return self._follow().words[HEAD]

    @property
    def tail(self) -> int:
        """Everything below this position may have been overwritten."""
        return self._follow().words[TAIL]

    @property
    def synced(self) -> int:
        return self._follow().words[SYNCED]

    @property
    def id_count(self) -> int:
        """How far other processes may read the history."""
        return self._follow().words[IDS]

    @property
    def ordinal(self) -> int:
        """How many products the queue has taken."""
        return self._follow().words[ORDINAL]

    def publish_counts(self, ids: int, ordinal: int) -> None:
        self._opened.set(IDS, ids)
        self._opened.set(ORDINAL, ordinal)

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        file = self._follow()
        record = records.decode(file.read, PAGE + position % file.capacity, with_body)
        if record and record.position == position:
            return record
        return self.read(position, with_body=with_body) if file.is_emptied else None

    def seek(self, position: int, end: int = ENDLESS) -> Record | None:
        """The first record from a position to `end`, without its body. The marker stands in for an index."""
        while (position := max(position, self.tail)) < (head := min(self.head, end)):
            file = self._follow()
            offset = position % file.capacity
            span = min(head - position, file.capacity - offset, _SEARCH_BYTES)
            found = file.read(PAGE + offset, span + MARKER_BYTES - 1).find(self.marker)
            if found >= 0 and (record := self.read(position + found, with_body=False)):
                return record
            if not file.is_emptied:
                position += span if found < 0 else found + 1
        return None

    def erase(self, position: int) -> None:
        if position >= self.tail and self.read(position, with_body=False):
            records.erase(self._opened.descriptor, PAGE + position % self.capacity)

    def tail_after(self, length: int) -> int:
        return self._opened.words[HEAD] + length + PAGE - self._opened.capacity

    def append(self, start: bytes, body: Buffer) -> None:
        file, length = self._opened, len(start) + len(body)
        head = file.words[HEAD]
        offset = head % file.capacity
        file.set(TAIL, max(file.words[TAIL], self.tail_after(length)))
        if (skipped := offset + length - file.capacity) > 0:
            # Or `seek` could find a record that a crash undid.
            write_at(file.descriptor, PAGE, bytes(skipped))
        # Filling the last page spares the kernel from reading its old content off the disk.
        write_at(file.descriptor, PAGE + offset, start, body, _ZEROS[: -(offset + length) % PAGE])
        file.set(HEAD, head + length)

    def restart_at(self, head: int, tail: int) -> None:
        file = self._opened
        file.set(TAIL, min(head, max(tail, head + PAGE - self.capacity)))
        file.set(SYNCED, min(head, self.synced))
        file.set(HEAD, head)

    def sync(self) -> None:
        """Make what has been appended durable. Any thread may call this."""
        file = self._opened
        head, failures = file.words[HEAD], self._failures
        try:
            if failures > self._made_good:
                self._write_again(file, max(file.words[SYNCED], file.words[TAIL]), head)
            os.fdatasync(file.descriptor)
        except OSError:
            self._failures += 1
            raise
        if failures < self._failures:  # Linux told only the thread that synced at the same time.
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        file.set(SYNCED, head)
        self._made_good = failures

    def _write_again(self, file: RingFile, position: int, end: int) -> None:
        """Linux counts pages that it failed to write as clean, so a second sync alone would prove nothing."""
        while position < end and (found := self.seek(position)):
            offset = PAGE + found.position % file.capacity
            write_at(file.descriptor, offset, file.read(offset, found.length))
            position = found.end

    def sync_below(self, position: int) -> None:
        """For a reader that is about to save something which is only true while those records exist."""
        if self.synced < position:
            os.fdatasync(self._follow().descriptor)

    def move_to(self, other: Ring) -> Callable[[], None]:
        """Go on in another ring's file, which has the same records and takes this one's name.

        Give the slow job of freeing the old file's disk, which idle readers would keep until they next read.
        """
        other.publish_counts(self.id_count, self.ordinal)
        other.sync()
        # Set first, so that no crash leaves readers on a dead file. Until the rename, they just reopen it.
        self._opened.set(MOVED, MOVING)
        try:
            other.path.replace(self.path.resolve())
        except OSError:
            self._opened.set(MOVED, 0)
            raise
        old, self._opened = self._opened, other._opened
        sync(other.path.parent)
        return old.empty

    def close(self) -> None:
        self._opened.close()
