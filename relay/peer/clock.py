"""Time, as the peer logic is told it."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count


class Clock:
    """`now` never steps, and times all waits. `wall` is Unix time, for passes and products."""

    def __init__(self, now: float, wall: float) -> None:
        self.now = now
        self.wall = wall
        self.on_earlier_deadline: Callable[[], None] = lambda: None
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    @property
    def deadline(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def at(self, moment: float, callback: Callable[[], None]) -> None:
        earlier = moment < self.deadline
        heappush(self._timers, (moment, next(self._order), callback))
        if earlier:
            self.on_earlier_deadline()

    def fire(self) -> None:
        """Run the timers that are due."""
        while self._timers and self._timers[0][0] <= self.now:
            heappop(self._timers)[2]()


class Alarm:
    """A timer that can be set any number of times, and rings at the earliest."""

    def __init__(self, clock: Clock, callback: Callable[[], None]) -> None:
        self._clock = clock
        self._callback = callback
        self._moment = math.inf

    @property
    def is_set(self) -> bool:
        return self._moment < math.inf

    def set(self, delay: float) -> None:
        moment = self._clock.now + delay + 1e-6  # A deadline must have passed, whatever the rounding.
        if moment < self._moment:
            self._moment = moment
            self._clock.at(moment, self._ring)

    def clear(self) -> None:
        self._moment = math.inf

    def _ring(self) -> None:
        if self._moment <= self._clock.now:
            self._moment = math.inf
            self._callback()
