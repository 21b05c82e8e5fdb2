"""A subscription: which groups a site or reader wants, which of their products, and how."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from relay.codec.bundle import Columns
from relay.subscriptions.patterns import Pattern, Patterns
from relay.subscriptions.searching import Search
from relay.words import NEAR_MISS

_NOTHING: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Terms:
    """The options on one line of a subscription."""

    names: tuple[Search, ...] = ()
    """RE2 filters of which a name must match one."""
    not_names: tuple[Search, ...] = ()
    max_age: float | None = None
    on_demand_above: int | None = None
    every: float = 0.0
    """Only the newest product of each name is wanted, at most once in this many seconds."""
    urgent: bool = False
    newest_first: bool = False
    unfiltered: bool = field(init=False)

    def __post_init__(self) -> None:
        is_bounded = self.max_age is not None or self.on_demand_above is not None
        object.__setattr__(self, "unfiltered", not (self.names or self.not_names or self.every or is_bounded))

    def takes_name(self, name: bytes) -> bool:
        return not self._rejected([name])

    def filtered(self, columns: Columns) -> frozenset[int]:
        return self._rejected(columns.names) if self.names or self.not_names else _NOTHING

    def _rejected(self, names: Sequence[bytes]) -> frozenset[int]:
        rejected = set(range(len(names)) if self.names else ())
        for search in self.names:
            rejected.difference_update(_found(search, names))
        for search in self.not_names:
            rejected.update(_found(search, names))
        return frozenset(rejected)

    def too_old(self, columns: Columns, now: float) -> frozenset[int]:
        if self.max_age is None:
            return _NOTHING
        return frozenset(index for index, made in enumerate(columns.created) if made < now - self.max_age)

    def on_demand(self, columns: Columns) -> frozenset[int]:
        if self.on_demand_above is None:
            return _NOTHING
        return frozenset(index for index, size in enumerate(columns.sizes) if size > self.on_demand_above)

    def unwanted_bodies(self, columns: Columns, now: float) -> frozenset[int]:
        return self.filtered(columns) | self.too_old(columns, now) | self.on_demand(columns)


def _found(search: Search, names: Sequence[bytes]) -> list[int]:
    return [index for index, name in enumerate(names) if search(name, 0, len(name))[0][0] >= 0]


class Subscription:
    """The last pattern that matches a group decides, and its line's options apply."""

    def __init__(self, text: str, lines: Iterable[tuple[Pattern, Terms]]) -> None:
        self.text = text
        self._lines = list(lines)
        self.groups = Patterns(pattern for pattern, _ in self._lines)
        self.unfiltered_groups = Patterns(
            Pattern(pattern.glob, pattern.wanted and terms.unfiltered) for pattern, terms in self._lines
        )

    def terms(self, group: str) -> Terms | None:
        """How a group is wanted, or None if it is not."""
        index = self.groups.decider(group)
        if index is None:
            return None
        pattern, terms = self._lines[index]
        return terms if pattern.wanted else None

    def near_misses(self, groups: Collection[str]) -> Iterator[str]:
        """A sentence for each pattern that names only a parent of the groups that exist."""
        closed = Patterns(each for each in self.groups.patterns if each.wanted and each.glob[-1] != "*")
        for pattern, child in closed.parents(groups if closed.patterns else ()).items():
            if child not in self.groups:
                yield (
                    f"'{pattern}' {NEAR_MISS}: there is no such group, only groups below it "
                    f"such as {child}. Write '{pattern}.*'."
                )
