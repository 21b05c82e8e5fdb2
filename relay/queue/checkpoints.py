"""Saving what is derived from the ring, before the records that would rebuild it are overwritten."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from msgspec.structs import asdict, replace

from relay import limits
from relay.queue.history import History
from relay.queue.recovery import Checkpoint
from relay.queue.ring import Ring
from relay.queue.state import State


class _Saving(NamedTuple):
    written: Future[None]
    checkpoint: Checkpoint
    callbacks: list[Callable[[], None]]


class Checkpoints:
    def __init__(
        self,
        state: State,
        current: Checkpoint,
        ring: Ring,
        ids: History,
        names: History,
        gather: Callable[[], None],
    ) -> None:
        """`gather` gives the state all other facts that have changed."""
        self.callbacks: list[Callable[[], None]] = []
        """Each is called once the next checkpoint is durable."""
        self._state, self._current, self._gather = state, current, gather
        self._ring, self._ids, self._names = ring, ids, names
        self._saving: deque[_Saving] = deque()
        self._saved = self._begun = replace(current)
        self._begun_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return not self._saving and time.monotonic() > self._begun_at + limits.CHECKPOINT_INTERVAL

    def keep_ahead_of(self, tail: int) -> None:
        if (share := self._unsaved_share(self._saved, tail)) > 0.85:
            self.collect(wait=True)
            if self._unsaved_share(self._saved, tail) > 0.85:
                self.take()
        elif share > 0.7 and self._unsaved_share(self._begun, tail) > 0.7:
            self.begin()

    def _unsaved_share(self, checkpoint: Checkpoint, tail: int) -> float:
        """How near the writer is to overwriting what recovery from a checkpoint would need."""
        return max(
            (tail - checkpoint.position) / self._ring.capacity + 1,
            (self._ids.count - checkpoint.ids) / self._ids.slack,
            (self._names.count - checkpoint.names) / self._names.slack,
        )

    def take(self) -> None:
        self.begin()
        self.collect(wait=True)

    def begin(self) -> None:
        current, ring, state = self._current, self._ring, self._state
        current.position, current.capacity, current.tail = ring.head, ring.capacity, ring.tail
        current.ids, current.names = self._ids.count, self._names.count
        self._gather()
        self._begun, self._begun_at = replace(current), time.monotonic()
        if state.changed or self.callbacks or self._begun != self._saved:
            state.remember(b"", "checkpoint", b"", asdict(current))
            self._saving.append(_Saving(state.checkpoint(self._sync), self._begun, self.callbacks))
            self.callbacks = []

    def _sync(self) -> None:
        for part in (self._ring, self._ids, self._names):
            part.sync()

    def collect(self, *, wait: bool) -> None:
        while self._saving and (wait or self._saving[0].written.done()):
            written, checkpoint, callbacks = self._saving.popleft()
            if error := written.exception():
                self.callbacks += callbacks
                raise error
            self._saved = checkpoint
            for callback in callbacks:
                callback()
