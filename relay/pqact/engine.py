"""Acting on products. A site, a reader and a replay all drive this one class, through `running.run`."""

import fcntl
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xxhash import xxh32_hexdigest

from relay import limits
from relay.errors import Reason, RelayError
from relay.pqact.actions import ACTIONS, Store
from relay.pqact.backlog import BACKLOG_FILE, STATUS_NOTE, Backlog
from relay.pqact.decoders import Decoders
from relay.pqact.dispatch import Dispatcher
from relay.pqact.filing import Files, make_durable
from relay.pqact.jobs import Job, Step
from relay.pqact.journal import Journal
from relay.pqact.lanes import Workshop
from relay.pqact.places import Places
from relay.pqact.rulebook import Rulebook
from relay.pqact.rules import Action, Rule
from relay.pqact.scores import Scores
from relay.pqact.scouring import Scourer
from relay.pqact.setup import Setup
from relay.product import Product
from relay.reports import Tally, log
from relay.words import printable

_NOTE_INTERVAL = 5.0


class Engine:
    def __init__(
        self, setup: Setup, state: Path, *, replaying: bool = False, spared: Collection[Path] = ()
    ) -> None:
        """It keeps its own files in `state`. Expiry never enters the `spared` directories."""
        state.mkdir(parents=True, exist_ok=True)
        self._claim = (state / "actions.lock").open("ab")
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RelayError(f"Another process is running the rules from {state}. Stop it first.") from None
        self.backlog = Backlog(state)
        self._state, self._replaying, self._spared = state, replaying, (state, *spared)
        self._lock = threading.RLock()
        self._sound = True
        self._tally = Tally()
        self._journal = Journal(state)
        self._scores = Scores(self.backlog.recall(STATUS_NOTE))
        draft = f".relay-draft-{xxh32_hexdigest(bytes(state.absolute()))}"
        self._files = Files(Places(self._tally.report), self._journal, draft)
        self._decoders = Decoders()
        self._environment: dict[str, str] = {}
        self._dispatcher = Dispatcher(
            Workshop(
                self._environment, self._files, self.backlog, self._decoders, self._scores, self._tally.report
            )
        )
        self._plan: defaultdict[str, list[Job]] = defaultdict(list)
        self._ids: list[str] = []
        self._planned_bytes = self._unsaved_bytes = 0
        self._reading: float | None = None
        self._noted_at = 0.0
        self._scourer = Scourer((), ())
        self._adopt(Rulebook(setup, self.backlog))

    def _adopt(self, book: Rulebook) -> None:
        self._book = book
        if (environment := {**os.environ, **book.setup.environment}) != self._environment:
            self._decoders.dismiss_idle(time.monotonic())
            self._environment.clear()
            self._environment.update(environment)
        self._routes = {
            rule: (step, _fixed_destination(rule, step), self._scores[step.rule])
            for rule, step in self._book.steps.items()
        }
        self._scourer.stop()
        self._scourer = Scourer(() if self._replaying else book.expiries, self._spared)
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
            try:
                self._adopt(Rulebook(load(), self.backlog))
            except RelayError as error:
                self._book.problems = [printable(f"{error} The earlier rules stay in force.")]
                log.error("%s", self._book.problems[0])
            self._decoders.dismiss_idle(time.monotonic(), Action.PYTHON)

    def take(self, products: Iterable[Product]) -> None:
        """Decide what to do with products. That is done once there is a batch of them, or at `act`."""
        with self._working():
            plan, routes, scores, filed = self._plan, self._routes, self._scores, self._journal.filed
            matchers = [each.firings for each in self._book.rulesets]
            now, size, replaying = time.time(), 0, self._replaying
            for product in products:
                if product.on_demand:
                    continue
                self._ids.append(product.id)
                self._reading, size, matched = product.received, size + product.size, False
                for firings in matchers:
                    for firing in firings(product):
                        step, fixed, score = routes[firing.rule]
                        score.count += 1
                        score.last_match, score.last_name, matched = now, product.name, True
                        if not (filed and product.id in filed and isinstance(ACTIONS[step.action], Store)):
                            destination = fixed or ACTIONS[step.action].destination(step, firing.args)
                            plan[destination].append(Job(step, firing.args, product, replaying))
                if not matched:
                    scores.unmatched += 1
                    scores.last_unmatched.append((product.group, product.name))
            self._planned_bytes += size
            # With few destinations there is little to gain by gathering, and a decoder should not starve.
            enough = min(len(plan) * limits.BUNDLE_BYTES, limits.ACTION_BATCH_BYTES)
            if self._planned_bytes >= enough or len(self._ids) >= limits.ACTION_BATCH_PRODUCTS:
                self.act()
                self._dispatcher.let_decoders_catch_up()

    def act(self) -> None:
        """Do all that can be done without waiting. Files are written before commands start."""
        with self._working():
            self._dispatch()
            if not self._dispatcher.is_idle or self._decoders:
                self._dispatcher.advance(time.monotonic())
                self._journal.settle()
            if self._unsaved_bytes >= limits.ACTION_MEMORY:
                self._save()
            self.backlog.commit()

    def _dispatch(self) -> None:
        if not self._ids:
            return
        for destination, jobs in self._plan.items():
            self._dispatcher.dispatch(destination, jobs)
        self.backlog.commit()
        self._journal.finish(self._ids)
        self._scores.products += len(self._ids)
        self._unsaved_bytes += self._planned_bytes + limits.KIB * len(self._ids)
        self._plan.clear()
        self._ids, self._planned_bytes = [], 0

    def _save(self) -> None:
        self._dispatcher.save()
        self._unsaved_bytes = 0

    def caught_up(self) -> None:
        with self._working():
            self._reading = None
            self._journal.caught_up()

    def sync(self) -> None:
        """Make durable all that has been taken, done or not. Another thread may call this."""
        with self._working():
            self._dispatch()
            self._dispatcher.let_decoders_catch_up()
            self._save()
            self.backlog.commit()
            self._journal.rotate()
            unsynced = self._files.take_unsynced()
        make_durable(unsynced)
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
            for lane in self._dispatcher.lanes.values():
                lane.stop(now)
            self._decoders.dismiss_idle(now)
            self._decoders.reap(now)
            self._save()
            self.backlog.note(STATUS_NOTE, self.status())
            self.backlog.commit()
            return bool(self._decoders)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Close the supply first."""
        self._scourer.stop()
        self._tally.flush()
        self._journal.close(cursor_saved=error is None)
        self.backlog.close()
        self._claim.close()


def _fixed_destination(rule: Rule, step: Step) -> str | None:
    args = rule.template.constant
    return ACTIONS[step.action].destination(step, args) if args else None
