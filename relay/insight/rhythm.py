"""Learning how long a group normally pauses, so that silence can be told from its ordinary rests.

Times here are on a clock that runs only while the daemon does.
"""

from statistics import median

from msgspec import Struct

from relay import limits


class Rhythm(Struct, array_like=True, gc=False):
    first: float
    last: float
    pauses: dict[int, float] = {}
    """The longest that ended on each day since `first`."""

    def beat(self, now: float) -> None:
        pause, self.last = now - self.last, now
        day = int((now - self.first) // limits.DAY)
        if pause > self.pauses.get(day, -1.0):
            self.pauses = {each: was for each, was in self.pauses.items() if each > day - limits.QUIET_DAYS}
            self.pauses[day] = pause

    def usual_pause(self, *, may_be_weather: bool) -> float | None:
        """None unless the group has flowed steadily for long enough to say.

        An outbreak of storms can keep warnings coming for days, so those must have come daily for two weeks.
        """
        pauses, age = sorted(self.pauses.values()), self.last - self.first
        if age < limits.QUIET_LEARNING or (may_be_weather and len(pauses) < limits.QUIET_DAYS):
            return None
        if len(pauses) > 3 and not may_be_weather and pauses[-1] < 1.1 * limits.DAY:
            pauses.pop()  # One outage is not a habit.
        longest = pauses[-1]
        if longest * limits.QUIET_FACTOR <= limits.QUIET_LEAST:
            return longest
        # A schedule repeats its rests closely. Weather does not.
        likeness = 0.85 if longest > 2 * limits.HOUR else 0.5
        is_regular = len(pauses) > 2 and longest < 1.1 * limits.DAY and median(pauses) > likeness * longest
        return longest if is_regular and age > 4 * longest else None

    def is_quiet(self, usual_pause: float, now: float) -> bool:
        patience = max(limits.QUIET_LEAST, limits.QUIET_FACTOR * usual_pause)
        return patience < now - self.last < patience + limits.QUIET_RETIREMENT
