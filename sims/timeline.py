"""Simulated time."""

import math
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

Event = Callable[[], object]


class Timeline:
    """Events of one moment run in the order in which they were set, so a run repeats exactly."""

    def __init__(self) -> None:
        self.now = 0.0
        self._later: list[tuple[float, int, Event]] = []
        self._due: deque[Event] = deque()
        self._order = count()

    def at(self, moment: float, event: Event) -> None:
        if moment <= self.now:
            self._due.append(event)
        elif moment < math.inf:
            heappush(self._later, (moment, next(self._order), event))

    def after(self, delay: float, event: Event) -> None:
        self.at(self.now + delay, event)

    def run_until(self, end: float) -> None:
        due, later = self._due, self._later
        while True:
            while due:
                due.popleft()()
            if not later or later[0][0] > end:
                break
            self.now, _, event = heappop(later)
            event()
        self.now = max(self.now, end)
