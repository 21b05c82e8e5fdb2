"""The preallocated cyclic file: written with `pwrite`, read through a mapping by any process.

Storing through the mapping would fault on every page and run ten times slower. Mixing the two relies on
the unified page cache that Linux has.
"""

import mmap
import os
import struct
import weakref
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
_OVERHANG = HEADER_BYTES + limits.RECORD_BYTES + PAGE  # A record runs past the end rather than wrap.
_ZEROS = memoryview(bytes(PAGE))
_MAPPED_BYTES = 16 * limits.MIB


class _File:
    def __init__(self, path: Path, writable: bool) -> None:
        self.descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        self.close_descriptor = weakref.finalize(self, os.close, self.descriptor)
        self.capacity, self.marker = _read_identity(path, self.descriptor)
        self.map = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        self.words = memoryview(self.map)[:PAGE].cast("Q")
        self._mapped = 0

    def slice(self, offset: int, length: int) -> bytes:
        self._mapped += length + PAGE
        if self._mapped > _MAPPED_BYTES:
            # The pages stay cached. Left mapped, their page tables would grow with the queue.
            self.map.madvise(mmap.MADV_DONTNEED, PAGE)
            self._mapped = 0
        return self.map[offset : offset + length]


class Ring:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        self._opened = _File(path, writable)
        self.marker = self._opened.marker
        if writable:
            self._opened.words[_MOVED] = 0

    def follow(self) -> _File:
        """A resize moves the records to another file, at the same positions. Every read follows them.

        An idle reader should call this now and then, since the old file takes up the disk until it does.
        """
        if self._opened.words[_MOVED]:
            self._opened = _File(self.path, writable=False)
        return self._opened

    @staticmethod
    def create(path: Path, capacity: int, marker: bytes = b"") -> None:
        if capacity < limits.SMALLEST_QUEUE:
            raise RelayError(
                f"A queue needs at least {format_size(limits.SMALLEST_QUEUE)}. Give a larger size."
            )
        disk = os.statvfs(path.parent)
        if capacity + _OVERHANG > (free := disk.f_bavail * disk.f_frsize):
            raise RelayError(
                f"A queue of {format_size(capacity)} does not fit in {path.parent}, which has "
                f"{format_size(free)} free. Give a smaller size, or use another disk."
            )
        with replacing(path, mode=0o600) as file:
            os.posix_fallocate(file.fileno(), 0, PAGE + capacity + _OVERHANG)
            file.write(_IDENTITY.pack(_MAGIC, VERSION, capacity, marker or os.urandom(MARKER_BYTES)))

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
        return self.follow().capacity

    @property
    def head(self) -> int:
        """The position of the next record."""
        return self.follow().words[_HEAD]

    @property
    def tail(self) -> int:
        """Everything below this position may have been overwritten."""
        return self.follow().words[_TAIL]

    @property
    def synced(self) -> int:
        return self.follow().words[_SYNCED]

    @property
    def id_count(self) -> int:
        """How far other processes may read the history."""
        return self.follow().words[_IDS]

    @property
    def ordinal(self) -> int:
        """How many products the queue has taken."""
        return self.follow().words[_ORDINAL]

    def publish_counts(self, ids: int, ordinal: int) -> None:
        self.follow().words[_IDS], self.follow().words[_ORDINAL] = ids, ordinal

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        file = self.follow()
        record = records.decode(file.slice, PAGE + position % file.capacity, with_body)
        return record if record and record.position == position else None

    def seek(self, position: int) -> Record | None:
        """The first record at or after a position, without its body. The marker stands in for an index."""
        file = self.follow()
        while (position := max(position, self.tail)) < (head := file.words[_HEAD]):
            offset = position % file.capacity
            span = min(head - position, file.capacity - offset, limits.RECORD_BYTES)
            found = file.map.find(self.marker, PAGE + offset, PAGE + offset + span + MARKER_BYTES - 1)
            position += span if found < 0 else found - PAGE - offset
            if found >= 0:
                if record := self.read(position, with_body=False):
                    return record
                position += 1
        return None

    def tail_after(self, length: int) -> int:
        return self.head + length + PAGE - self.capacity

    def append(self, start: bytes, body: Buffer) -> None:
        file, length = self._opened, len(start) + len(body)
        words, head = file.words, file.words[_HEAD]
        offset = head % file.capacity
        words[_TAIL] = max(words[_TAIL], self.tail_after(length))
        if (skipped := offset + length - file.capacity) > 0:
            # Or `seek` could find a record that a crash undid.
            write_at(file.descriptor, PAGE, bytes(skipped))
        # Filling the last page spares the kernel from reading its old content off the disk.
        write_at(file.descriptor, PAGE + offset, start, body, _ZEROS[: -(offset + length) % PAGE])
        words[_HEAD] = head + length

    def restart_at(self, head: int, tail: int) -> None:
        words = self._opened.words
        words[_TAIL] = min(head, max(tail, head - self.capacity))
        words[_SYNCED] = min(head, self.synced)
        words[_HEAD] = head

    def sync(self) -> None:
        """Make what has been appended durable. Any thread may call this."""
        file = self._opened
        head = file.words[_HEAD]
        os.fdatasync(file.descriptor)
        file.words[_SYNCED] = head

    def move_to(self, other: "Ring") -> None:
        """Go on in another ring's file, which has the same records and takes this one's name."""
        other.publish_counts(self.id_count, self.ordinal)
        other.sync()
        # Set first, so that no crash leaves readers on a dead file. Until the rename, they just reopen it.
        self._opened.words[_MOVED] = 1
        try:
            other.path.replace(self.path.resolve())
        except OSError:
            self._opened.words[_MOVED] = 0
            raise
        self._opened = other._opened
        sync(other.path.parent)

    def close(self) -> None:
        self._opened.words.release()
        self._opened.map.close()
        self._opened.close_descriptor()


def _read_identity(path: Path, descriptor: int) -> tuple[int, bytes]:
    magic, version, capacity, marker = _IDENTITY.unpack(
        os.pread(descriptor, PAGE, 0).ljust(PAGE)[: _IDENTITY.size]
    )
    if magic == _MAGIC and version > VERSION:
        raise RelayError(f"{path} has format {version}, from a newer relay. Upgrade this one.")
    if magic != _MAGIC or os.fstat(descriptor).st_size != PAGE + capacity + _OVERHANG:
        raise DamagedError(f"{path} is cut short or is not a queue. Start relayd, which replaces it.")
    return capacity, marker
