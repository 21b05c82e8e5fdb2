"""Keeping queues in the page cache while they are timed. Virtual machines reclaim it when it seems idle."""

import mmap
from contextlib import ExitStack, suppress
from pathlib import Path

_MAP_LOCKED = 0x2000


def pin(path: Path, until: ExitStack) -> None:
    """A user who may not lock so much memory runs without."""
    with path.open("rb") as file, suppress(BlockingIOError, PermissionError):
        until.enter_context(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | _MAP_LOCKED, mmap.PROT_READ))
