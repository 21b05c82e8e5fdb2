"""Sets of integers, kept as ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

ENDLESS = 2**63 - 1


class Ranges:
    """Half-open ranges, held as one rising list of bounds: start, end, start, end."""

    __slots__ = ("bounds",)

    def __init__(self, bounds: Iterable[int] = ()) -> None:
        self.bounds = list(bounds)

    @classmethod
    def span(cls, start: int, end: int) -> Ranges:
        return cls((start, end) if start < end else ())

    @property
    def start(self) -> int:
        return self.bounds[0]

    @property
    def end(self) -> int:
        return self.bounds[-1]

    def add(self, start: int, end: int) -> None:
        if start < end:
            low, high = bisect_left(self.bounds, start), bisect_right(self.bounds, end)
            self.bounds[low:high] = (start, end)[low % 2 : 2 - high % 2]

    def remove(self, start: int, end: int) -> None:
        if start < end:
            low, high = bisect_left(self.bounds, start), bisect_right(self.bounds, end)
            self.bounds[low:high] = (start, end)[1 - low % 2 : 1 + high % 2]

    def covers(self, start: int, end: int) -> bool:
        index = bisect_right(self.bounds, start)
        return index % 2 == 1 and self.bounds[index] >= end

    def overlaps(self, start: int, end: int) -> bool:
        index = bisect_right(self.bounds, start)
        return start < end and (index % 2 == 1 or index < bisect_left(self.bounds, end))

    def within(self, start: int, end: int) -> Ranges:
        if start >= end:
            return Ranges()
        low, high = bisect_right(self.bounds, start), bisect_left(self.bounds, end)
        return Ranges([start] * (low % 2) + self.bounds[low:high] + [end] * (high % 2))

    def __and__(self, other: Ranges) -> Ranges:
        common, bounds = Ranges(), iter(self.bounds)
        for start in bounds:
            common.bounds += other.within(start, next(bounds)).bounds
        return common

    def __ior__(self, other: Ranges) -> Ranges:
        bounds = iter(other.bounds[:])
        for start in bounds:
            self.add(start, next(bounds))
        return self

    def __or__(self, other: Ranges) -> Ranges:
        union = Ranges(self.bounds)
        union |= other
        return union

    def __isub__(self, other: Ranges) -> Ranges:
        if (ours := self.bounds) and (theirs := other.bounds):
            low, high = bisect_right(theirs, ours[0]), bisect_left(theirs, ours[-1])
            bounds = iter(theirs[low - low % 2 : high + high % 2])
            for start in bounds:
                self.remove(start, next(bounds))
        return self

    def __sub__(self, other: Ranges) -> Ranges:
        rest = Ranges(self.bounds)
        if other.bounds:
            rest -= other
        return rest

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.bounds[::2], self.bounds[1::2], strict=True)

    def __len__(self) -> int:
        """The number of ranges."""
        return len(self.bounds) // 2

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.bounds, number) % 2 == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranges) and self.bounds == other.bounds

    def __repr__(self) -> str:
        return f"Ranges({self.bounds})"
