"""The product numbers that a pool's leaders have finished with. They mean the same at every member."""

from collections.abc import Iterable

from blake3 import blake3

from relay import limits
from relay.peer.messages import bounds_of
from relay.product import ID_BYTES
from relay.queue.entries import StreamKey
from relay.queue.streams import fact_key
from relay.ranges import Ranges

type Row = tuple[bytes, list[int]]
"""A stream's tag, and the bounds of some of its numbers."""

_ROW_WEIGHT = 4


def tag_of(network: bytes, key: StreamKey) -> bytes:
    """It names no group, since a member may be in networks that the others are not."""
    return blake3(network + fact_key(key)).digest(ID_BYTES)


class Finished(dict[bytes, Ranges]):
    """By tag. What is forgotten to keep it bounded can only be repeated, and never skipped."""

    def add(self, tag: bytes, numbers: Ranges) -> None:
        if numbers:
            known = self.pop(tag, None) or Ranges()
            known |= numbers
            del known.bounds[: -2 * limits.POOL_RANGES]
            self[tag] = known
            if len(self) > limits.STREAMS:
                del self[next(iter(self))]

    def add_rows(self, rows: Iterable[Row]) -> None:
        for tag, bounds in rows:
            self.add(tag, Ranges(bounds))

    def merge(self, other: Finished) -> Finished:
        for tag, numbers in other.items():
            self.add(tag, numbers)
        return self

    def take_page(self) -> list[Row]:
        """Remove as much as suits one message."""
        rows: list[Row] = []
        room = limits.POOL_PAGE_BOUNDS
        while self and room > 0:
            tag, numbers = self.popitem()
            taken, rest = Ranges(numbers.bounds[:room]), Ranges(numbers.bounds[room:])
            rows += ((tag, bounds) for bounds in bounds_of(taken))
            room -= len(taken.bounds) + _ROW_WEIGHT
            self.add(tag, rest)
        return rows
