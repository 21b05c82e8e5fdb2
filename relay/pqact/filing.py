"""Appending to files and replacing them, so that each product is there whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from relay import limits
from relay.pqact.disposal import Disposal
from relay.pqact.jobs import Job, Step
from relay.pqact.journal import Journal
from relay.pqact.places import Places
from relay.product import Buffer

# Without O_NONBLOCK, a named pipe that nobody reads would stop every rule.
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
_CREATED = "user.relay.created"
_MOST_PIECES = os.sysconf("SC_IOV_MAX")


class Files:
    """No file stays open, so one that is deleted or moved away is simply made again."""

    def __init__(self, places: Places, journal: Journal, draft: str) -> None:
        self.places = places
        self.disposal = Disposal()
        self._journal = journal
        self._draft = draft
        self._unsynced: dict[str, int] = {}

    def append(self, path: str, step: Step, pieces: Iterable[Buffer], *, flush: bool) -> None:
        descriptor, path = self._open(path, step)
        try:
            status = os.fstat(descriptor)
            regular, end = stat.S_ISREG(status.st_mode), status.st_size
            try:
                for run, length in _runs(pieces):
                    if regular:
                        self._journal.appending(path, status.st_ino, end, end := end + length)
                    _write(descriptor, run, length)
                if regular and flush:
                    os.fsync(descriptor)
            except BaseException:
                with suppress(OSError):
                    os.ftruncate(descriptor, status.st_size)
                raise
            if regular:
                self._unsynced[path] = status.st_dev
        finally:
            os.close(descriptor)

    def _open(self, path: str, step: Step) -> tuple[int, str]:
        if full := self.places.guess(path, step):
            try:
                return os.open(full, _WRITING | os.O_APPEND, 0o666), full
            except OSError:
                pass
        full = self.places.prepare(path, step)
        return os.open(full, _WRITING | os.O_APPEND, 0o666), full

    def replace(self, job: Job, pieces: Iterable[Buffer]) -> None:
        path, holding = self._find(job.args[-1], job.step)
        if holding is None:
            return self._put(path, job, pieces, None)
        try:
            old = os.fstat(holding)
            if not stat.S_ISREG(old.st_mode):
                self.append(job.args[-1], job.step, pieces, flush=False)
            elif job.in_turn or job.may_replace(created_of(path) or old.st_mtime):
                self._put(path, job, pieces, old)
        finally:
            self.disposal.add(holding)

    def _find(self, path: str, step: Step) -> tuple[str, int | None]:
        """The full path, and a descriptor for what is there."""
        if full := self.places.guess(path, step):
            with suppress(OSError):
                holding = os.open(full, os.O_PATH | os.O_NOFOLLOW)
                if stat.S_ISREG(os.fstat(holding).st_mode):
                    return full, holding
                os.close(holding)
        full = self.places.prepare(path, step)
        try:
            return full, os.open(full, os.O_PATH)
        except FileNotFoundError:
            return full, None

    def _put(self, path: str, job: Job, pieces: Iterable[Buffer], old: os.stat_result | None) -> None:
        draft = f"{path.rpartition('/')[0]}/{self._draft}"
        descriptor = os.open(draft, _WRITING | os.O_TRUNC, 0o666)
        try:
            new, offset = os.fstat(descriptor), 0
            for run, length in _runs(pieces):
                if old:  # Renaming over a file makes ext4 write out whatever has no blocks yet, and wait.
                    os.posix_fallocate(descriptor, offset, length)
                _write(descriptor, run, length)
                offset += length
            with suppress(OSError):
                os.setxattr(descriptor, _CREATED, repr(job.product.created).encode())
            if old and old.st_mode != new.st_mode:
                os.fchmod(descriptor, old.st_mode & 0o777)
            if job.step.options.flush:
                os.fsync(descriptor)
            os.replace(draft, path)
            self._unsynced[path] = new.st_dev
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        finally:
            os.close(descriptor)

    def take_unsynced(self) -> dict[str, int]:
        """The device of each file written since the last call, for `files.sync_many`."""
        unsynced, self._unsynced = self._unsynced, {}
        return unsynced


def created_of(path: str) -> float | None:
    """When the product that overwrote a file was made, if the file says."""
    try:
        return float(os.getxattr(path, _CREATED))
    except OSError, ValueError:
        return None


def _runs(pieces: Iterable[Buffer]) -> Iterator[tuple[list[Buffer], int]]:
    """As many pieces as one system call takes, and their length."""
    run, length = [], 0
    for piece in pieces:
        run.append(piece)
        length += len(piece)
        if length >= limits.BUNDLE_BYTES or len(run) == _MOST_PIECES:
            yield run, length
            run, length = [], 0
    if length:
        yield run, length


def _write(descriptor: int, run: list[Buffer], length: int) -> None:
    written = os.writev(descriptor, run)
    while written < length:
        written += os.write(descriptor, b"".join(run)[written:])
