"""Telling which product of each name is the newest."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from relay import limits
from relay.queue.entries import Entry


class Newest[K: Hashable]:
    """An origin's own products go by their numbers, and different origins' by when they were created.

    Names beyond the ceiling are not compared, so all of their products count.
    """

    def __init__(self) -> None:
        self._holders: dict[int, tuple[float, bytes, int, K, int]] = {}
        self._uncompared: defaultdict[K, list[int]] = defaultdict(list)

    def add(self, label: K, entry: Entry, indexes: Iterable[int]) -> None:
        holders, origin, bundle = self._holders, entry.origin, entry.bundle
        group, first, names, created = (
            bundle.group,
            bundle.first,
            bundle.columns.names,
            bundle.columns.created,
        )
        for index in indexes:
            held = holders.get(name := hash((group, names[index])))
            if not held and len(holders) >= limits.LATEST_NAMES:
                self._uncompared[label].append(index)
            elif not held or (
                first + index > held[2] if origin == held[1] else (created[index], origin) > held[:2]
            ):
                holders[name] = created[index], origin, first + index, label, index

    def by_label(self) -> dict[K, list[int]]:
        """The indexes of the newest products, under the labels of their entries."""
        found = self._uncompared
        for *_, label, index in self._holders.values():
            found[label].append(index)
        return {label: sorted(indexes) for label, indexes in found.items()}
