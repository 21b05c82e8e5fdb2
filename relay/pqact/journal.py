"""What has been filed since the cursor was saved, so that `kill -9` leaves nothing partial or repeated.

Each append is noted before it is made, and each batch of products once all its files are written. Recovery
cuts off the appends of an unfinished batch, and names the products of the finished ones. The journal is never
synced, so after a reboot it only serves to cut off a torn write, and products may be repeated.
"""

import math
import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from relay import limits

_APPEND, _DONE = b"A", b"D"
_ROW = "#"
_KEPT = 3  # A cursor is saved a little after the sync that precedes it, and as it stood a little before.


class Journal:
    def __init__(self, directory: Path) -> None:
        self.filed: set[str] = set()
        """The ids of products that were filed before a crash, and that may be delivered again."""
        self._directory = directory
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._inherited = list(directory.glob("journal.*"))
        for path in self._inherited:
            self._recover(path)
        self._paths: deque[Path] = deque()
        self._unsettled = False
        self._forget_at = math.inf
        self._begin()

    def _recover(self, path: Path) -> None:
        trusted = self._boot in path.name
        appends: list[bytes] = []
        offset = finished = 0
        with path.open("r+b") as file:
            for line in file:
                offset += len(line)
                if line.startswith(_APPEND) and line.endswith(b"\n"):
                    appends.append(line)
                elif trusted and line.endswith(b"\n"):
                    self.filed.update(line.decode().split()[1:])
                    appends, finished = [], offset
            for line in reversed(appends):
                with suppress(OSError, ValueError):
                    _undo(line, even_if_whole=trusted)
            file.truncate(finished)

    def _begin(self) -> None:
        self._paths.append(self._directory / f"journal.{self._boot}.{os.urandom(6).hex()}")
        self._file = self._paths[-1].open("xb")

    def appending(self, path: str, inode: int, start: int, end: int) -> None:
        self._file.write(b"%b %d %d %d %b\n" % (_APPEND, inode, start, end, os.fsencode(path)))
        self._file.flush()
        self._unsettled = True

    def finish(self, ids: Iterable[str]) -> None:
        self._file.write(b"%b %b\n" % (_DONE, " ".join(ids).encode()))
        self._file.flush()
        self._unsettled = False

    def settle(self, rows: Iterable[int]) -> None:
        """Keep the appends of jobs from the backlog, which belong to no batch, and note them as done."""
        if self._unsettled:
            self.finish(f"{_ROW}{row}" for row in rows)

    @property
    def settled(self) -> list[int]:
        """The rows of jobs that were done before a crash, which the backlog may not have heard of."""
        return [int(each[1:]) for each in self.filed if each.startswith(_ROW)]

    def rotate(self) -> None:
        """Call this once for each saving of the cursor, between batches."""
        self._file.close()
        self._begin()
        if len(self._paths) > _KEPT:
            self._paths.popleft().unlink()

    def caught_up(self) -> None:
        """A reader may have caught up with a relay that is itself behind, so this does not forget at once."""
        self._forget_at = min(self._forget_at, time.monotonic() + limits.JOURNAL_GRACE)
        if time.monotonic() >= self._forget_at:
            self._forget()

    def _forget(self) -> None:
        self.filed.clear()
        while self._inherited:
            self._inherited.pop().unlink()

    def close(self, *, cursor_saved: bool) -> None:
        self._file.close()
        for path in self._paths if cursor_saved else ():
            path.unlink()
        if cursor_saved and self._forget_at < math.inf:
            self._forget()


def _undo(line: bytes, *, even_if_whole: bool) -> None:
    """A file that has since been replaced, or added to by someone else, is left alone."""
    _, *numbers, path = line[:-1].split(b" ", 4)
    inode, start, end = map(int, numbers)
    status = os.stat(path)
    if status.st_ino == inode and start < status.st_size < end + even_if_whole:
        os.truncate(path, start)
