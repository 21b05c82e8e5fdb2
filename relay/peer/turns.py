"""Sharing out the time that is spent on peers' searches of the store, so that relaying goes on meanwhile."""

from collections import deque
from collections.abc import Callable

from relay import limits
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link

type Job = Callable[[], None]


class Turns:
    """A job is done at once while time is left. Otherwise invitations take turns, and so do their links."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._clock = context.clock
        self._waiting: dict[bytes, dict[Link, deque[Job]]] = {}
        self._free_at = self._clock.now - limits.SEARCH_BURST
        self._alarm = Alarm(self._clock, self._work)

    def count_for(self, link: Link) -> int:
        return len(self._waiting.get(_party(link), {}).get(link, ()))

    def add(self, link: Link, job: Job) -> None:
        self._waiting.setdefault(_party(link), {}).setdefault(link, deque()).append(job)
        self._work()

    def drop(self, link: Link) -> None:
        links = self._waiting.get(_party(link), {})
        if links.pop(link, None) and not links:
            del self._waiting[_party(link)]

    def _work(self) -> None:
        now, stopwatch = self._clock.now, self._context.stopwatch
        self._free_at = max(self._free_at, now - limits.SEARCH_BURST)
        while self._waiting and self._free_at <= now:
            started = stopwatch()
            self._next()()
            self._free_at += (stopwatch() - started) / limits.SEARCH_SHARE
        if self._waiting:
            self._alarm.set(self._free_at - now)

    def _next(self) -> Job:
        links = self._waiting.pop(party := next(iter(self._waiting)))
        jobs = links.pop(link := next(iter(links)))
        job = jobs.popleft()
        if jobs:
            links[link] = jobs
        if links:
            self._waiting[party] = links
        return job


def _party(link: Link) -> bytes:
    """The root's own invitation, since a member can make any number of others."""
    return link.peer.ids[:2][-1]
