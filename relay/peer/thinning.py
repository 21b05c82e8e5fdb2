"""Sending only the newest product of each name: for a peer's first backlog, or at the pace that it asks.

A bundle that is sent also accounts for the numbers that it supersedes, so the peer sees no gap.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from relay.peer.clock import Alarm, Clock
from relay.queue.entries import StreamKey
from relay.queue.newest import Newest
from relay.queue.store import Store
from relay.ranges import Ranges

_SLICE = 5_000  # Products, with each bundle counting as some more.
_BUNDLE_WORK = 30
_PAUSE = 0.001

Numbers = dict[StreamKey, Ranges]


class Step(NamedTuple):
    """A bundle to send. Of the numbers from `since` to its end, only its `kept` products are the newest."""

    since: int
    end: int
    kept: list[int]

    def superseded(self, first: int) -> list[int]:
        numbers = Ranges.span(self.since, self.end)
        for index in self.kept:
            numbers.remove(first + index, first + index + 1)
        return numbers.bounds


Plans = dict[StreamKey, list[Step]]


class Sifter:
    """Works in slices between other events. Long jobs wait their turn, since each takes memory."""

    def __init__(self, clock: Clock) -> None:
        self._jobs: deque[Iterator[int]] = deque()
        self._alarm = Alarm(clock, self._go_on)

    def start(self, job: Iterator[int]) -> None:
        if not _finishes(job):
            self._jobs.append(job)
            self._alarm.set(_PAUSE)

    def _go_on(self) -> None:
        if _finishes(self._jobs[0]):
            self._jobs.popleft()
        if self._jobs:
            self._alarm.set(_PAUSE)


def _finishes(job: Iterator[int]) -> bool:
    return all(work <= _SLICE for work in accumulate(products + _BUNDLE_WORK for products in job))


class Thinning:
    """The plans for one subscription. Requests are passed on to `send` once there is a plan for them."""

    def __init__(
        self, store: Store, sifter: Sifter, snapshot: Numbers, send: Callable[[StreamKey, Ranges], None]
    ) -> None:
        self.is_abandoned = False
        self.waiting: dict[str, Numbers] = {}
        self._store = store
        self._sifter = sifter
        self._send = send
        self._unsifted: defaultdict[str, Numbers] = defaultdict(dict)
        for key, numbers in snapshot.items():
            self._unsifted[key[1]][key] = numbers
        self._snapshot: Plans = {}
        self._paced: Plans = {}

    def step(self, key: StreamKey, number: int) -> Step | None:
        for plans in (self._snapshot, self._paced):
            steps = plans.get(key, ())
            place = bisect_right(steps, number, key=attrgetter("end"))
            if place < len(steps) and steps[place].since <= number:
                return steps[place]
        return None

    def want(self, key: StreamKey, numbers: Ranges, *, paced: bool) -> None:
        group = key[1]
        if group in self.waiting:
            self.waiting[group][key] = numbers | self.waiting[group].get(key, Ranges())
        elif group in self._unsifted:
            self.waiting[group] = {key: numbers}
            self._sifter.start(self._sift(group, self._unsifted.pop(group), paced, is_snapshot=True))
        elif paced and numbers and not self.step(key, numbers.end - 1):
            self.waiting[group] = {key: numbers}
            self._sifter.start(self._sift(group, {key: numbers}, paced, is_snapshot=False))
        else:
            self._send(key, numbers)

    def _sift(self, group: str, wanted: Numbers, paced: bool, *, is_snapshot: bool) -> Iterator[int]:
        newest: Newest[tuple[StreamKey, int]] = Newest()
        held: Numbers = {}
        for key, numbers in wanted.items():
            runs = held[key] = Ranges()
            if is_snapshot and (last := self._store.locate(key, numbers.start, numbers.end, True)):
                runs.add(1, last.end)  # A snapshot answers for all that came before, archived or not.
            for entry in self._store.headers(key, numbers.start, numbers.end, skim=is_snapshot):
                if self.is_abandoned:
                    return
                bundle = entry.bundle
                if is_snapshot or not entry.lacking:  # A pace must not hide what is missing here.
                    runs.add(bundle.start, bundle.end)
                    newest.add((key, bundle.end), entry, (*bundle.present, *entry.listed))
                yield bundle.count
        kept: defaultdict[StreamKey, dict[int, list[int]]] = defaultdict(dict)
        for (key, end), indexes in newest.by_label().items():
            kept[key][end] = indexes
        plans = self._snapshot if is_snapshot else self._paced
        plans |= {key: list(_steps(runs, kept[key])) for key, runs in held.items()}
        for key, numbers in self.waiting.pop(group).items():
            self.want(key, numbers, paced=paced and (is_snapshot or key not in wanted))


def _steps(runs: Ranges, kept: dict[int, list[int]]) -> Iterator[Step]:
    """The last bundle of a run is sent even if nothing in it is kept, to account for the run."""
    previous = 0
    for end in sorted({*kept, *runs.bounds[1::2]}):
        yield Step(runs.within(previous, end).bounds[-2], end, kept.get(end, []))
        previous = end
