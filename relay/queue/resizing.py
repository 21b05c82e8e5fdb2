"""Moving the ring to a file of another size while it is in use. Records keep their positions."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from relay import limits
from relay.errors import Reason, RelayError
from relay.queue import records
from relay.queue.ring import Ring
from relay.queue.ringfile import PAGE, create_ring
from relay.reports import Report, log
from relay.words import format_size

_STEP_BYTES = 16 * limits.MIB
_STEP_SECONDS = 0.05


def resized_draft_of(path: Path) -> Path:
    return path.resolve().with_suffix(".resizing")


class Resize:
    """A thread copies until it has nearly caught up. The writer then copies the rest, and changes files."""

    def __init__(self, old: Ring, capacity: int, spool_below: Callable[[int], None]) -> None:
        create_ring(resized_draft_of(old.path), capacity, old.marker)
        self.ring = Ring(resized_draft_of(old.path), writable=True)
        self._old = old
        self._spool_below = spool_below
        self._spooled = old.tail
        self._abandoned = False
        self.ring.restart_at(self._tail, self._tail)
        self._copier = ThreadPoolExecutor(1, "resize")
        self._copying = self._copier.submit(self._catch_up)

    @property
    def _tail(self) -> int:
        """Where the records that fit in both files begin."""
        return max(self._old.tail, self._old.head + PAGE - self.ring.capacity)

    def _catch_up(self) -> None:
        while not self._abandoned:
            self._copy(min(self._old.head, self.ring.head + 16 * _STEP_BYTES))
            self.ring.sync()
            if self._old.head < self.ring.head + _STEP_BYTES:
                return

    def _copy(self, end: int) -> None:
        old, new = self._old, self.ring
        while (position := new.head) < end and not self._abandoned:
            if (record := old.read(position)) and position >= old.tail:
                new.append(*records.encode_again(new.marker, record))
                continue
            head = old.head
            following = old.seek(position + 1)
            resume = following.position if following else head
            new.restart_at(resume, resume if position < old.tail else new.tail)

    def advance(self, before_moving: Callable[[], None]) -> bool:
        """Do a little of the writer's share. Say whether the ring has moved."""
        deadline = time.monotonic() + _STEP_SECONDS
        while self._spooled < self._tail:
            if time.monotonic() > deadline:
                return False
            self._spooled = min(self._tail, max(self._spooled, self._old.tail) + _STEP_BYTES)
            self._spool_below(self._spooled)
        if not self._copying.done():
            return False
        self._copying.result()
        self._spool_below(self._tail)
        self._copy(self._old.head)
        self.ring.restart_at(self.ring.head, max(self.ring.tail, self._old.tail))
        before_moving()
        self._copier.submit(self._old.move_to(self.ring))
        self._copier.shutdown(wait=False)
        log.info("the queue now has %s", format_size(self.ring.capacity))
        return True

    def abandon(self) -> None:
        self._abandoned = True
        self._copier.shutdown()
        self.ring.path.unlink(missing_ok=True)


class Resizer:
    """Sees one move at a time through: to another size, or out of a file that has been deleted."""

    def __init__(
        self, ring: Ring, spool_below: Callable[[int], None], checkpoint: Callable[[], None], report: Report
    ) -> None:
        self.move: Resize | None = None
        self._ring, self._spool_below, self._checkpoint, self._report = ring, spool_below, checkpoint, report

    def begin(self, capacity: int) -> None:
        if self.move and self.move.ring.capacity != capacity:
            self._abandon()
        if not self.move and (capacity != self._ring.capacity or self._ring.is_deleted):
            self.move = Resize(self._ring, capacity, self._spool_below)

    def advance(self) -> None:
        try:
            if self.move and self.move.advance(before_moving=self._checkpoint):
                self.move = None
        except OSError as error:
            self._abandon()
            self._report(Reason.DISK, f"cannot resize the queue: {error.strerror or error}", 1)

    def replace_if_deleted(self) -> None:
        """Its records can be read for as long as it is open, so none is lost."""
        ring = self._ring
        if ring.is_deleted and not self.move:
            self._report(Reason.DAMAGED, f"{ring.path} was deleted while in use, and is written again", 1)
            try:
                self.begin(ring.capacity)
            except RelayError as error:
                self._report(Reason.DISK, str(error), 1)

    def _abandon(self) -> None:
        if move := self.move:
            self.move = None
            move.abandon()

    def close(self) -> None:
        self.replace_if_deleted()
        while self.move and self._ring.is_deleted:
            self.advance()
        self._abandon()
