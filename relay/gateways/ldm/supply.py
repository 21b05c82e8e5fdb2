"""A feed straight from an LDM, for a reader that has no site."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from relay import limits
from relay.consumer import Supply, claim_directory
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.asking import specs_for
from relay.gateways.ldm.conf.reading import parse_host
from relay.gateways.ldm.connection import describe
from relay.gateways.ldm.line import Line, Step
from relay.gateways.ldm.marks import MARKS_FILE, Mark, load_marks, save_marks
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.gateways.ldm.upstream import Family, Source, Upstream
from relay.reports import Tally
from relay.subscriptions.subscription import Subscription

_SAVE_INTERVAL = 1.0
_IDLE_WAIT = 0.25


class LdmSupply(Supply):
    """With a `directory` it resumes where it stopped. `sync` makes durable what the caller has done.

    `address` is `ldm://HOST[:PORT]`. Unless `patient`, it raises an error where it would try again.
    """

    def __init__(
        self,
        address: str,
        subscription: Subscription,
        *,
        since: float | None = None,
        directory: Path | None = None,
        patient: bool = True,
        sync: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        host, port = parse_host(address.strip().lower().removeprefix("ldm://").removesuffix("/"))
        rules = load_table()
        source = Source(host, port, specs_for(subscription.groups, rules))
        self._key = f"{source} for {subscription.text}"
        self._sync = sync
        self._file = directory / MARKS_FILE if directory else None
        self._handed: deque[Step] = deque()
        self._is_caught_up = False
        with ExitStack() as stack:
            if directory:
                stack.enter_context(claim_directory(directory))
            self._saved = load_marks(self._file, Tally().report) if self._file else {}
            start = time.time() - limits.LDM_BACKLOG if since is None else since
            self._mark, self._saved_at = self._saved.get(self._key) or Mark(start), 0.0
            self._line = Line(subscription, Sorter(rules), directory, self._mark.signature)
            self._upstream = _Upstream(source, self._line, self._mark, patient)
            self._upstream.start()
            self._resources = stack.pop_all()

    def refill(self) -> None:
        self._note_progress()
        if time.monotonic() > self._saved_at + _SAVE_INTERVAL:
            self._save()
        is_over, error = self._line.has_paused or self._upstream.is_quiet, self._upstream.error
        arrivals = self._line.hand_out()
        self._handed.extend(step for step, _ in arrivals)
        self.unfinished.extend(product for _, product in arrivals)
        self._is_caught_up = is_over and not arrivals
        if error and not arrivals:
            raise error

    @property
    def is_caught_up(self) -> bool:
        return self._is_caught_up

    def idle(self) -> tuple[int | None, float]:
        return self._line.wakeup, 0 if self._line.clear_wakeup() else _IDLE_WAIT

    def _note_progress(self) -> None:
        last = None
        while len(self._handed) > len(self.unfinished):
            last = self._handed.popleft()
        if last:
            self._mark = self._mark.after(*last, time.time(), limits.LDM_BACKLOG)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._file and self._saved.get(self._key) != self._mark:
            self._sync()
            self._saved[self._key] = self._mark
            save_marks(self._file, self._saved)

    def close(self) -> None:
        with self._resources:
            self._upstream.stop()
            self._line.close()
            self._note_progress()
            self._save()


class _Upstream(Upstream):
    def __init__(self, source: Source, line: Line, mark: Mark, patient: bool) -> None:
        super().__init__(source, Family(lambda: line), mark, limits.LDM_BACKLOG, Tally().report)
        self.error: RelayError | None = None
        self._line = line
        self._patient = patient

    @property
    def is_quiet(self) -> bool:
        """An LDM says when it has sent all that it has, unless that is nothing."""
        connection = self.standing.connection
        if not connection or self.standing.state != "up" or self._line.has_begun:
            return False
        return time.monotonic() > connection.heard_at + limits.LDM_QUIET

    def on_failure(self, error: Exception) -> None:
        is_denied = isinstance(error, Refusal) and error.reason is Reason.NO_RIGHT
        if self._patient and (self.was_granted or not is_denied):
            super().on_failure(error)
            return
        fix = "" if isinstance(error, Refusal) else " Check the name and port."
        self.error = RelayError(f"No feed from the LDM at {self.standing.address}: {describe(error)}.{fix}")
        self.stop()
