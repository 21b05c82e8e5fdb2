"""Deciding when a file is complete, and publishing it then."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.local.inlet import Receipt
from relay.site.watching.agenda import Agenda
from relay.site.watching.events import Events, Sign
from relay.site.watching.failures import Failures
from relay.site.watching.ledger import Ledger
from relay.site.watching.reading import OpenFile, stamp_of
from relay.site.watching.rules import Rules, Target
from relay.site.watching.sending import Sender

_SOONEST = 0.001  # A close is announced a moment before the kernel stops counting the writer.
_GLANCE = 0.1  # A hard link is created and never closed.
_LATEST = 2.0


class Options(NamedTuple):
    rules: Rules
    network: str | None
    settle: float | None
    poll: float | None
    on_receipts: Callable[[list[tuple[str, Receipt]]], None]
    on_failure: Callable[[str, str], None]
    remark: Callable[[str], None]
    """It may be given the same sentence many times."""


class Wait(NamedTuple):
    stamp: bytes
    since: float
    is_open: bool


class Judge:
    def __init__(self, root: str, site: Path, options: Options, ledger: Ledger, events: Events) -> None:
        self.waiting: Agenda[Wait] = Agenda()
        self.failures = Failures(options.on_failure)
        self.sender = Sender(site, options.network, ledger, options.on_receipts, self.failures.retry)
        self._root = root
        self._site = site
        self._options = options
        self._ledger = ledger
        self._events = events

    def is_new(self, path: str, stamp: bytes) -> bool:
        return path not in self.waiting.notes and not self.failures.covers(path, stamp)

    def consider(self, path: str, sign: Sign = Sign.FOUND) -> None:
        if sign is Sign.GONE:
            self._forget(path)
        elif sign not in (Sign.CREATED, Sign.WRITTEN):
            self._look(path, sign)
        elif path not in self.waiting.notes:
            self.waiting.put(path, Wait(b"", time.monotonic(), is_open=True), _GLANCE)

    def _look(self, path: str, sign: Sign) -> None:
        wait = self.waiting.notes.get(path)
        self.waiting.drop(path)
        try:
            if target := self._options.rules.target(path):
                with OpenFile(self._root + path) as file:
                    self._offer(path, target, file, sign, wait)
        except FileNotFoundError, NotADirectoryError:
            self._forget(path)
        except OSError as error:
            fix = ". Let this user read it" if isinstance(error, PermissionError) else ""
            self.failures.retry(path, f"{error.strerror}{fix}")
        except RelayError as error:
            with suppress(OSError):
                self.failures.give_up(path, str(error), stamp_of(os.lstat(self._root + path)))

    def _offer(self, path: str, target: Target, file: OpenFile, sign: Sign, wait: Wait | None) -> None:
        now, is_open = time.monotonic(), self._is_open(path, file)
        if not wait or wait.stamp != file.stamp:
            wait = Wait(file.stamp, now, is_open)
        if is_open:
            return self._await_close(path, wait, now - wait.since, sign)
        if (remaining := wait.since + self._settling_time(file, sign) - now) > 0:
            return self.waiting.put(path, wait._replace(is_open=False), remaining)
        return self._publish(path, target, file)

    def _publish(self, path: str, target: Target, file: OpenFile) -> None:
        reading = file.read(self._site)
        if not file.leased:
            self._events.gather()  # The sign may be stale, with a writer back since.
        if not reading or (not file.leased and path in self._events.files):
            return self.waiting.put(path, Wait(b"", time.monotonic(), is_open=False), _GLANCE)
        failure = self.failures.notes.get(path)
        self.sender.send(path, target, file.stamp, reading, alone=failure is not None)
        if failure and self.failures.notes.get(path) is failure:
            self.failures.drop(path)
        elif failure and path in self.failures.notes:
            self.failures.postpone(path, file.size)
        return None

    def _is_open(self, path: str, file: OpenFile) -> bool:
        if not file.size and os.path.lexists(f"{self._root}{path}.part"):
            return True  # Firefox reserves the name of a download with an empty file.
        if file.leased or file.has_writer:
            return file.has_writer
        unclosed = self._events.unclosed.get(path)
        return unclosed is Sign.WRITTEN or (unclosed is Sign.CREATED and not file.size)

    def _settling_time(self, file: OpenFile, sign: Sign) -> float:
        if sign is Sign.RENAMED:
            return 0.0
        if self._options.settle is not None:
            return self._options.settle
        if file.is_foreign and sign is not Sign.CLOSED:
            self._options.remark(
                "Some files are another user's. If their close is not seen, they count as complete when they "
                "stop changing. To be sure, run this as their owner, or with CAP_LEASE."
            )
        closed = sign is Sign.CLOSED or (file.leased and self._options.poll is None)
        return 0.0 if closed and file.size else limits.WATCH_SETTLE

    def _await_close(self, path: str, wait: Wait, idle: float, sign: Sign) -> None:
        if idle > limits.WATCH_OPEN_NOTICE:
            self._options.remark(f"{path} is still open for writing. It goes out once its writer closes it.")
        pause = _SOONEST if sign is Sign.CLOSED else min(max(idle, _GLANCE), _LATEST)
        self.waiting.put(path, wait._replace(is_open=True), pause)

    def _forget(self, path: str) -> None:
        self.waiting.drop(path)
        self.failures.drop(path)
        if self._ledger.get(path):
            self._ledger.note(path, None)
