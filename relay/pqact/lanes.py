"""One destination's line of jobs. Whatever goes wrong in it holds up no other."""

import sqlite3
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from relay import limits
from relay.errors import Reason, RelayError
from relay.pqact.actions import ACTIONS, Command, Store
from relay.pqact.backlog import Backlog, State
from relay.pqact.decoders import Decoders
from relay.pqact.feeding import Feeder
from relay.pqact.filing import Files, created_of
from relay.pqact.jobs import Failure, Forbidden, Hopeless, Job
from relay.pqact.rules import FILE_ACTIONS, Action
from relay.pqact.scores import Scores
from relay.reports import Report
from relay.words import printable

FAILURES = (Failure, RelayError, OSError, OverflowError, sqlite3.Error)
_WAIT_FOR_ROOM = 0.05


@dataclass(frozen=True)
class Workshop:
    """What all lanes share."""

    environment: dict[str, str]
    files: Files
    backlog: Backlog
    decoders: Decoders
    scores: Scores
    report: Report

    def save(self, job: Job, destination: str, state: State) -> bool:
        """False if the job is lost, which is then reported."""
        if job.row:
            return True
        try:
            if self.backlog.has_room(job.step.rule):
                self.backlog.add(job, destination, state)
                return True
        except RelayError:
            self.lose(job, Reason.GAP, "they have left the queue")
        else:
            self.lose(job, Reason.SPOOL_FULL, "the rule's backlog is full")
        return False

    def lose(self, job: Job, reason: Reason, cause: str) -> None:
        self.scores[job.step.rule].lost += 1
        self.report(reason, f"{job.step} misses products, as {cause}. See `relay pqact replay --help`", 1)


class Lane:
    def __init__(self, destination: str, rule: str, shop: Workshop, *, stored: bool) -> None:
        self.destination = destination
        self.rule = rule
        self._shop = shop
        # Jobs go in this order: those that the feeder has taken, the next, those only on disk, the newest.
        self._feeder: Feeder | None = None
        self._next: deque[Job] = deque()
        self._stored_after: int | None = 0 if stored else None
        self._newest: deque[Job] = deque()
        self._failures = 0
        self._paused_until = 0.0
        self._marked: Job | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._feeder or self._next or self._newest) and self._stored_after is None

    def add(self, jobs: Iterable[Job]) -> None:
        self._newest.extend(jobs)

    def in_memory(self) -> Iterable[Job]:
        return chain(self._feeder.taken if self._feeder else (), self._next, self._newest)

    def advance(self, now: float) -> None:
        if now < self._paused_until:
            return
        try:
            if self._feeder:
                self._attend(self._feeder, now)
            if first := self._first():
                action = ACTIONS[first.step.action]
                if isinstance(action, Store):
                    self._store(action)
                else:
                    self._feed(action, first, now)
            if self._feeder and not self._feeder.taken:
                self._shop.decoders.keep(self.destination, self._feeder, now)
                self._feeder = None
        except FAILURES as error:
            if isinstance(error, sqlite3.Error) and not self.destination.startswith(f"{Action.DBFILE}\0"):
                raise  # It is the backlog that has failed.
            self._failed(error, now)

    def _first(self) -> Job | None:
        if not self._next and self._stored_after is not None:
            self._next.extend(self._shop.backlog.page(self.destination, self._stored_after))
            self._stored_after = self._next[-1].row if len(self._next) == limits.ACTION_PAGE else None
        if self._stored_after is None:
            self._next.extend(self._newest)
            self._newest.clear()
        jobs = self._next or (self._feeder and self._feeder.taken)
        return jobs[0] if jobs else None

    def _store(self, action: Store) -> None:
        for _ in range(min(len(self._next), limits.ACTION_PAGE)):
            action.write([self._next[0]], self._shop.files)
            self._done([self._next.popleft()])

    def _feed(self, action: Command, first: Job, now: float) -> None:
        self._feeder = self._feeder or self._shop.decoders.take(self.destination, now)
        if not self._feeder and self._shop.decoders.has_room(first.step.rule):
            _check_files(first)
            self._feeder = Feeder(action, first, self._shop.environment, now)
        if self._feeder:
            self._feeder.feed(self._next, now)
        else:
            self._paused_until = now + _WAIT_FOR_ROOM

    def _attend(self, feeder: Feeder, now: float) -> None:
        ended = feeder.child.status is not None
        self._done(feeder.collect(now))
        feeder.check(now, ended=ended)
        if ended or (feeder.is_spent and not feeder.taken):
            self._part_with(feeder, now)

    def _part_with(self, feeder: Feeder, now: float) -> None:
        self._next.extendleft(reversed(feeder.taken))
        self._shop.decoders.dismiss(feeder, now)
        self._feeder = None

    def _done(self, jobs: list[Job]) -> None:
        if jobs:
            self._failures = 0
            self._shop.backlog.remove(jobs)
            score = self._shop.scores[jobs[-1].step.rule]
            score.problem, score.given_up = None, 0

    def _failed(self, error: Exception, now: float) -> None:
        if self._feeder:
            self._feeder.child.kill()
            self._part_with(self._feeder, now)
        job, shop = self._next[0], self._shop
        score = shop.scores[job.step.rule]
        score.problem = problem = printable(_explained(error, job))
        hopeless = isinstance(error, Hopeless)
        reason = Reason.NO_RIGHT if isinstance(error, Forbidden) else Reason.ACTION
        shop.report(reason, f"{job.step}: {problem}", 1)
        # A rule that is plainly broken would fall ever further behind if each product got every try.
        pauses = limits.RETRY_PAUSES[: 1 if score.given_up else None]
        if self._failures < len(pauses) and not hopeless:
            self._paused_until = now + pauses[self._failures] * (not score.given_up)
            self._failures += 1
            return
        self._failures = 0
        score.given_up += not hopeless
        if shop.save(self._next.popleft(), self.destination, State.QUEUED):
            shop.backlog.fail(job, problem)

    def collect(self, now: float) -> None:
        if self._feeder:
            self._done(self._feeder.collect(now))

    def save_if_slow(self) -> None:
        """It is slow if it still has a job that it had when it was last asked."""
        jobs = [job for job in self.in_memory() if not job.row]
        if any(job is self._marked for job in jobs):
            self.save()
        self._marked = jobs[-1] if jobs else None

    def save(self) -> None:
        """Put every job in the backlog, and keep no more than a page of them in memory."""
        shop, destination = self._shop, self.destination
        for job in self._feeder.taken if self._feeder else ():
            shop.save(job, destination, State.QUEUED)
        if self._stored_after is None:
            self._next.extend(self._newest)
        else:
            for job in self._newest:
                shop.save(job, destination, State.QUEUED)
        saved = [job for job in self._next if shop.save(job, destination, State.QUEUED)]
        kept = limits.ACTION_PAGE
        self._next, self._newest = deque(saved[:kept]), deque()
        if saved[kept:]:
            self._stored_after = saved[kept].row - 1

    def worth_awaiting(self, wholly: bool) -> Feeder | None:
        """Its feeder, if that has credit, and the lane has jobs that are not in the backlog."""
        feeder = self._feeder
        if not (feeder and feeder.credit > 0 and (jobs := self._newest or self._next or feeder.taken)):
            return None
        is_busy = feeder.is_writing or (wholly and feeder.child.is_open)
        return feeder if is_busy and not jobs[-1].row else None

    def events(self) -> Iterable[tuple[int, int]]:
        return self._feeder.events() if self._feeder else ()

    def patience(self, now: float) -> float:
        return self._feeder.patience(now) if self._feeder else max(0.0, self._paused_until - now)

    def begin_nothing_more(self) -> bool:
        """Whether it is still busy with what it has begun."""
        self._paused_until = self._paused_until if self._feeder else float("inf")
        return bool(self._feeder)

    def stop(self, now: float) -> int | None:
        """Returns the id of the process that it leaves running, if any."""
        if not (feeder := self._feeder):
            return None
        self._done(feeder.let_go(now))
        self._part_with(feeder, now)
        return feeder.child.pid if feeder.child.status is None else None


def _check_files(job: Job) -> None:
    """A file never goes back to an older product, and a command must not take another for its own."""
    for path in () if job.in_turn else job.step.reads:
        if created_of(path) not in (None, job.product.created):
            raise Hopeless(
                f"{job.args[0]} was not run, because {path} holds a newer product. "
                "To act on late products too, give each its own file, or use PIPE -close."
            )


def _explained(error: Exception, job: Job) -> str:
    if isinstance(error, Failure | RelayError):
        return str(error)
    cause = error.strerror if isinstance(error, OSError) else error
    path = job.args[-1] if job.step.action in FILE_ACTIONS else job.args[0]
    return f"Cannot write to {path}: {cause}. Check the path, its rights and the free space."
