"""Acting on products. A site, a reader and a replay all drive this one class, through `running.run`."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xxhash import xxh32_hexdigest

from relay import limits
from relay.codec.bundle import Columns
from relay.errors import Reason, RelayError
from relay.files import lock_file, sync_many
from relay.pqact.backlog import BACKLOG_FILE, STATUS_NOTE, Backlog
from relay.pqact.decoders import Decoders
from relay.pqact.dispatch import Dispatcher
from relay.pqact.filing import Files
from relay.pqact.journal import Journal
from relay.pqact.lanes import Workshop
from relay.pqact.places import Places
from relay.pqact.planning import Planner
from relay.pqact.protection import OWN, Protection, Ward, wards_for
from relay.pqact.rulebook import Rulebook
from relay.pqact.rules import Action
from relay.pqact.scores import Scores
from relay.pqact.scouring import Scourer
from relay.pqact.setup import Setup
from relay.product import Product
from relay.reports import Tally, log
from relay.words import printable

_NOTE_INTERVAL = 5.0


class Engine:
    def __init__(
        self,
        setup: Setup,
        state: Path,
        *,
        replaying: bool = False,
        own: Callable[[], Iterable[Ward]] = tuple,
        tally: Tally | None = None,
    ) -> None:
        """It keeps its files in `state`. Neither names nor expiry can reach those, or its owner's `own`."""
        state.mkdir(0o700, parents=True, exist_ok=True)
        if not (claim := lock_file(state / "actions.lock")):
            raise RelayError(f"Another process is running the rules from {state}. Stop it first.")
        self._claim = claim
        self.backlog = Backlog(state)
        self._state, self._replaying, self._own = state, replaying, own
        self._lock = threading.RLock()
        self._sound = True
        self._tally = tally or Tally()
        self._journal = Journal(state)
        self._scores = Scores(self.backlog.recall(STATUS_NOTE))
        draft = f".relay-draft-{xxh32_hexdigest(bytes(state.absolute()))}"
        self._files = Files(Places(self._tally.report), self._journal, draft)
        self._decoders = Decoders()
        self._environment: dict[str, str] = {}
        for row in self._journal.settled:
            self.backlog.forget(row)
        shop = Workshop(
            self._environment, self._files, self.backlog, self._decoders, self._scores, self._tally.report
        )
        self._dispatcher = Dispatcher(shop)
        self._planner = Planner(shop, self._dispatcher.ties, self._journal.filed, replaying=replaying)
        self._ids: list[str] = []
        self._planned_bytes = self._unsaved_bytes = 0
        self._reading: float | None = None
        self._noted_at = 0.0
        self._scourer = Scourer((), Protection())
        self._adopt(Rulebook(setup, self.backlog))

    def _adopt(self, book: Rulebook) -> None:
        self._book = book
        if (environment := {**os.environ, **book.setup.environment}) != self._environment:
            self._decoders.dismiss_idle(time.monotonic())
            self._environment.clear()
            self._environment.update(environment)
        self._planner.adopt(book)
        self.protection = Protection([*book.wards, *wards_for(self._state, OWN), *self._own()])
        self._files.places.protect(self.protection)
        self._scourer.stop()
        self._scourer = Scourer(() if self._replaying else book.expiries, self.protection)
        self.backlog.commit()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """After an error some jobs may be nowhere, so `sync` must never again let the cursor move."""
        with self._lock:
            if not self._sound:
                raise RelayError("The rules stopped at an earlier error. Start again, and they resume.")
            try:
                yield
            except BaseException as error:
                self._sound = False
                if isinstance(error, sqlite3.Error):
                    raise RelayError(
                        f"Cannot write {self._state / BACKLOG_FILE}: {error}. Make room."
                    ) from None
                raise

    def reload(self, load: Callable[[], Setup]) -> None:
        """Jobs that are waiting finish as their old rules said. Python functions are imported afresh."""
        with self._working():
            self._dispatch()
            try:
                self._adopt(Rulebook(load(), self.backlog))
            except RelayError as error:
                self._book.problems = [printable(f"{error} The earlier rules stay in force.")]
                log.error("%s", self._book.problems[0])
            self._decoders.dismiss_idle(time.monotonic(), Action.PYTHON)

    def sift(self, columns: Columns, indexes: list[int]) -> list[int]:
        """Those of a bundle's products that `take` has to be given."""
        with self._lock:
            if 0 < len(chosen := self._planner.sift(columns, indexes)) < len(columns.sizes):
                self._planned_bytes += sum(columns.sizes) - sum([columns.sizes[index] for index in chosen])
            return chosen

    def take(self, products: Iterable[Product]) -> None:
        """Decide what to do with products. That is done once there is a batch of them, or at `act`."""
        with self._working():
            if not (held := [product for product in products if not product.on_demand]):
                return
            self._reading = held[-1].received
            if not (taken := self._planner.take(held)):
                return
            self._ids += [product.id for product in taken]
            self._planned_bytes += sum([product.size for product in held])  # One job keeps its whole bundle.
            # With few destinations there is little to gain by gathering, and a decoder should not starve.
            enough = min(len(self._planner.plan) * limits.CHUNK_BYTES, limits.ACTION_BATCH_BYTES)
            if self._planned_bytes >= enough or len(self._ids) >= limits.ACTION_BATCH_PRODUCTS:
                size = self._planned_bytes
                self.act()
                self._dispatcher.let_decoders_catch_up(size)

    def act(self) -> None:
        """Do all that can be done without waiting. Files are written before commands start."""
        with self._working():
            self._dispatch()
            self._files.disposal.flush()
            if not self._dispatcher.is_idle or self._decoders:
                self._dispatcher.advance(time.monotonic())
                self._journal.settle(self.backlog.removed)
                self._dispatcher.open_lanes()
            if self._unsaved_bytes >= limits.ACTION_MEMORY // 2:
                self._save(only_if_slow=True)
            self.backlog.commit()

    def _dispatch(self) -> None:
        if not self._ids:
            return
        for destination, jobs in self._planner.plan.items():
            self._dispatcher.dispatch(destination, jobs)
        self.backlog.commit()
        self._journal.finish(self._ids)
        self._unsaved_bytes += self._planned_bytes + limits.KIB * len(self._ids)
        self._planner.plan.clear()
        self._ids, self._planned_bytes = [], 0

    def _save(self, *, only_if_slow: bool = False) -> None:
        self._dispatcher.let_decoders_catch_up(self._unsaved_bytes, wholly=True)
        self._dispatcher.save(only_if_slow=only_if_slow)
        self._unsaved_bytes = 0

    def caught_up(self) -> None:
        with self._working():
            self._reading = None
            self._journal.caught_up()

    def sync(self) -> None:
        """Make durable all that has been taken, done or not. Another thread may call this."""
        with self._working():
            self._dispatch()
            self._save()
            self.backlog.commit()
            self._journal.rotate()
            unsynced = self._files.take_unsynced()
        sync_many(unsynced)
        self.backlog.sync()

    def maintain(self) -> dict[str, Any]:
        """Call this a few times a second. It returns the status."""
        with self._working():
            now = time.monotonic()
            self._dispatcher.retry_failures()
            self._decoders.maintain(now)
            self._tally.maintain()
            status = self.status()
            if now > self._noted_at + _NOTE_INTERVAL:
                self._noted_at = now
                self._files.places.forget()
                self.backlog.note(STATUS_NOTE, status)
                if status["failed"] and (count := self.backlog.trim_failures()):
                    self._tally.report(Reason.FULL, "the oldest failures were forgotten, to make room", count)
            self.backlog.commit()
            return status

    def status(self) -> dict[str, Any]:
        with self._lock:
            now, unsaved = time.time(), self._dispatcher.unsaved()
            behind = max(0.0, now - (self._reading or now))
            snapshot = self._scores.snapshot(self._book.steps.values(), self.backlog, unsaved, behind, now)
            return snapshot | {"errors": self._book.problems}

    @property
    def is_idle(self) -> bool:
        return self._dispatcher.is_idle

    def waits(self, longest: float) -> tuple[list[tuple[int, int]], float]:
        """The descriptors and poll events that call for `act`, and how long to wait for them."""
        with self._lock:
            now, lanes = time.monotonic(), self._dispatcher.lanes.values()
            timeout = min([longest, *(lane.patience(now) for lane in lanes)])
            return [event for lane in lanes for event in lane.events()], timeout

    def wind_down(self) -> bool:
        """Start no more commands. Returns whether any is still being fed or waited for."""
        with self._lock:
            return sum(lane.begin_nothing_more() for lane in self._dispatcher.lanes.values()) > 0

    def stop(self) -> bool:
        """End every child's input, and keep what is not done. Returns whether any child is still running."""
        with self._working():
            now = time.monotonic()
            self._dispatcher.stop(now)
            self._decoders.dismiss_idle(now)
            self._decoders.reap(now)
            self._save()
            self.backlog.note(STATUS_NOTE, self.status())
            self.backlog.commit()
            return bool(self._decoders)

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Close the supply first."""
        self._scourer.stop()
        self._files.disposal.close()
        self._tally.flush()
        self._journal.close(cursor_saved=error is None)
        self.backlog.close()
        self._claim.close()
