"""The preallocated cyclic file, which one process writes and any may read.

Only its first page is mapped. Records are read by `pread`, since through a mapping a bad sector or a file
that is cut short would kill each process that came to it, at every start.
"""

import errno
import mmap
import os
import struct
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

from relay import limits
from relay.errors import DamagedError, RelayError
from relay.files import replacing, sync, write_at
from relay.product import Buffer
from relay.queue import records
from relay.queue.records import HEADER_BYTES, MARKER_BYTES, Record
from relay.words import format_size

VERSION = 1
PAGE = 4096

_MAGIC = b"relay-q\n"
_IDENTITY = struct.Struct(f"<8sQQ{MARKER_BYTES}s")
_HEAD, _TAIL, _SYNCED, _IDS, _ORDINAL, _MOVED = range(8, 14)  # Words of the first page, kept current.
_MOVING, _EMPTIED = 1, 2
_OVERHANG = HEADER_BYTES + limits.RECORD_BYTES + PAGE  # A record runs past the end rather than wrap.
_ZEROS = memoryview(bytes(PAGE))
_SEARCH_BYTES = 32 * limits.KIB


class _File:
    def __init__(self, path: Path, writable: bool) -> None:
        self.descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        self.close_descriptor = weakref.finalize(self, os.close, self.descriptor)
        self.read = partial(records.read_at, self.descriptor)
        magic, _, self.capacity, self.marker = _read_identity(path, self.descriptor)
        size = os.fstat(self.descriptor).st_size
        if magic != _MAGIC or not self.capacity or size < PAGE or (writable and size != _size(self.capacity)):
            raise DamagedError(f"{path} is cut short or is not a queue. Start relayd, which repairs it.")
        self.map = mmap.mmap(
            self.descriptor, PAGE, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        )
        self.shared = memoryview(self.map).cast("Q")
        self.words: list[int] | memoryview = self.shared.tolist() if writable else self.shared
        """The writer goes by its own copy, so that harm to the first page cannot mislead it."""

    def set(self, word: int, value: int) -> None:
        self.words[word] = self.shared[word] = value

    def empty(self) -> None:
        if not os.fstat(self.descriptor).st_nlink:
            self.set(_MOVED, _EMPTIED)
            os.ftruncate(self.descriptor, PAGE)

    @property
    def is_emptied(self) -> bool:
        """Whether what was just read may have been cut off, after a resize."""
        return self.words[_MOVED] == _EMPTIED


class Ring:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        self._opened = _File(path, writable)
        self.marker = self._opened.marker
        self._is_writer = writable
        self._failures = self._made_good = 0
        if writable:
            self._opened.set(_MOVED, 0)

    def _follow(self) -> _File:
        """A resize moves the records to another file, at the same positions. Every read follows them."""
        if self._opened.words[_MOVED] and not self._is_writer:
            self._opened = _File(self.path, writable=False)
        return self._opened

    @staticmethod
    def draft_of(path: Path) -> Path:
        return path.resolve().with_suffix(".new")

    @staticmethod
    def create(path: Path, capacity: int, marker: bytes = b"") -> None:
        if capacity < limits.SMALLEST_QUEUE:
            raise RelayError(
                f"A queue needs at least {format_size(limits.SMALLEST_QUEUE)}. Give a larger size."
            )
        draft = Ring.draft_of(path)
        draft.unlink(missing_ok=True)  # A crash may have left one, as large as the queue.
        disk = os.statvfs(draft.parent)
        if capacity + _OVERHANG > (free := disk.f_bavail * disk.f_frsize):
            raise RelayError(
                f"A queue of {format_size(capacity)} does not fit in {path.parent}, which has "
                f"{format_size(free)} free. Give a smaller size, or use another disk."
            )
        with replacing(path, mode=0o600, draft=draft) as file:
            os.posix_fallocate(file.fileno(), 0, _size(capacity))
            file.write(_IDENTITY.pack(_MAGIC, VERSION, capacity, marker or os.urandom(MARKER_BYTES)))

    @staticmethod
    def mend(path: Path, capacity: int, marker: bytes) -> bool:
        """Put right the length and identity of a file that has this marker's records. Say if that was needed.

        `capacity` is out of date if there has just been a resize, so it only settles a disagreement.
        """
        with path.open("r+b", buffering=0) as file:
            stated, size = _read_identity(path, file.fileno()), os.fstat(file.fileno()).st_size
            capacity = stated[2] if size == _size(stated[2]) else capacity
            identity = _MAGIC, VERSION, capacity, marker
            if (stated, size) == (identity, _size(capacity)):
                return False
            if marker not in records.read_at(file.fileno(), 0, 2 * _OVERHANG):
                return False
            file.truncate(_size(capacity))
            os.posix_fallocate(file.fileno(), 0, _size(capacity))
            write_at(file.fileno(), 0, _IDENTITY.pack(*identity))
            return True

    @property
    def is_deleted(self) -> bool:
        return not os.fstat(self._opened.descriptor).st_nlink

    @property
    def is_misshapen(self) -> bool:
        """Whether something else has changed its length or its first page."""
        file = self._opened
        identity = _IDENTITY.pack(_MAGIC, VERSION, file.capacity, file.marker)
        is_whole = os.fstat(file.descriptor).st_size == _size(file.capacity)
        if not is_whole or file.read(0, len(identity)) != identity:
            return True
        return any(file.shared[word] != file.words[word] for word in (_HEAD, _TAIL))

    @property
    def is_replaced(self) -> bool:
        """Whether another queue has taken its place, as happens after damage."""
        try:
            with self.path.open("rb", buffering=0) as file:
                return self.marker not in file.read(_IDENTITY.size)
        except FileNotFoundError:
            return False

    @property
    def capacity(self) -> int:
        return self._follow().capacity

    @property
    def head(self) -> int:
        """The position of the next record."""
        return self._follow().words[_HEAD]

    @property
    def tail(self) -> int:
        """Everything below this position may have been overwritten."""
        return self._follow().words[_TAIL]

    @property
    def synced(self) -> int:
        return self._follow().words[_SYNCED]

    @property
    def id_count(self) -> int:
        """How far other processes may read the history."""
        return self._follow().words[_IDS]

    @property
    def ordinal(self) -> int:
        """How many products the queue has taken."""
        return self._follow().words[_ORDINAL]

    def publish_counts(self, ids: int, ordinal: int) -> None:
        self._opened.set(_IDS, ids)
        self._opened.set(_ORDINAL, ordinal)

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        file = self._follow()
        record = records.decode(file.read, PAGE + position % file.capacity, with_body)
        if record and record.position == position:
            return record
        return self.read(position, with_body=with_body) if file.is_emptied else None

    def seek(self, position: int) -> Record | None:
        """The first record at or after a position, without its body. The marker stands in for an index."""
        while (position := max(position, self.tail)) < (head := self.head):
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
        return self.head + length + PAGE - self.capacity

    def append(self, start: bytes, body: Buffer) -> None:
        file, length = self._opened, len(start) + len(body)
        head = file.words[_HEAD]
        offset = head % file.capacity
        file.set(_TAIL, max(file.words[_TAIL], self.tail_after(length)))
        if (skipped := offset + length - file.capacity) > 0:
            # Or `seek` could find a record that a crash undid.
            write_at(file.descriptor, PAGE, bytes(skipped))
        # Filling the last page spares the kernel from reading its old content off the disk.
        write_at(file.descriptor, PAGE + offset, start, body, _ZEROS[: -(offset + length) % PAGE])
        file.set(_HEAD, head + length)

    def restart_at(self, head: int, tail: int) -> None:
        file = self._opened
        file.set(_TAIL, min(head, max(tail, head + PAGE - self.capacity)))
        file.set(_SYNCED, min(head, self.synced))
        file.set(_HEAD, head)

    def sync(self) -> None:
        """Make what has been appended durable. Any thread may call this."""
        file = self._opened
        head, failures = file.words[_HEAD], self._failures
        try:
            if failures > self._made_good:
                self._write_again(file, max(file.words[_SYNCED], file.words[_TAIL]), head)
            os.fdatasync(file.descriptor)
        except OSError:
            self._failures += 1
            raise
        if failures < self._failures:  # Linux told only the thread that synced at the same time.
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        file.set(_SYNCED, head)
        self._made_good = failures

    def _write_again(self, file: _File, position: int, end: int) -> None:
        """Linux counts pages that it failed to write as clean, so a second sync alone would prove nothing."""
        while position < end and (found := self.seek(position)):
            offset = PAGE + found.position % file.capacity
            write_at(file.descriptor, offset, file.read(offset, found.length))
            position = found.end

    def sync_below(self, position: int) -> None:
        """For a reader that is about to save something which is only true while those records exist."""
        if self.synced < position:
            os.fdatasync(self._follow().descriptor)

    def move_to(self, other: "Ring") -> Callable[[], None]:
        """Go on in another ring's file, which has the same records and takes this one's name.

        Give the slow job of freeing the old file's disk, which idle readers would keep until they next read.
        """
        other.publish_counts(self.id_count, self.ordinal)
        other.sync()
        # Set first, so that no crash leaves readers on a dead file. Until the rename, they just reopen it.
        self._opened.set(_MOVED, _MOVING)
        try:
            other.path.replace(self.path.resolve())
        except OSError:
            self._opened.set(_MOVED, 0)
            raise
        old, self._opened = self._opened, other._opened
        sync(other.path.parent)
        return old.empty

    def close(self) -> None:
        self._opened.shared.release()
        self._opened.map.close()
        self._opened.close_descriptor()


def _size(capacity: int) -> int:
    return PAGE + capacity + _OVERHANG


def _read_identity(path: Path, descriptor: int) -> tuple[bytes, int, int, bytes]:
    start = records.read_at(descriptor, 0, _IDENTITY.size).ljust(_IDENTITY.size)
    magic, version, capacity, marker = _IDENTITY.unpack(start)
    if magic == _MAGIC and version > VERSION:
        raise RelayError(f"{path} has format {version}, from a newer relay. Upgrade this one.")
    return magic, version, capacity, marker
