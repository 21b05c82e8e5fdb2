"""A made-up feed with the IDD's rates and sizes, from Unidata's status report of April 2024."""

import math
from collections.abc import Iterator
from itertools import accumulate, count
from random import Random
from typing import NamedTuple

_SPREAD = 1.0  # Sizes are log-normal about each feed's mean.


class Feed(NamedTuple):
    name: str
    per_hour: int
    mean_size: int
    groups: int


IDD = (
    Feed("satellite", 6_528, 2_300_000, 16),
    Feed("nexrad2", 109_734, 96_000, 160),
    Feed("nimage", 7_478, 1_100_000, 16),
    Feed("ngrid", 66_519, 105_000, 12),
    Feed("hds", 30_300, 149_000, 8),
    Feed("fnexrad", 8_558, 525_000, 8),
    Feed("nexrad3", 91_567, 42_000, 160),
    Feed("exp", 2_542, 1_200_000, 4),
    Feed("text", 44_000, 280, 20),
    Feed("other", 25_553, 258_000, 10),
)
PRODUCTS_PER_SECOND = sum(feed.per_hour for feed in IDD) / 3600


class Arrival(NamedTuple):
    time: float
    """Seconds from the start."""
    group: str
    name: str
    size: int


def idd_mix(random: Random, speed: float = 1.0) -> Iterator[Arrival]:
    """Arrivals without end, at `speed` times the real rate."""
    weights = list(accumulate(feed.per_hour for feed in IDD))
    moment = 0.0
    for number in count():
        moment += random.expovariate(PRODUCTS_PER_SECOND * speed)
        feed = random.choices(IDD, cum_weights=weights)[0]
        size = random.lognormvariate(math.log(feed.mean_size) - _SPREAD**2 / 2, _SPREAD)
        part = f"{feed.name[0]}{random.randrange(feed.groups):03}"
        yield Arrival(
            moment, f"idd.{feed.name}.{part}", f"{feed.name.upper()}/{part}/{number:08}", math.ceil(size)
        )
