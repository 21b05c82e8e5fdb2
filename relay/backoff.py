"""How long to wait before starting again something that keeps failing."""

import time


class Backoff:
    """The pause doubles up to `longest`, and is forgotten after a run that has lasted that long."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._pause = 0.0
        self._started = time.monotonic()

    def next_pause(self) -> float:
        now = time.monotonic()
        was_steady = now > self._started + self._longest
        self._pause = self._first if was_steady else min(2 * self._pause or self._first, self._longest)
        self._started = now + self._pause
        return self._pause
