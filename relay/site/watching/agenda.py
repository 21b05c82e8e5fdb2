"""Files to come back to."""

import heapq
import time
from collections.abc import Iterator
from math import inf

from relay import limits


class Agenda[T]:
    """A note and a time for each file. When it is full it drops the newest, which a scan finds again."""

    def __init__(self) -> None:
        self.notes: dict[str, T] = {}
        self.overflowed = False
        self.scheduled: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    @property
    def next_time(self) -> float:
        while self._heap and self.scheduled.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else inf

    def put(self, path: str, note: T, delay: float) -> None:
        if len(self.notes) >= limits.WATCH_FILES and path not in self.notes:
            self.overflowed = True
            return
        self.notes[path] = note
        self.scheduled[path] = time.monotonic() + delay
        heapq.heappush(self._heap, (self.scheduled[path], path))
        if len(self._heap) > 2 * limits.WATCH_FILES:
            self._heap = sorted((moment, path) for path, moment in self.scheduled.items())

    def drop(self, path: str) -> None:
        self.notes.pop(path, None)
        self.scheduled.pop(path, None)

    def due(self) -> Iterator[str]:
        """Their notes stay until they are dropped or replaced."""
        now = time.monotonic()
        while self.next_time <= now:
            path = heapq.heappop(self._heap)[1]
            del self.scheduled[path]
            yield path
