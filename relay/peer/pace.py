"""Asking for a stream only so often. Each request is answered with the newest product of each name."""

from relay.peer.clock import Alarm, Clock
from relay.queue.entries import StreamKey
from relay.ranges import Ranges


class Pace:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._turns: dict[
            StreamKey, tuple[float, int]
        ] = {}  # When the next begins, and where the last ended.

    def allow(self, key: StreamKey, needed: Ranges, every: float, alarm: Alarm) -> Ranges:
        """The numbers that may be asked for now. The alarm is set for the rest."""
        now = self._clock.now
        following, end = self._turns.get(key, (now, 0))
        if needed.end > end and now >= following:
            self._turns[key] = now + every, needed.end
            return needed
        if needed.end > end:
            alarm.set(following - now)
        return needed.within(0, end)
