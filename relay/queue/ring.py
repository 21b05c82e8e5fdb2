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
from relay.files import replacing, write_at
from relay.product import Buffer
from relay.queue import records
from relay.queue.records import HEADER_BYTES, MARKER_BYTES, Record
from relay.words import format_size

VERSION = 1
PAGE = 4096

_MAGIC = b"relay-q\n"
_IDENTITY = struct.Struct(f"<8sQQ{MARKER_BYTES}s")
_HEAD, _TAIL, _SYNCED, _IDS, _ORDINAL = range(8, 13)  # Words of the first page, kept current.
_OVERHANG = HEADER_BYTES + limits.RECORD_BYTES + PAGE  # A record runs past the end rather than wrap.
_ZEROS = memoryview(bytes(PAGE))
_MAPPED_BYTES = 16 * limits.MIB


class Ring:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self._descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        try:
            self.capacity, self.marker = _read_identity(path, self._descriptor)
        except RelayError:
            os.close(self._descriptor)
            raise
        self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        self._words = memoryview(self._map)[:PAGE].cast("Q")
        self._mapped = 0
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)

    @staticmethod
    def create(path: Path, capacity: int) -> None:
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
            file.write(_IDENTITY.pack(_MAGIC, VERSION, capacity, os.urandom(MARKER_BYTES)))

    @property
    def head(self) -> int:
        """The position of the next record."""
        return self._words[_HEAD]

    @property
    def tail(self) -> int:
        """Everything below this position may have been overwritten."""
        return self._words[_TAIL]

    @property
    def synced(self) -> int:
        return self._words[_SYNCED]

    @property
    def id_count(self) -> int:
        """How far other processes may read the history."""
        return self._words[_IDS]

    @property
    def ordinal(self) -> int:
        """How many products the queue has taken."""
        return self._words[_ORDINAL]

    def publish_counts(self, ids: int, ordinal: int) -> None:
        self._words[_IDS], self._words[_ORDINAL] = ids, ordinal

    def read(self, position: int, *, with_body: bool = True) -> Record | None:
        record = records.decode(self._slice, PAGE + position % self.capacity, with_body)
        return record if record and record.position == position else None

    def _slice(self, offset: int, length: int) -> bytes:
        self._mapped += length + PAGE
        if self._mapped > _MAPPED_BYTES:
            # The pages stay cached. Left mapped, their page tables would grow with the queue.
            self._map.madvise(mmap.MADV_DONTNEED, PAGE)
            self._mapped = 0
        return self._map[offset : offset + length]

    def seek(self, position: int) -> Record | None:
        """The first record at or after a position, without its body. The marker stands in for an index."""
        while (position := max(position, self.tail)) < (head := self.head):
            offset = position % self.capacity
            span = min(head - position, self.capacity - offset, limits.RECORD_BYTES)
            found = self._map.find(self.marker, PAGE + offset, PAGE + offset + span + MARKER_BYTES - 1)
            position += span if found < 0 else found - PAGE - offset
            if found >= 0:
                if record := self.read(position, with_body=False):
                    return record
                position += 1
        return None

    def tail_after(self, length: int) -> int:
        return self.head + length + PAGE - self.capacity

    def append(self, start: bytes, body: Buffer) -> None:
        head, length = self.head, len(start) + len(body)
        offset = PAGE + head % self.capacity
        self._words[_TAIL] = max(self.tail, self.tail_after(length))
        if (skipped := head % self.capacity + length - self.capacity) > 0:
            write_at(
                self._descriptor, PAGE, bytes(skipped)
            )  # Or `seek` could find a record that a crash undid.
        # Filling the last page spares the kernel from reading its old content off the disk.
        write_at(self._descriptor, offset, start, body, _ZEROS[: -(offset + length) % PAGE])
        self._words[_HEAD] = head + length

    def restart_at(self, head: int, tail: int) -> None:
        self._words[_TAIL] = min(head, max(tail, head - self.capacity))
        self._words[_SYNCED] = min(head, self.synced)
        self._words[_HEAD] = head

    def sync(self) -> None:
        """Make what has been appended durable. Any thread may call this."""
        head = self.head
        os.fdatasync(self._descriptor)
        self._words[_SYNCED] = head

    def close(self) -> None:
        self._words.release()
        self._map.close()
        self._close_descriptor()


def _read_identity(path: Path, descriptor: int) -> tuple[int, bytes]:
    magic, version, capacity, marker = _IDENTITY.unpack(
        os.pread(descriptor, PAGE, 0).ljust(PAGE)[: _IDENTITY.size]
    )
    if magic == _MAGIC and version > VERSION:
        raise RelayError(f"{path} has format {version}, from a newer relay. Upgrade this one.")
    if magic != _MAGIC or os.fstat(descriptor).st_size != PAGE + capacity + _OVERHANG:
        raise DamagedError(f"{path} is cut short or is not a queue. Start relayd, which replaces it.")
    return capacity, marker
