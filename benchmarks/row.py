"""The vocabulary of the table: a row, its unit and its targets."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

RELAY = "relay"

type Run = Callable[[Path], Any]
"""One measurement, with its files below that directory. It raises if a product is lost or damaged."""


class Unit(StrEnum):
    PRODUCTS = "products/s"
    MEGABYTES = "MB/s"
    MEGABITS = "Mbit/s"
    REAL_TIME = "x real time"
    UNWATCHED = "x unwatched"
    SECONDS = "s"
    MILLISECONDS = "ms"
    MICROSECONDS = "us"
    MEMORY = "MB"
    PAYLOAD = "x payload"
    CORE = "% of a core"

    @property
    def more_is_better(self) -> bool:
        return self in (Unit.PRODUCTS, Unit.MEGABYTES, Unit.MEGABITS, Unit.REAL_TIME, Unit.UNWATCHED)

    def ratio(self, figure: float, yardstick: float) -> float:
        """Over 1 if the figure is the better."""
        return figure / yardstick if self.more_is_better else yardstick / figure


class Target(Struct, frozen=True):
    """The least ratio to the best of these peers or, with none, the worst figure that will do."""

    bound: float
    peers: tuple[str, ...] = ()


class Row(NamedTuple):
    name: str
    work: str
    unit: Unit
    runs: Mapping[str, Run]
    """relay's and each peer's, by name. Neighbouring rows that share this mapping share the runs."""
    targets: tuple[Target, ...] = ()
    figure: Callable[[Any], float] = float
    """Turns what a run returned into the unit."""


class Scale(NamedTuple):
    """Shrinks a count, for trying rows out."""

    share: float

    def __call__(self, count: int, least: int = 3) -> int:
        return max(min(least, count), round(count * self.share))
