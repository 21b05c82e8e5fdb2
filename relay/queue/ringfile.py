"""The ring's file: its first page, and making and mending it."""

import mmap
import os
import struct
import weakref
from functools import partial
from pathlib import Path

from relay import limits
from relay.errors import DamagedError, RelayError
from relay.files import replacing, write_at
from relay.queue import records
from relay.queue.records import HEADER_BYTES, MARKER_BYTES
from relay.words import format_size

VERSION = 1
PAGE = 4096

_MAGIC = b"relay-q\n"
_IDENTITY = struct.Struct(f"<8sQQ{MARKER_BYTES}s")
HEAD, TAIL, SYNCED, IDS, ORDINAL, MOVED = range(8, 14)  # Words of the first page, kept current.
MOVING, _EMPTIED = 1, 2
_OVERHANG = HEADER_BYTES + limits.RECORD_BYTES + PAGE  # A record runs past the end rather than wrap.


class RingFile:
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
            self.set(MOVED, _EMPTIED)
            os.ftruncate(self.descriptor, PAGE)

    @property
    def is_emptied(self) -> bool:
        """Whether what was just read may have been cut off, after a resize."""
        return self.words[MOVED] == _EMPTIED

    @property
    def is_misshapen(self) -> bool:
        """Whether something else has changed its length or its first page."""
        identity = _IDENTITY.pack(_MAGIC, VERSION, self.capacity, self.marker)
        is_whole = os.fstat(self.descriptor).st_size == _size(self.capacity)
        if not is_whole or self.read(0, len(identity)) != identity:
            return True
        return any(self.shared[word] != self.words[word] for word in (HEAD, TAIL))

    def close(self) -> None:
        self.shared.release()
        self.map.close()
        self.close_descriptor()


def draft_of(path: Path) -> Path:
    return path.resolve().with_suffix(".new")


def create_ring(path: Path, capacity: int, marker: bytes = b"") -> None:
    if capacity < limits.SMALLEST_QUEUE:
        raise RelayError(f"A queue needs at least {format_size(limits.SMALLEST_QUEUE)}. Give a larger size.")
    draft = draft_of(path)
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


def mend_ring(path: Path, capacity: int, marker: bytes) -> bool:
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


def has_other_marker(path: Path, marker: bytes) -> bool:
    """Whether another queue has taken a ring's place, as happens after damage."""
    try:
        with path.open("rb", buffering=0) as file:
            return marker not in file.read(_IDENTITY.size)
    except FileNotFoundError:
        return False


def _size(capacity: int) -> int:
    return PAGE + capacity + _OVERHANG


def _read_identity(path: Path, descriptor: int) -> tuple[bytes, int, int, bytes]:
    start = records.read_at(descriptor, 0, _IDENTITY.size).ljust(_IDENTITY.size)
    magic, version, capacity, marker = _IDENTITY.unpack(start)
    if magic == _MAGIC and version > VERSION:
        raise RelayError(f"{path} has format {version}, from a newer relay. Upgrade this one.")
    return magic, version, capacity, marker
