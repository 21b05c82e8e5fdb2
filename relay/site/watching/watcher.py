"""The loop that takes turns at events, scans and files that were waiting."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from relay import limits
from relay.errors import RelayError
from relay.local.directory import Site
from relay.product import chunk_hash
from relay.queue.database import setting_aside_damage
from relay.site.watching.events import Events, Sign
from relay.site.watching.judging import Judge, Options
from relay.site.watching.ledger import Ledger, open_ledger
from relay.site.watching.scanning import Scanner

_SCAN_TURN = 0.002
_SCAN_REST = 4  # Scans pause for this many times as long as they take, so a huge tree does not take a core.


class Watcher:
    def __init__(self, root: str, site: Path, options: Options, ledger: Ledger, events: Events) -> None:
        self._options = options
        self._events = events
        self.judge = Judge(root, site, options, ledger, events)
        self._scanner = Scanner(root, f"{site}/", ledger, events, self.judge.is_new, self._unreadable)
        self._sweep: Iterator[str | None] | None = None
        self._swept_at = self._sweep_seconds = 0.0

    def run(self) -> None:
        self._catch_up("")
        while True:
            self._turn()
            self._events.gather(self._idle_time())

    def run_once(self) -> None:
        """Publish what is complete, waiting for files that are settling but not for those that are open."""
        waiting, failures = self.judge.waiting, self.judge.failures
        while True:
            waiting.overflowed = False
            self._catch_up("")
            deadline = time.monotonic() + 2 * (self._options.settle or limits.WATCH_SETTLE)
            while True:
                self._revisit()
                unexplained = any(not failures.notes[path].reason for path in failures.scheduled)
                settling = any(
                    moment <= deadline and not waiting.notes[path].is_open
                    for path, moment in waiting.scheduled.items()
                )
                if not (unexplained or settling):
                    break
                self._events.gather(min(waiting.next_time, failures.next_time) - time.monotonic())
                self._take_events()
            if not waiting.overflowed or len(waiting.notes) >= limits.WATCH_FILES:
                return

    def _turn(self) -> None:
        self._take_events()
        if not self._sweep and time.monotonic() >= self._sweep_time():
            self.judge.waiting.overflowed = False
            self._sweep, self._sweep_seconds = self._scanner.scan(""), 0.0
        if self._sweep:
            self._continue_sweep(self._sweep)
        self._revisit()

    def _take_events(self) -> None:
        events = self._events
        for directory in list(events.unscanned):
            events.unscanned.pop(directory, None)
            self._catch_up(directory)
        for path in list(islice(events.files, limits.WATCH_UNACKNOWLEDGED)):
            if (sign := events.files.pop(path, None)) is Sign.DIRECTORY:
                self._catch_up(path)
            elif sign:
                self.judge.consider(path, sign)

    def _revisit(self) -> None:
        for agenda in (self.judge.waiting, self.judge.failures):
            for path in islice(agenda.due(), limits.WATCH_UNACKNOWLEDGED):
                self.judge.consider(path)
        self.judge.sender.flush()

    def _catch_up(self, directory: str) -> None:
        """Files that were there first go first, so events are only gathered meanwhile."""
        started = time.monotonic()
        for path in self._scanner.scan(directory):
            if path is None:
                self._events.gather()
            elif path not in self._events.files:
                self.judge.consider(path)
        if not directory:
            self._swept_at, self._sweep_seconds = time.monotonic(), min(time.monotonic() - started, 1.0)
        if self._scanner.met_remote:
            self._options.remark(
                "Other machines' writes to this file system give no events, so it is also scanned."
            )
        if self._events.exhausted:
            self._options.remark(
                "Some directories are only scanned, which is slower. "
                "Raise fs.inotify.max_user_watches and max_user_instances with sysctl."
            )

    def _continue_sweep(self, sweep: Iterator[str | None]) -> None:
        started = time.monotonic()
        for path in sweep:
            if path is None and time.monotonic() > started + _SCAN_TURN:
                break
            if path is not None and path not in self._events.files:
                self.judge.consider(path)
        else:
            self._sweep, self._swept_at = None, time.monotonic()
        self._sweep_seconds += time.monotonic() - started

    def _sweep_time(self) -> float:
        informed = self._events.cover_all and not (self._scanner.met_remote or self.judge.waiting.overflowed)
        interval = limits.WATCH_SWEEP if informed else self._options.poll or limits.WATCH_POLL
        return self._swept_at + max(interval, _SCAN_REST * self._sweep_seconds)

    def _idle_time(self) -> float:
        if self._sweep or self._events.files or self._events.unscanned:
            return 0.0
        soonest = min(self._sweep_time(), self.judge.waiting.next_time, self.judge.failures.next_time)
        return min(soonest - time.monotonic(), limits.WATCH_SWEEP)

    def _unreadable(self, directory: str, error: OSError) -> None:
        reason = f"{error.strerror}. Its files go out once this user can list it"
        self.judge.failures.give_up(directory or "./", reason, b"")


@contextmanager
def watching(directory: str, group: str | None, options: Options) -> Iterator[Watcher]:
    """What has been published is remembered for each directory, group and network."""
    site = Site.existing()
    root, home = Path(directory).resolve(), site.directory.resolve()
    if not root.is_dir():
        raise RelayError(f"There is no directory {directory!r}. Make it, or use `relay insert` for a file.")
    if root.is_relative_to(home) and (root == home or root.parts[len(home.parts)] == "spool"):
        raise RelayError(f"{directory!r} holds the site's own files, such as its key. Watch another one.")
    name = "watch-" + chunk_hash(os.fsencode(f"{root}\0{group or ''}\0{options.network or ''}"))[:8].hex()
    if not (lock := site.lock(name)):
        raise RelayError(f"Another `relay watch` is already publishing {root} there. Stop that one first.")
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    prefix = os.path.join(root, "")
    with (
        lock,
        setting_aside_damage(home, f"{name}.db", "every file in the directory is offered again"),
        open_ledger(home / f"{name}.db") as ledger,
        closing(Events(prefix, enabled=options.poll is None)) as events,
    ):
        watcher = Watcher(prefix, home, options, ledger, events)
        with watcher.judge.sender:
            yield watcher
