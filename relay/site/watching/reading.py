"""Asking whether anyone is writing a file, and reading it so that a change cannot go unnoticed."""

import fcntl
import os
import stat
import struct
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from blake3 import blake3

from relay import limits
from relay.errors import RelayError
from relay.local.content import check_size
from relay.product import ID_BYTES
from relay.wmo import HEAD_BYTES

_STAMP = struct.Struct("<4Q")
_REMOTE = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "panfs", "afs", "9p", "virtiofs", "fuse")


class Reading(NamedTuple):
    content: bytes | Path
    """A path is good for as long as the file that was read stays open."""
    head: bytes
    digest: bytes


def stamp_of(status: os.stat_result) -> bytes:
    """It differs whenever the content may."""
    return _STAMP.pack(status.st_ino, status.st_size, status.st_mtime_ns % 2**64, status.st_ctime_ns % 2**64)


@lru_cache(limits.WATCH_DEVICES)
def is_remote(device: int) -> bool:
    """Whether other machines may write there, unseen by this one's events and leases."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return any(line.split()[2] == number and line.partition(" - ")[2].startswith(_REMOTE) for line in mounts)


def summarise(loaded: bytes | BinaryIO) -> Reading:
    if isinstance(loaded, bytes):
        return Reading(loaded, loaded[:HEAD_BYTES], blake3(loaded).digest(ID_BYTES))
    loaded.seek(0)
    hasher = blake3(head := loaded.read(HEAD_BYTES))
    while piece := loaded.read(limits.MIB):
        hasher.update(piece)
    return Reading(Path(f"/proc/self/fd/{loaded.fileno()}"), head, hasher.digest(ID_BYTES))


class OpenFile:
    """While it is `leased`, nobody has it open for writing, and whoever tries waits until it has been read.

    The kernel sends SIGIO when that happens, so the process must ignore that signal.
    """

    def __init__(self, path: str) -> None:
        # Opening a pipe or a device has effects, and a link could lead to any file that this user can read.
        if not stat.S_ISREG((status := os.lstat(path)).st_mode):
            raise RelayError("it is a link or a special file. Put the file itself there, or a hard link")
        check_size(status.st_size)
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        self._large: BinaryIO | None = None
        self.leased = self.has_writer = self.is_foreign = False
        try:
            if not is_remote(status.st_dev):
                self._lease()
            status = os.fstat(self._descriptor)
        except OSError:
            os.close(self._descriptor)
            raise
        self.size, self.stamp = status.st_size, stamp_of(status)

    def _lease(self) -> None:
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            self.leased = True
        except OSError as error:  # Only a file's owner may ask, and not every file system can answer.
            self.has_writer = isinstance(error, BlockingIOError)
            self.is_foreign = isinstance(error, PermissionError)

    def read(self, scratch: Path) -> Reading | None:
        """None if it changed meanwhile."""
        if self.size <= limits.CHUNK_BYTES:
            data = b""
            while len(data) < self.size and (more := os.read(self._descriptor, self.size - len(data))):
                data += more
            reading = summarise(data)
        else:
            self._large = open(self._descriptor, "rb", buffering=0, closefd=False)  # noqa: SIM115
            if not self.leased:
                self._copy(self._large, scratch)
            reading = summarise(self._large)
        unchanged = stamp_of(os.fstat(self._descriptor)) == self.stamp
        if self.leased and not self._large:
            with suppress(BlockingIOError):  # The kernel has taken it back already.
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return reading if unchanged else None

    def _copy(self, original: BinaryIO, scratch: Path) -> None:
        """The publisher reads a large file later, and nothing keeps a writer from this one until then."""
        from shutil import copyfileobj
        from tempfile import TemporaryFile

        self._large = TemporaryFile(dir=scratch)  # noqa: SIM115
        copyfileobj(original, self._large, limits.MIB)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
        if self._large:
            self._large.close()
