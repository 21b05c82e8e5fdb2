"""The worker that runs the rules in a pool's `leader_files` while this member leads, and stands by otherwise.

Its durable cursor trails at the first product that no member has finished, so the spool keeps all from there.
A leader reads on from that place with a second cursor, and leaves out what is finished.
"""

import math
import os
import time
from contextlib import closing, suppress
from typing import Any

from relay import limits
from relay.local import control
from relay.local.cursor import Cursor
from relay.local.worker import CURSOR_PREFIX, Worker
from relay.peer.finished import Finished, tag_of
from relay.pqact.engine import Engine
from relay.pqact.ledger import Ledger
from relay.pqact.running import run
from relay.queue.entries import Entry
from relay.queue.records import Record
from relay.ranges import Ranges
from relay.reports import log
from relay.site.actions import engine_of, setup_of
from relay.subscriptions.parsing import parse_subscription

_CALL_INTERVAL = 0.1
_THRIFT = 5  # However long syncing takes, acting gets this many times as long.


def work(worker: Worker) -> None:
    if not (connection := worker.site.connect()):
        return
    with closing(control.Client(connection)) as client:
        while not worker.stopping:
            with engine_of(worker) as engine, closing(_Term(worker, client, engine)) as term:
                if term.stand_by():
                    term.lead()


def _reap_children() -> None:
    """Decoders end in their own time after a term as leader."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


class _Term:
    """One spell of standing by, and then of leading. It is the engine's `Owner`."""

    def __init__(self, worker: Worker, client: control.Client, engine: Engine) -> None:
        self.worker, self.ledger, self.wakeup = worker, Ledger(engine.backlog), worker.wakeup
        self._client, self._engine = client, engine
        self._trail = _Trail(worker, self.ledger, engine)
        self._untold = Finished().merge(self.ledger.finished)
        self.stopping = self._is_appointed = self._is_acting = False
        self._called_at = self._settle_at = 0.0
        self._leave_at = math.inf

    def stand_by(self) -> bool:
        """Until this member is to lead. False if the worker is stopped first."""
        while not self.worker.stopping:
            self._call()
            self.ledger.withdraw_finished()
            _reap_children()
            if self._is_appointed:
                return True
            if self.worker.take_reload():
                self._engine.reload(lambda: setup_of(self.worker))
            self.ledger.save()
            if not self._trail.move_on():
                self.publish(self._engine.maintain())
                self.worker.wait(None, _CALL_INTERVAL)
        return False

    def lead(self) -> None:
        log.info("this member now runs the pool's rules")
        self._is_acting = True
        run(self._engine, _Front(self, self._trail.position), self, lambda: setup_of(self.worker))
        self._settle()
        self._is_acting = False
        self._call()
        log.info("this member no longer runs the pool's rules")

    @property
    def is_leaving(self) -> bool:
        """It then takes nothing new, and has a little while for the jobs that it has begun."""
        now = time.monotonic()
        if self.worker.stopping:
            self._leave_at = min(self._leave_at, now + limits.ACTION_STOP_WAIT)
        elif not self._is_appointed:
            self._leave_at = min(self._leave_at, now + limits.POOL_HANDOVER_WAIT)
        return self._leave_at < math.inf

    def take_reload(self) -> bool:
        return self.worker.take_reload()

    def publish(self, status: dict[str, Any]) -> None:
        self.worker.publish(status | {"leading": self._is_acting, "unfinished_since": self._trail.stuck_at})

    def keep_up(self) -> None:
        """A leader calls this between bundles."""
        now = time.monotonic()
        if now > self._settle_at or self.ledger.taken_count > limits.POOL_UNSETTLED_PRODUCTS:
            self._settle()
            self._settle_at = now + max(limits.POOL_BEAT / 2, (time.monotonic() - now) * _THRIFT)
        if self._untold or now > self._called_at + _CALL_INTERVAL:
            self._call()
        if self.is_leaving:
            self._engine.act()
            self.stopping = self._engine.is_idle or time.monotonic() > self._leave_at

    def _settle(self) -> None:
        if self.ledger.has_work:
            self._engine.sync()
            self._untold.merge(self.ledger.settle())
        self.ledger.save()
        self._trail.move_on()

    def _call(self) -> None:
        """Tell relayd what has been finished here, and hear what has been elsewhere, and who is to lead."""
        self._called_at, is_over = time.monotonic(), False
        while not is_over:
            rows = self._untold.take_page()
            try:
                orders = self._client.ask(control.Duty(rows, self._is_acting, bool(self._untold)))
            except ConnectionError:
                self.worker.stopping, self._is_appointed = True, False  # relayd is gone.
                self._untold.clear()
                return
            heard, self._is_appointed = orders.result
            news = Finished()
            news.add_rows(heard)
            self.ledger.note(news)
            is_over = not (heard or self._untold)

    def close(self) -> None:
        self.ledger.save()
        self._trail.close()


class _Unfinished(Exception):
    pass


class _Trail(Cursor):
    def __init__(self, worker: Worker, ledger: Ledger, engine: Engine) -> None:
        def sync() -> None:
            ledger.save()
            engine.backlog.sync()

        self.stuck_at: float | None = None
        """When the first unfinished product was received."""
        self._ledger = ledger
        name, everything = CURSOR_PREFIX + worker.name, parse_subscription("*")
        super().__init__(worker.site, everything, 0.0, name=name, sync=sync, first_position=worker.position)

    @property
    def position(self) -> int:
        return self._place.position

    def move_on(self) -> bool:
        """Pass what is finished. Say whether it broke off for the sake of other work."""
        deadline = time.monotonic() + _CALL_INTERVAL

        def pass_over(record: Record, entry: Entry | None) -> bool:
            if entry and entry.shown and self.subscription.terms(entry.bundle.group):
                finished = self._ledger.finished.get(tag_of(entry.network, entry.key), Ranges())
                first = entry.bundle.first
                if not finished.covers(first, entry.bundle.end) and any(
                    first + index not in finished for index in entry.shown
                ):
                    self.stuck_at = record.received
                    raise _Unfinished
            return time.monotonic() > deadline

        self.stuck_at = None
        with suppress(_Unfinished):
            return self.advance(pass_over)
        return False


class _Front(Cursor):
    def __init__(self, term: _Term, position: int) -> None:
        self._term = term
        self._deadline = 0.0
        super().__init__(term.worker.site, parse_subscription("*"), 0.0, first_position=position)

    def refill(self) -> None:
        self._term.keep_up()
        while not self._term.is_leaving:
            self._deadline = time.monotonic() + _CALL_INTERVAL
            if not self.advance(self._offer_or_pause) or self.unfinished:
                return
            self._term.keep_up()

    def _offer_or_pause(self, record: Record, entry: Entry | None) -> bool:
        return self._offer(record, entry) or time.monotonic() > self._deadline

    def _select(self, record: Record, entry: Entry, done: int) -> list[int]:
        ledger, tag = self._term.ledger, tag_of(entry.network, entry.key)
        if entry.cached or not (numbers := ledger.undone(tag, entry.settled)):
            return []
        ledger.take(tag, entry.bundle, numbers)
        return [
            index for index in super()._select(record, entry, done) if entry.bundle.first + index in numbers
        ]

    def idle(self) -> tuple[int | None, float]:
        if self._term.is_leaving:
            return None, 0 if self._term.stopping else _CALL_INTERVAL
        descriptor, timeout = super().idle()
        return descriptor, min(timeout, _CALL_INTERVAL)
