"""Files that could not be published: each is reported once, and tried again if that may help."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from relay import limits
from relay.site.watching.agenda import Agenda


class Failure(NamedTuple):
    reason: str | None
    pause: float
    stamp: bytes | None = None
    """The version of the file that can never be published, if that is the trouble."""


class Failures(Agenda[Failure]):
    def __init__(self, report: Callable[[str, str], None]) -> None:
        super().__init__()
        self._report = report

    def retry(self, path: str, reason: str | None) -> None:
        """With no reason it is tried again at once, by itself, to learn one."""
        earlier = self.notes.get(path, Failure(None, 0.0))
        pause = min(max(2 * earlier.pause, 1.0), limits.WATCH_RETRY) if reason else 0.0
        self._record(path, Failure(reason, pause))

    def postpone(self, path: str, size: int) -> None:
        """Each try reads the whole file, which must not crowd out the others."""
        failure = self.notes[path]
        self.put(path, failure, max(failure.pause, size / limits.WATCH_RETRY_RATE))

    def give_up(self, path: str, reason: str, stamp: bytes) -> None:
        self._record(path, Failure(reason, inf, stamp))

    def covers(self, path: str, stamp: bytes) -> bool:
        """Whether a scan that finds this version of the file should pass it by."""
        return path in self.notes and self.notes[path].stamp in (None, stamp)

    def _record(self, path: str, failure: Failure) -> None:
        earlier = self.notes.get(path)
        if not earlier and len(self.notes) >= limits.WATCH_FILES:
            self.drop(next(iter(self.notes)))
        if failure.reason and not (earlier and earlier.reason == failure.reason):
            self._report(path, failure.reason)
        self.put(path, failure, failure.pause)
