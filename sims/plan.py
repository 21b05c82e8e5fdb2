"""All that a seed decides before a run: where the sites are, what is published, and what goes wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import NamedTuple

from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.subscription import Subscription
from sims.network import Place
from sims.scenario import FaultKind, Scenario, Sites, Span
from sims.workload import Publication, publications

# Latitude, longitude, spread in degrees, and weight. Like the IDD, it is mostly North American.
_REGIONS = (
    (40, -77, 3.0, 22),
    (33, -85, 3.0, 12),
    (42, -90, 3.5, 16),
    (34, -98, 3.0, 12),
    (40, -106, 2.5, 10),
    (40, -120, 4.0, 12),
    (49, 6, 4.0, 7),
    (-22, -47, 4.0, 4),
    (10, -84, 2.0, 2),
    (28, 122, 6.0, 3),
)


class Member(NamedTuple):
    name: str
    kind: Sites
    subscription: Subscription
    place: Place

    def wants(self, group: str, name: str) -> bool:
        terms = self.subscription.terms(group)
        return bool(terms and terms.takes_name(name.encode()))

    def carries(self, group: str) -> bool:
        return not self.kind.reader and group in self.subscription.unfiltered_groups


class Incident(NamedTuple):
    kind: FaultKind
    start: float
    end: float
    sites: list[str]
    skew: float


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    seed: int
    members: dict[str, Member]
    publications: list[Publication]
    incidents: list[Incident]


def make_plan(scenario: Scenario, seed: int) -> Plan:
    members = {member.name: member for member in _members(scenario, Random(f"places {seed}"))}
    incidents = sorted(_incidents(scenario, Random(f"faults {seed}")))
    return Plan(scenario, seed, members, publications(scenario, seed), incidents)


def _members(scenario: Scenario, random: Random) -> Iterator[Member]:
    for kind in scenario.sites:
        for name, want in zip(kind.names, cycle(kind.wants)):
            latitude, longitude, spread, _ = random.choices(_REGIONS, [each[-1] for each in _REGIONS])[0]
            position = kind.position or (random.gauss(latitude, spread), random.gauss(longitude, spread))
            place = Place(*position, kind.delay, kind.mbits * 1e6 / 8, kind.loss)
            yield Member(name, kind, parse_subscription(want), place)


def _incidents(scenario: Scenario, random: Random) -> Iterator[Incident]:
    def draw(span: Span) -> float:
        return random.uniform(*span) if isinstance(span, list) else span

    for fault in scenario.faults:
        names = scenario.named(fault.sites)
        for _ in range(fault.times):
            struck = random.sample(names, max(1, round(len(names) * fault.share)) if fault.share else 1)
            start = scenario.start + draw(fault.at)
            yield Incident(fault.kind, start, start + draw(fault.lasts), struck, fault.by)
