"""Sharing a bounded number of lanes between the rules. Jobs that get none are parked in the backlog."""

import time
from collections import Counter
from collections.abc import Iterator

from relay import limits
from relay.polling import wait_for
from relay.pqact.actions import ACTIONS, Store
from relay.pqact.backlog import State
from relay.pqact.jobs import Job
from relay.pqact.lanes import FAILURES, Lane, Workshop
from relay.pqact.ties import Ties

_GLANCE = 0.001


class Dispatcher:
    def __init__(self, shop: Workshop) -> None:
        self.lanes: dict[str, Lane] = {}
        self._shop = shop
        self._lanes_of: Counter[str] = Counter()
        shop.backlog.drop_damaged(shop.report)
        self._parked = shop.backlog.resume()
        self.ties = Ties(shop)

    @property
    def is_idle(self) -> bool:
        return not (self.lanes or self._parked or self.ties.any)

    def dispatch(self, destination: str, jobs: list[Job]) -> None:
        """Write to a store at once if nothing is ahead. Everything else waits for `advance`."""
        action, rule = ACTIONS[jobs[0].step.action], jobs[0].step.rule
        lane = self.lanes.get(destination)
        parked = not lane and bool(self._parked) and self._shop.backlog.is_parked(destination)
        if is_store := isinstance(action, Store):
            try:
                if not (lane or parked):
                    action.write(jobs, self._shop.files)
                    score = self._shop.scores[rule]
                    score.problem, score.given_up = None, 0
                    return None
            except FAILURES:
                pass  # Its lane tries again, one job at a time, and says what is wrong.
        if not (lane or parked or rule in self._parked) and self._has_room(rule):
            lane = self._open(destination, rule, stored=False)
        if not lane:
            return self._park(destination, jobs)
        lane.add(jobs)
        # The journal is about to call these products filed.
        return lane.save() if is_store else None

    def _park(self, destination: str, jobs: list[Job]) -> None:
        for job in jobs:
            if self._shop.save(job, destination, State.PARKED):
                self._parked.add(job.step.rule)

    def _has_room(self, rule: str) -> bool:
        held = self._lanes_of[rule]
        return not held or (
            held < limits.BUSY_DESTINATIONS_PER_RULE and len(self.lanes) < limits.BUSY_DESTINATIONS
        )

    def _open(self, destination: str, rule: str, *, stored: bool) -> Lane:
        self._lanes_of[rule] += 1
        lane = self.lanes[destination] = Lane(destination, rule, self._shop, stored=stored)
        return lane

    def advance(self, now: float) -> None:
        self._shop.decoders.reap(now)
        for lane in list(self.lanes.values()):
            lane.advance(now)
            if lane.is_empty:
                del self.lanes[lane.destination]
                self._lanes_of[lane.rule] -= 1
                if self.ties.any:
                    self.ties.woken.add(lane.destination)

    def open_lanes(self) -> None:
        """For the jobs on disk whose turn has come. They begin at the next `advance`."""
        if self.ties.any:
            self._parked.update(self.ties.release(self._is_busy))
        for rule in list(self._parked):
            while rule in self._parked and self._has_room(rule):
                if (destination := self._shop.backlog.unpark(rule)) is None:
                    self._parked.remove(rule)
                else:
                    self._open(destination, rule, stored=True)

    def _is_busy(self, destination: str) -> bool:
        return destination in self.lanes or self._shop.backlog.is_parked(destination)

    def let_decoders_catch_up(self, size: int, *, wholly: bool = False) -> None:
        """Until their jobs are in their pipes or, with `wholly`, have been read.

        It waits no longer than copying `size` bytes to the backlog would take. See also `Feeder.credit`.
        """
        deadline = time.monotonic() + size / limits.BACKLOG_RATE
        feeders = {lane: each for lane in self.lanes.values() if (each := lane.worth_awaiting(wholly))}
        while feeders and (started := time.monotonic()) < deadline:
            wait_for([event for lane in feeders for event in lane.events()], _GLANCE)
            for lane in feeders:
                lane.advance(time.monotonic())
            for feeder in feeders.values():
                feeder.credit -= time.monotonic() - started
            feeders = {lane: each for lane, each in feeders.items() if lane.worth_awaiting(wholly) is each}

    def retry_failures(self) -> None:
        """Those that someone has asked for join the end of their lines."""
        backlog = self._shop.backlog
        for failed in backlog.asked_again():
            job = Job(failed.step, failed.args, failed.product, replayed=True)
            destination = ACTIONS[job.step.action].destination(job.step, job.args)
            if self.ties.any and backlog.claims.first(destination):
                self.ties.hold(job, destination, {destination})
            elif lane := self.lanes.get(destination):
                lane.add([job])
                lane.save()
            else:
                self._park(destination, [job])
            backlog.forget(failed.row)

    def stop(self, now: float) -> None:
        for lane in self.lanes.values():
            if pid := lane.stop(now):
                self.ties.leave_running(lane.destination, pid)

    def save(self, *, only_if_slow: bool = False) -> None:
        now = time.monotonic()
        for lane in self.lanes.values():
            lane.collect(now)
            lane.save_if_slow() if only_if_slow else lane.save()

    def unsaved(self) -> Iterator[Job]:
        return (job for lane in self.lanes.values() for job in lane.in_memory() if not job.row)
