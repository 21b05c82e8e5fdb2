"""Settings for a process that is relay's own, and not a user's program that imports it."""

import atexit
import gc
import sys
from typing import Any, cast

_ALLOCATIONS_PER_COLLECTION = 10_000
_REUSED_BYTES = 8 * 2**20


def prepare_process() -> None:
    # Importing and relaying make many objects and few cycles.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Searching them all for cycles on the way out would be a fifth of a short command's time.
    atexit.register(gc.freeze)
    reuse_large_blocks()
    # sqlite-utils imports these wherever they are installed, at a cost of up to 0.3 s and 60 MB.
    cast(dict[str, Any], sys.modules).update(numpy=None, pandas=None)


def reuse_large_blocks() -> None:
    """Once it has freed a block this large, glibc reuses smaller ones, and does not fault each in afresh."""
    bytes(_REUSED_BYTES)
