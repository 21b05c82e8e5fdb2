"""Writing files so that they appear whole or not at all."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MOST_SYNCED_SINGLY = 16


@contextmanager
def replacing(path: Path, *, mode: int | None = None, draft: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a new file that durably takes the place of `path` if the block succeeds.

    With no `mode`, it keeps the permissions of the file that it replaces.
    """
    path = path.resolve()
    draft = draft or path.with_name(f".relay-{os.urandom(8).hex()}")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with open(descriptor, "wb") as file:
            if mode is None:
                with suppress(FileNotFoundError):
                    os.fchmod(descriptor, path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def make_directory(path: Path, mode: int = 0o777) -> None:
    """Durably, or a power cut could take it with all the synced files in it."""
    path.mkdir(mode, exist_ok=True)
    sync(path.parent)


def lock_file(path: Path, *, wait: bool = False) -> BinaryIO | None:
    """A lock that lasts until the file is closed, or None if another process has it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def sync(path: Path | str, how: Callable[[int], None] | None = None) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        (how or os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def sync_many(devices: dict[str, int]) -> None:
    """Make files and their names durable, given the device of each. Any that has gone is passed over."""
    if len(devices) <= _MOST_SYNCED_SINGLY:
        with suppress(PermissionError):  # A directory that takes files may still not be opened.
            for path in {*devices, *map(os.path.dirname, devices)}:
                with suppress(FileNotFoundError, NotADirectoryError):
                    sync(path)
            return
    from relay.linux import syncfs

    synced = set()
    for path, device in devices.items():
        if device not in synced:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                sync(path, syncfs)
                synced.add(device)


def write_at(descriptor: int, offset: int, *pieces: bytes | bytearray | memoryview) -> None:
    written = os.pwritev(descriptor, pieces, offset)
    if written < sum(map(len, pieces)):
        # The kernel names the cause of a short write only when asked to write the rest.
        write_at(descriptor, offset + written, b"".join(pieces)[written:])
