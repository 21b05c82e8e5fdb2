"""How long to wait before starting again something that keeps failing."""

import time


class Backoff:
    """The pause doubles up to `longest`, and is forgotten after a run that has lasted that long."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.reset()

    def reset(self) -> None:
        """For a caller that has seen it work."""
        self._pause, self._started = 0.0, time.monotonic()

    def next_pause(self, longest: float | None = None) -> float:
        """`longest` is another ceiling, for this kind of failure."""
        now = time.monotonic()
        if now > self._started + self._longest:
            self.reset()
        self._pause = min(2 * self._pause or self._first, longest or self._longest)
        self._started = now + self._pause
        return self._pause
