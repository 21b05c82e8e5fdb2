"""What the queue asks of an archive: records that have left it, under the positions that they had."""

from collections.abc import Iterator
from typing import NamedTuple

from relay.queue.entries import Query, StreamKey
from relay.queue.records import Record
from relay.ranges import Ranges
from relay.subscriptions.patterns import Patterns


class Located(NamedTuple):
    """A bundle's numbers, and its records. Bodies that came late lie in a second one under the same seal."""

    start: int
    end: int
    positions: list[int]


class Held(NamedTuple):
    """Which bundle lies at a position."""

    position: int
    network: bytes
    origin: bytes
    group: str
    start: int
    end: int


class Annex:
    """This one holds nothing. `relay.archive` supplies the real one."""

    @property
    def end(self) -> int:
        """No position below this may be used again."""
        return 0

    def read(self, position: int, with_body: bool) -> Record | None:
        return None

    def lists(self, position: int) -> bool:
        """Whether it ought to have the record at a position."""
        return False

    def between(self, start: int, end: int) -> list[Held]:
        return []

    def records(self, position: int, end: int, groups: Patterns, with_bodies: bool) -> Iterator[Record]:
        """The entries of some groups between two positions."""
        return iter(())

    def is_complete(self, position: int, end: int, groups: Patterns) -> bool:
        """Whether it has everything that these groups had between two positions."""
        return False

    def position_at(self, moment: float) -> int:
        """Just past the last entry that was received before a time."""
        return 0

    def positions_for(self, query: Query) -> list[int]:
        """Where a product may lie, best first."""
        return []

    def newest_in(self, groups: Patterns) -> list[int]:
        """Where the products lie that are kept as the newest of their names, in rising order."""
        return []

    def newest_of(self, network: bytes, key: StreamKey, start: int, end: int) -> list[int]:
        """The same, for some numbers of one stream."""
        return []

    def has_stream(self, network: bytes, key: StreamKey) -> bool:
        return False

    def numbers_since(self, network: bytes, position: int) -> dict[StreamKey, Ranges]:
        return {}

    def locate(
        self, network: bytes, key: StreamKey, start: int, end: int, newest_first: bool
    ) -> Located | None:
        """The first or last bundle that has some of these numbers."""
        return None

    def close(self) -> None:
        pass
