"""Keeping a file as its product left it, until the commands that read it have ended.

Such jobs are held in the backlog, each with a claim on the destinations that it needs to itself. A job goes
to its lane once its claims are the oldest, so nothing else waits, and no two jobs can wait for each other.
"""

import os
import re
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from relay import limits
from relay.pqact.backlog import State
from relay.pqact.children import identity_of
from relay.pqact.jobs import Job
from relay.pqact.lanes import Workshop
from relay.pqact.rules import FILE_ACTIONS, Action

_LEFT_NOTE = "left running"


class Ties:
    def __init__(self, shop: Workshop) -> None:
        self._shop, self._claims = shop, shop.backlog.claims
        self.woken = self._claims.destinations()
        """Destinations at which a held job's turn may have come."""
        self.any = bool(self.woken)
        self._left: dict[str, tuple[int, str, float]] = shop.backlog.recall(_LEFT_NOTE) or {}

    def of(self, jobs: list[tuple[str, Job]]) -> list[set[str]]:
        """For each of one product's jobs, in the order of the rules, what it must claim. Most need none."""
        held = {each for each, _ in jobs if self.any and self._claims.first(each)}
        reads = [set(_files_read(jobs, index)) for index in range(len(jobs))]
        for (destination, job), files in zip(jobs, reads, strict=True):
            if files and job.step.options.wait:
                held |= {destination, *files}
        held.update(each for (each, _), files in zip(jobs, reads, strict=True) if files & held)
        return [
            {destination, *files & held} if destination in held else set()
            for (destination, _), files in zip(jobs, reads, strict=True)
        ]

    def hold(self, job: Job, destination: str, claimed: set[str]) -> bool:
        """False if the job is lost, which is then reported."""
        if saved := self._shop.save(job, destination, State.HELD):
            self._claims.add(job.row, claimed)
            self.woken |= claimed
            self.any = True
        return saved

    def release(self, is_busy: Callable[[str], bool]) -> Iterator[str]:
        """Park the jobs whose turn has come, and yield their rules."""
        claims, still_read = self._claims, self._still_read()
        while self.woken:
            if (destination := self.woken.pop()) in still_read or not (first := claims.first(destination)):
                continue
            row, state, rule = first
            claimed = claims.of(row)
            if state == State.HELD:
                if claims.is_first(row) and not any(map(is_busy, claimed)):
                    self._shop.backlog.park(row)
                    yield rule
            elif state not in (State.PARKED, State.QUEUED) and not claimed & still_read:
                claims.drop(row)
                self.woken |= claimed
        self.any = claims.any()

    def leave_running(self, destination: str, pid: int) -> None:
        """A command that outlives the engine keeps its files until it ends."""
        if self._claims.first(destination) and (identity := identity_of(pid)):
            self._left[destination] = pid, identity, time.time() + limits.COMMAND_TIME
            self._shop.backlog.note(_LEFT_NOTE, self._left)

    def _still_read(self) -> set[str]:
        for destination, (pid, identity, deadline) in list(self._left.items()):
            if identity_of(pid) != identity or time.time() > deadline:
                del self._left[destination]
                self.woken.add(destination)
                self._shop.backlog.note(_LEFT_NOTE, self._left)
        return set(self._left)


def _files_read(jobs: list[tuple[str, Job]], index: int) -> Iterator[str]:
    """A command reads the files that it names. EXEC gets no data, so also those just overwritten."""
    command = jobs[index][1]
    if command.step.action in (*FILE_ACTIONS, Action.DBFILE, Action.NOOP):
        return
    for place, (path, job) in enumerate(jobs):
        if job.step.action in FILE_ACTIONS and (
            (command.step.action is Action.EXEC and job.step.options.overwrite and place < index)
            or _is_named(os.path.basename(path), " ".join(command.args))
        ):
            yield path


def note_reads(jobs: list[tuple[str, Job]]) -> None:
    """Tell each command that is waited for in which files it expects to find its own product."""
    for index, (_, command) in enumerate(jobs):
        if command.step.options.wait:
            overwritten = (path for path, job in jobs[:index] if job.step.options.overwrite)
            named = (
                path for path in overwritten if _is_named(os.path.basename(path), " ".join(command.args))
            )
            command.step = replace(command.step, reads=tuple(named))


def _is_named(file: str, words: str) -> bool:
    return file in words and bool(re.search(rf"(?<![\w.]){re.escape(file)}(?![\w.])", words))
