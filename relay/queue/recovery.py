"""Opening a queue as a crash may have left it.

Only the ring is written as products arrive. All else is a checkpoint, plus the records after it.

| What was left                      | What is done                                                  |
|------------------------------------|---------------------------------------------------------------|
| Whole records after the checkpoint | They are applied again                                        |
| A torn record, never synced        | The queue ends before it: nothing after it was acknowledged   |
| Old records under unsynced writes  | They leave the queue, as they were about to                   |
| A damaged record that was synced   | It is skipped and reported                                    |
| A ring cut short, or its first page| It is mended, and all of its records are checked              |
| A ring that is missing, or is noise| It is set aside, and an empty one continues at the same place |
| A missing or damaged state         | It is set aside, and rebuilt from all the records             |
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, convert, field

from relay import limits
from relay.errors import DamagedError, Reason
from relay.queue.damage import Suspicion, set_aside
from relay.queue.log import RING_FILE, STATE_FILE, Log
from relay.queue.records import Record
from relay.queue.resizing import resized_draft_of
from relay.queue.ring import Ring
from relay.queue.ringfile import PAGE, create_ring, draft_of, mend_ring
from relay.queue.spool import Spool
from relay.queue.state import State
from relay.reports import Report
from relay.words import format_size

_FIRST_EPOCH = 1_577_836_800  # Epochs are seconds since 2020, so a site that lost its state still moves on.
_BALLAST_BYTES = 32 * limits.MIB


class Checkpoint(Struct):
    marker: bytes = b""
    """Of the ring that it describes."""
    secret: bytes = field(default_factory=lambda: os.urandom(16))
    position: int = 0
    epoch: int = 0
    past_epochs: list[tuple[int, int]] = []
    """Each with the position at which it was found to end."""
    clean: bool = False
    ids: int = 0
    names: int = 0
    ordinal: int = 0
    latest: float = 0.0
    chunk_reach: int = 0
    indexed_from: int = 0
    capacity: int = 0
    tail: int = 0

    def begin_epoch(self, head: int, now: float) -> None:
        """Positions and numbers that others have seen may be used again: after a crash, or from a backup."""
        second = min(int(now) - _FIRST_EPOCH, 2**30)
        if self.clean and 0 <= self.epoch - second <= 1:
            return  # A run of quick inserts must not push the epoch ahead of the clock.
        ended = [*self.past_epochs, (self.epoch, head)][-limits.EPOCHS :]
        self.past_epochs = [(epoch, min(end, head)) for epoch, end in ended]
        self.epoch = max(self.epoch + 1, second)


@contextmanager
def room_to_start(directory: Path, capacity: int) -> Iterator[None]:
    """Lend out disk that is kept for this, so that a site on a full disk can start and drain its spool."""
    ballast = directory / "ballast"
    ballast.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError), ballast.open("wb") as file:
            size = min(_BALLAST_BYTES, capacity // 2, shutil.disk_usage(directory).free)
            os.posix_fallocate(file.fileno(), 0, size)


def open_state(directory: Path) -> tuple[State, Checkpoint]:
    try:
        state = State(directory / STATE_FILE)
    except DamagedError:
        set_aside(directory / STATE_FILE)
        state = State(directory / STATE_FILE)
    return state, convert(state.recall(b"", "checkpoint").get(b"", {}), Checkpoint, builtin_types=(bytes,))


def open_log(directory: Path, capacity: int, checkpoint: Checkpoint, report: Report) -> Log:
    path = directory / RING_FILE
    for draft in (resized_draft_of(path), draft_of(path)):
        draft.unlink(missing_ok=True)
    was_mended = (
        checkpoint.marker and path.exists() and mend_ring(path, checkpoint.capacity, checkpoint.marker)
    )
    log = _open_or_replace(directory, capacity)
    ring = log.ring
    is_replaced = checkpoint.marker not in (b"", ring.marker)
    if is_replaced or was_mended:
        log.on_damage(Suspicion(checkpoint.tail, checkpoint.position))
    if is_replaced:
        report(Reason.DAMAGED, f"{path} was missing or damaged, so an empty queue replaces it", 1)
        ring.restart_at(checkpoint.position, tail=checkpoint.position)
        checkpoint.clean = False
    elif was_mended or _has_wrong_counters(ring, checkpoint):
        report(Reason.DAMAGED, f"{path} was cut short or its first page was damaged, and it is repaired", 1)
        checkpoint.clean = False
        is_sane = checkpoint.position <= ring.head <= checkpoint.position + ring.capacity
        ring.restart_at(ring.head if is_sane else checkpoint.position, tail=checkpoint.tail)
    elif not checkpoint.marker and ring.head:
        report(Reason.DAMAGED, f"{directory / STATE_FILE} was missing or damaged, and is rebuilt", 1)
    elif not checkpoint.marker and (end := max(_end_of(log.owed, ring), _end_of(log.lagging, ring))):
        report(Reason.DAMAGED, f"only the spool is left of the queue in {directory}", 1)
        ring.restart_at(end, tail=end)
    return log


def _open_or_replace(directory: Path, capacity: int) -> Log:
    path = directory / RING_FILE
    with suppress(FileNotFoundError, DamagedError):
        return Log(directory, writable=True)
    set_aside(path)
    if shutil.disk_usage(directory).free < capacity + limits.DISK_RESERVE:
        (directory / f"damaged-{RING_FILE}").unlink(missing_ok=True)
    create_ring(path, capacity)
    return Log(directory, writable=True)


def _has_wrong_counters(ring: Ring, checkpoint: Checkpoint) -> bool:
    """The tail moves before the head does, so a crash can leave it one record further on."""
    if max(ring.tail, ring.synced) > ring.head:
        return True
    furthest = max(checkpoint.tail, ring.tail_after(0 if checkpoint.clean else limits.RECORD_BYTES + PAGE))
    began_empty = ring.tail in (checkpoint.position, ring.head)  # As in a restored site.
    return bool(checkpoint.marker) and ring.tail > furthest and not began_empty


def _end_of(spool: Spool, ring: Ring) -> int:
    spool.recover(ring)
    return max((record.end for segment in spool.segments for record in segment.records()), default=0)


def unapplied_records(ring: Ring, checkpoint: Checkpoint, report: Report) -> Iterator[Record]:
    """The whole records after the checkpoint. The ring is then set to continue where they end."""
    position = checkpoint.position
    if not checkpoint.marker:
        oldest = ring.seek(0)
        position = oldest.position if oldest else ring.head
    while True:
        record = ring.read(position)
        # A record from an earlier epoch lies beyond what an earlier recovery found to be the end.
        if record and record.epoch >= checkpoint.epoch:
            checkpoint.epoch, checkpoint.clean = record.epoch, False
            yield record
            position = record.end
        elif position < ring.synced:
            following = ring.seek(position + 1)
            resume = min(following.position if following else ring.synced, ring.synced)
            report(
                Reason.DAMAGED, f"{format_size(resume - position)} of the queue is damaged and was skipped", 1
            )
            position = resume
        else:
            ring.restart_at(position, ring.tail)
            return


def drop_spoiled_records(ring: Ring, spool_below: Callable[[int], None]) -> None:
    """Writes that a power cut took back may have reached the disk in part, on top of the oldest records.

    Any of those that was needed is in the spool. One that is not there is damaged, as spooling it finds.
    """
    stride = min(ring.capacity // 16, 8 * limits.MIB)
    position = tail = ring.tail
    reach = ring.tail_after(stride)
    while position < min(reach, ring.head):
        if record := ring.read(position):
            position = record.end
        else:
            following = ring.seek(position + 1)
            position = tail = following.position if following else ring.head
            reach = tail + stride
    if tail > ring.tail:
        with suppress(OSError):  # On a full disk, the site must still start.
            spool_below(tail)
            ring.restart_at(ring.head, tail)
