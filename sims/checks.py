"""The promises that every run must keep. Each check yields a sentence for each breach."""

from collections.abc import Iterator
from typing import NamedTuple

from relay.errors import Reason
from sims.plan import Plan
from sims.site import Site
from sims.world import World

_NEVER_AMONG_FRIENDS = {
    Reason.MALFORMED,
    Reason.TAMPERED,
    Reason.OVER_LIMIT,
    Reason.STRANGER,
    Reason.IMPOSTOR,
}


class Delivery(NamedTuple):
    name: str
    time: float
    group: str
    origin: str
    number: int
    late: bool
    held: bool


def deliveries(site: Site) -> Iterator[Delivery]:
    """What a consumer at a site is shown, in order."""
    for entry, time, _ in site.store.log:
        bundle = entry.bundle
        for index in entry.shown:
            name, held = bundle.columns.names[index].decode(), index not in bundle.absent
            yield Delivery(name, time, bundle.group, entry.via[0], bundle.first + index, entry.late, held)


def living(world: World) -> list[Site]:
    return [
        site for site in world.sites.values() if site.node and not (site.host.outages or site.host.partitions)
    ]


def breaches(plan: Plan, world: World) -> dict[str, list[str]]:
    return {
        "Once only": list(_repeats(plan, world)),
        "In order, or marked late": list(_disorder(world)),
        "Complete after healing": list(missing_products(plan, world)),
        "No islands": list(_islands(world)),
        "No honest peer refused": list(_false_refusals(world)),
    }


def _repeats(plan: Plan, world: World) -> Iterator[str]:
    for site in world.sites.values():
        shown: set[tuple[str, bool]] = set()
        for each in deliveries(site):
            # An origin that takes notices lists another's copy, and then holds its own.
            if (each.name, each.held) in shown:
                yield f"{site.name} got {each.name} twice"
            if each.origin != site.name and not plan.members[site.name].wants(each.group, each.name):
                yield f"{site.name} got {each.name}, which it does not want"
            shown.add((each.name, each.held))


def _disorder(world: World) -> Iterator[str]:
    for site in world.sites.values():
        newest: dict[tuple[str, str], int] = {}
        for each in deliveries(site):
            before = newest.get((each.origin, each.group), -1)
            if each.number < before and not each.late:
                yield f"{site.name} got {each.name} after a later product, and it is not marked late"
            newest[each.origin, each.group] = max(before, each.number)


def missing_products(plan: Plan, world: World) -> Iterator[str]:
    alive = living(world)
    names = {site.name for site in alive}
    owed = [each for each in plan.publications if names.intersection(each.origins)]
    for site in alive if owed else ():
        member, got = plan.members[site.name], {each.name for each in deliveries(site)}
        for each in owed:
            terms = member.subscription.terms(each.group)
            for name, _ in each.products if terms and terms.max_age is None else ():
                if name not in got and member.wants(each.group, name):
                    yield f"{site.name} never got {name} in {each.group}, published at {each.time:.3f} s"


def _islands(world: World) -> Iterator[str]:
    alive = {site.name: site.node for site in living(world) if site.node}
    reached = dict.fromkeys(list(alive)[:1])
    frontier = list(reached)
    while frontier:
        for link in alive[frontier.pop()].context.links.values():
            if link.peer.name in alive and link.peer.name not in reached:
                reached[link.peer.name] = None
                frontier += [link.peer.name] * link.is_site
    for name in alive:
        if name not in reached:
            yield f"{name} has no path to {next(iter(alive))}"


def _false_refusals(world: World) -> Iterator[str]:
    for site in world.sites.values():
        for reason, detail in site.reports:
            if reason in _NEVER_AMONG_FRIENDS:
                yield f"{site.name}: {reason}: {detail}"
