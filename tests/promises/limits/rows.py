"""The two tables of limits, which the modules beside this one fill.

A ceiling's row offers the product an input of a given size, and checks what it took. A bound's row puts a
load on the product, checks that nothing is lost unreported, and gives the most that was kept.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from relay import limits

ID = bytes(16)
NAMES = [str(number) for number in range(20)]


class Ceiling(NamedTuple):
    name: str
    offer: Callable[[int, Path], object]
    cause: str
    """Words that the refusal must have, besides the limit."""
    lowered: int | None
    """Stands in for a limit that takes long to reach."""
    far: float
    """Times the limit. Below one, the limit is a floor."""


CEILINGS: list[Ceiling] = []


def ceiling(name, cause, *, lowered=None, far=100):
    return lambda offer: CEILINGS.append(Ceiling(name, offer, cause, lowered, far)) or offer


class Bound(NamedTuple):
    name: str
    load: Callable[[Path], int]
    lowered: int
    slack: int
    """How far past the limit it may be when the limit takes hold."""


BOUNDS: list[Bound] = []


def bound(name, lowered, *, slack=0):
    return lambda load: BOUNDS.append(Bound(name, load, lowered, slack)) or load


def padded(path, start, size):
    """A file with a comment that brings it to a size. All but the start of a huge one is a hole."""
    with path.open("wb") as file:
        file.write(f"{start}\n#".encode().ljust(min(size, 2 * limits.MIB), b"#"))
        file.truncate(size)
    return path
