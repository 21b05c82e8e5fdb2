"""Shortest paths through the overlay, and the latency that no routing on it can beat."""

import math
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from sims.plan import Plan

Arrivals = dict[str, dict[str, float]]
"""When each site first had each product, by the site's name and then the product's."""


class Path(NamedTuple):
    delay: float
    before: str
    """The last site on the way."""


class Overlay:
    def __init__(self, plan: Plan, links: Iterable[tuple[str, str]]) -> None:
        self.neighbours: dict[str, dict[str, float]] = {name: {} for name in plan.members}
        for one, other in links:
            delay = plan.members[one].place.delay_to(plan.members[other].place)
            self.neighbours[one][other] = self.neighbours[other][one] = delay
        self._members = plan.members
        self._kinds = list(
            {(id(each.kind), each.subscription.text): each for each in self._members.values()}.values()
        )
        self._paths: dict[tuple[object, ...], dict[str, Path]] = {}

    def paths(self, origin: str, group: str) -> dict[str, Path]:
        """To each site that wants a group, nearest first, through those that carry it."""
        takers = ((kind.carries(group), kind.subscription.terms(group) is not None) for kind in self._kinds)
        if (key := (origin, *takers)) not in self._paths:
            self._paths[key] = self._search(origin, group)
        return self._paths[key]

    def _search(self, origin: str, group: str) -> dict[str, Path]:
        found: dict[str, Path] = {}
        frontier = [(0.0, origin, origin)]
        while frontier:
            delay, name, before = heappop(frontier)
            if name in found:
                continue
            found[name] = Path(delay, before)
            if name == origin or self._members[name].carries(group):
                for other, hop in self.neighbours[name].items():
                    if other not in found and self._members[other].subscription.terms(group):
                        heappush(frontier, (delay + hop, other, name))
        return found


def shortest_path_limit(plan: Plan, overlay: Overlay) -> Arrivals:
    """Nothing fails or queues, and a product is clocked out just once, at the rate of the slower end."""
    arrivals: Arrivals = {name: {} for name in plan.members}
    for publication in plan.publications:
        for origin, moment in publication.origins.items():
            for site, path in overlay.paths(origin, publication.group).items():
                rate, got = min(plan.members[each].place.rate for each in (origin, site)), arrivals[site]
                for name, size in publication.products:
                    got[name] = min(got.get(name, math.inf), moment + path.delay + size / rate)
    return arrivals
