"""What is known of one stream: the numbers seen and missed, and where its bundles lie."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from relay import limits
from relay.codec.bundle import EPOCH_SHIFT
from relay.queue.entries import Entry, StreamKey
from relay.ranges import Ranges

_COUNT = (1 << EPOCH_SHIFT) - 1
_column = partial(array, "Q")


@dataclass(slots=True, eq=False)
class Stream:
    key: StreamKey
    serial: int = 0
    seen: Ranges = field(default_factory=Ranges)
    missed: Ranges = field(default_factory=Ranges)
    next: int = 0
    """The number that follows in order, or 0 before the first bundle."""
    created: float = 0.0
    """When the product before `next` was made."""
    touched: float = 0.0
    born_at: float = 0.0
    born: int = -1
    """The position of its first record. Then come those of the last, and the last that was out of order."""
    last: int = -1
    last_late: int = -1
    starts: array[int] = field(default_factory=_column)
    ends: array[int] = field(default_factory=_column)
    positions: array[int] = field(default_factory=_column)

    def settle(self, entry: Entry, now: float) -> None:
        settled = entry.settled
        self.seen |= settled
        if self.missed.bounds:
            self.missed -= settled
        self.touched, self.born_at = now, self.born_at or now
        if entry.bundle.end > self.next:
            self.next, self.created = entry.bundle.end, entry.bundle.columns.created[-1]
        while len(self.seen.bounds) > 2 * limits.STREAM_RANGES:
            self.seen.add(*self.seen.bounds[1:3])

    def give_up(self, numbers: Ranges, now: float) -> None:
        self.missed |= numbers
        self.touched = now
        del self.missed.bounds[: -2 * limits.STREAM_RANGES]

    def index(self, start: int, end: int, position: int) -> None:
        place = bisect_right(self.ends, end)
        if place < len(self.ends):
            self.last_late = max(self.last_late, position)
        self.starts.insert(place, start)
        self.ends.insert(place, end)
        self.positions.insert(place, position)
        self.born = position if self.born < 0 else self.born
        self.last = max(self.last, position)

    def forget(self, below: int, is_kept: Callable[[int], bool]) -> None:
        """Drop the bundles below a position from the index, except those that are kept elsewhere."""
        old = len(self.positions) if self.last_late >= below else bisect_left(self.positions, below)
        kept = [
            i for i, position in enumerate(self.positions[:old]) if position >= below or is_kept(position)
        ]
        if len(kept) < old:
            for column in (self.starts, self.ends, self.positions):
                column[:old] = array("Q", [column[i] for i in kept])

    def bundles(self, start: int, end: int, *, newest_first: bool = False) -> Iterator[tuple[int, int, int]]:
        """The start, end and position of each bundle that has some of these numbers."""
        low, high = bisect_right(self.ends, start), bisect_left(self.ends, end)
        while high < len(self.ends) and self.starts[high] < end:
            high += 1
        for place in reversed(range(low, high)) if newest_first else range(low, high):
            yield self.starts[place], self.ends[place], self.positions[place]

    def places_between(self, start: int, end: int) -> Iterable[int]:
        """Where the index lists the bundles between two positions."""
        if self.last < start:
            return ()
        if self.last_late < start:
            low = bisect_left(self.positions, start)
            return range(low, bisect_left(self.positions, end, low))
        return [place for place, position in enumerate(self.positions) if start <= position < end]

    def count_between(self, start: int, end: int) -> int:
        places = self.places_between(start, end)
        return sum(count_products(Ranges.span(self.starts[place], self.ends[place])) for place in places)

    def since(self, position: int) -> Ranges:
        """The numbers from the first that is held at or after a position."""
        if self.last < position:
            return Ranges()
        if self.last_late < position:
            place = bisect_left(self.positions, position)
        else:
            place = next(
                (i for i, each in enumerate(self.positions) if each >= position), len(self.positions)
            )
        return self.seen.within(self.starts[place], self.next) if place < len(self.positions) else Ranges()

    def lost(self, *, began: bool, grew: bool) -> Ranges:
        """Numbers by which a peer can count what it missed, if the stream began or grew while it was away."""
        return Ranges(self.seen.bounds) if began else self.seen.within(self.next - grew, self.next)

    def dump(self) -> list[Any]:
        numbers = [list(self.seen.bounds), list(self.missed.bounds), self.next]
        return [
            *self.key,
            self.serial,
            *numbers,
            self.created,
            self.touched,
            self.born_at,
            self.born,
            self.last,
        ]

    @classmethod
    def load(cls, dumped: list[Any]) -> Stream:
        origin, group, serial, seen, missed, *rest = dumped
        return cls((origin, group), serial, Ranges(seen), Ranges(missed), *rest)


def fact_key(key: StreamKey) -> bytes:
    return key[0] + key[1].encode()


def first_number(following: int, epoch: int) -> int:
    """The count runs on from one epoch into the next, so that a gap across them can still be counted."""
    return max(following, epoch << EPOCH_SHIFT | following & _COUNT)


def count_products(numbers: Ranges) -> int:
    """How many products the numbers stand for. An origin that lost its state counts from 0 again."""
    counts = ((start & _COUNT, end & _COUNT) for start, end in numbers)
    return sum(end - start if end >= start else end for start, end in counts)
