"""Counting refusals and drops by reason, and logging them without flooding the log."""

import time
from collections import Counter
from collections.abc import Callable
from logging import getLogger
from typing import Any

from relay.errors import Reason
from relay.words import printable

log = getLogger("relay")

type Report = Callable[[Reason, str, int], None]
"""Takes the reason for a refusal or drop, a sentence, and how many things it concerns."""

_PERIOD = 60.0
_LINES_PER_PERIOD = 20


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[Reason] = Counter()
        self.latest: dict[Reason, tuple[float, str]] = {}
        self.total = 0
        self._logged: dict[Reason, set[str]] = {}
        self._folded: Counter[Reason] = Counter()
        self._period_start = time.monotonic()

    def report(self, reason: Reason, detail: str, count: int) -> None:
        detail = printable(detail)
        self.latest[reason] = time.time(), detail
        self.counts[reason] += count
        self.total += count
        self.maintain()
        logged = self._logged.setdefault(reason, set())
        if detail in logged or len(logged) >= _LINES_PER_PERIOD:
            self._folded[reason] += count
        else:
            logged.add(detail)
            log.warning("%s: %s", reason, detail, extra={"reason": reason})

    def snapshot(self) -> dict[str, dict[str, Any]]:
        return {
            reason.value: {"count": self.counts[reason], "time": moment, "detail": detail}
            for reason, (moment, detail) in self.latest.copy().items()
        }

    def maintain(self) -> None:
        if time.monotonic() > self._period_start + _PERIOD:
            self.flush()

    def flush(self) -> None:
        for reason, count in self._folded.copy().items():
            last = self.latest[reason][1]
            log.warning(
                "%s: %d more, of which the last was: %s", reason, count, last, extra={"reason": reason}
            )
        self._logged.clear()
        self._folded.clear()
        self._period_start = time.monotonic()
