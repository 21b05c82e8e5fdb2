"""What Linux tells of a directory tree. Portable libraries leave out the event that matters: the close."""

import ctypes
import errno
import os
import select
import struct
from collections.abc import Iterator
from enum import Enum, auto

from relay import limits
from relay.linux import libc

_MODIFY, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
_MOVE_SELF, _OVERFLOW, _IGNORED, _IS_DIRECTORY = 0x800, 0x4000, 0x8000, 0x4000_0000
_ONLY_DIRECTORY, _NOT_UNLINKED = 0x100_0000, 0x400_0000
_WANTED = _MODIFY | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _MOVE_SELF
_HEADER = struct.Struct("iIII")
_BUFFER_BYTES = 16384 * (_HEADER.size + 256)  # All that the kernel queues by default.


class Sign(Enum):
    """The last thing known to have happened to a file."""

    FOUND = auto()
    CREATED = auto()
    WRITTEN = auto()
    CLOSED = auto()
    RENAMED = auto()
    GONE = auto()
    DIRECTORY = auto()
    """A new one, which is scanned in its turn among the files."""


_SIGNS = {
    _CREATE: Sign.CREATED,
    _MODIFY: Sign.WRITTEN,
    _CLOSE_WRITE: Sign.CLOSED,
    _MOVED_TO: Sign.RENAMED,
    _MOVED_FROM: Sign.GONE,
    _DELETE: Sign.GONE,
}


class Events:
    """Paths are relative to the root. A directory's ends with a slash, and the root's is empty."""

    def __init__(self, root: str, *, enabled: bool) -> None:
        self.files: dict[str, Sign] = {}
        self.unclosed: dict[str, Sign] = {}
        self.unscanned: dict[str, None] = {}
        self.exhausted = False
        """The system's limit on watches leaves some directory without events."""
        self._root = root
        self._directories: dict[int, str] = {}
        self._root_watch = -1
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._poll = select.poll()
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if enabled else -1
        if self._descriptor >= 0:
            self._poll.register(self._descriptor, select.POLLIN)
        elif enabled:
            self.exhausted = True

    @property
    def cover_all(self) -> bool:
        return self._root_watch in self._directories and not self.exhausted

    def watch(self, directory: str) -> None:
        if self._descriptor < 0:
            return
        path, mask = os.fsencode(self._root + directory), _WANTED | _ONLY_DIRECTORY | _NOT_UNLINKED
        if (watch := libc.inotify_add_watch(self._descriptor, path, mask)) < 0:
            self.exhausted |= ctypes.get_errno() == errno.ENOSPC
            return
        self._directories[watch] = directory
        if not directory:
            self._root_watch = watch

    def gather(self, timeout: float = 0.0) -> None:
        if self._poll.poll(max(timeout, 0.0) * 1000):
            count = os.readv(self._descriptor, [self._buffer])
            for watch, mask, name in _unpack(bytes(self._buffer[:count])):
                self._note(watch, mask, name)

    def _note(self, watch: int, mask: int, name: str) -> None:
        if mask & _OVERFLOW or max(len(self.files), len(self.unscanned)) >= limits.WATCH_FILES:
            self.files.clear()
            self.unscanned = {"": None}
        if mask & _OVERFLOW or len(self.unclosed) >= limits.WATCH_FILES:
            self.unclosed.clear()  # Their closes may be among the events that were lost.
        if (directory := self._directories.get(watch)) is None:
            return
        path = directory + name
        if mask & _IGNORED:
            del self._directories[watch]
        elif mask & _MOVE_SELF:
            if not directory:
                self._leave("")
        elif mask & _IS_DIRECTORY:
            if mask & _MOVED_FROM:
                self._leave(f"{path}/")
            elif mask & (_CREATE | _MOVED_TO):
                self.files[f"{path}/"] = Sign.DIRECTORY
        elif sign := _SIGNS.get(mask):
            self.files.pop(path, None)
            self.files[path] = sign
            if sign in (Sign.CREATED, Sign.WRITTEN):
                self.unclosed[path] = sign
            else:
                self.unclosed.pop(path, None)

    def _leave(self, moved: str) -> None:
        for watch in [watch for watch, path in self._directories.items() if path.startswith(moved)]:
            libc.inotify_rm_watch(self._descriptor, watch)
            del self._directories[watch]
        self.unclosed = {path: sign for path, sign in self.unclosed.items() if not path.startswith(moved)}

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


def _unpack(data: bytes) -> Iterator[tuple[int, int, str]]:
    end = 0
    while end < len(data):
        watch, mask, _, length = _HEADER.unpack_from(data, end)
        end += _HEADER.size + length
        yield watch, mask, os.fsdecode(data[end - length : end].rstrip(b"\0"))
