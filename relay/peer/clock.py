"""Time, as the peer logic is told it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count

from relay import limits


@dataclass
class Steps:
    """The times that the wall clock has been set, without which its readings say nothing of ages."""

    set_back: float = 0.0
    """By how much in all."""
    recent: list[tuple[float, float]] = field(default_factory=list)
    """What it read after each step, and the size of the step."""

    def note(self, wall: float, step: float) -> None:
        self.set_back += max(0.0, -step)
        self.recent = [*self.recent, (wall, step)][-limits.CLOCK_STEPS :]

    def lowest_reading(self, wall: float, seconds: float) -> float:
        """The lowest that it has read in the last so many seconds, given what it reads now."""
        lowest = wall
        for after, step in reversed(self.recent):
            if (elapsed := max(0.0, wall - after)) >= seconds:
                break
            lowest, wall, seconds = min(lowest, after), after - step, seconds - elapsed
        return min(lowest, wall - seconds)


class Clock:
    """`now` never steps, and times all waits. `wall` is Unix time, for passes and products."""

    def __init__(self, now: float, wall: float, steps: Steps | None = None) -> None:
        self.now = now
        self.wall = wall
        self.steps = steps or Steps()
        self.on_earlier_deadline: Callable[[], None] = lambda: None
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    @property
    def rising(self) -> float:
        """Unix time, had the clock never been set back. An age that is measured by it is never too low."""
        return self.wall + self.steps.set_back

    def ago(self, seconds: float) -> float:
        """All that happened in the last so many seconds was stamped with this Unix time, or a later one."""
        return self.steps.lowest_reading(self.wall, seconds)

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
