"""Playing a plan on the real peer logic."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from sims.checks import missing_products
from sims.network import Host, Internet
from sims.plan import Incident, Plan
from sims.scenario import Scenario, matches
from sims.world import World

_JOINING_SHARE = 0.6  # Sites start during this much of the joining time, and settle in the rest.


@dataclass
class Run:
    plan: Plan
    world: World
    overlay: list[tuple[str, str]]
    """The links as they were when measuring started."""
    bytes_by_message: Counter[str]
    """While products were being published and measured."""
    wire_bytes: int
    """From when measuring started, to the end."""


def play(plan: Plan, *, decode: bool = False) -> Run:
    scenario, world = plan.scenario, _populate(plan, decode)
    _schedule_publications(plan, world)
    for number, incident in enumerate(plan.incidents):
        world.timeline.at(incident.start, partial(_strike, world, number, incident))
        world.timeline.at(incident.end, partial(_heal, world, number, incident))
    world.timeline.run_until(scenario.start - 1e-6)
    overlay, bytes_before = world.links(), world.internet.bytes_sent
    world.wires.bytes_by_message.clear()
    world.run(scenario.duration)
    bytes_by_message = world.wires.bytes_by_message.copy()
    limit = world.timeline.now + scenario.healing
    world.timeline.run_until(max((each.end for each in plan.incidents if each.end < limit), default=0))
    world.run(1)
    world.run_until(lambda: not any(missing_products(plan, world)), limit - world.timeline.now, step=2)
    return Run(plan, world, overlay, bytes_by_message, world.internet.bytes_sent - bytes_before)


def _populate(plan: Plan, decode: bool) -> World:
    world = World(plan.seed, decode=decode)
    for index, (name, kind, subscription, place) in enumerate(plan.members.values()):
        site = world.add(
            name,
            subscription.text,
            peers=kind.peers,
            place=place,
            is_reader=kind.reader,
            listens=kind.listens,
            rights={"publish": _publishing_rights(plan.scenario, name)},
            max_downstreams=kind.max_downstreams,
        )
        world.timeline.at(plan.scenario.joining * _JOINING_SHARE * index / len(plan.members), site.start)
    if plan.scenario.warm_start:
        _introduce_everyone(world)
    return world


def _publishing_rights(scenario: Scenario, name: str) -> str:
    lists = [each.groups for each in scenario.workload if matches(name, each.origins)]
    return "*" if len(lists) > 1 else "".join(lists)


def _introduce_everyone(world: World) -> None:
    """Start all sites as if they had long known each other, which saves flooding each to each."""
    for site in world.sites.values():
        site.settings = replace(site.settings, seeds=())
        site.start()
    nodes = [site.node for site in world.sites.values() if site.node]
    everyone = [node.directory.own for node in nodes if node.directory.own]
    for node in nodes:
        node.context.names = nodes[0].context.names
        node.directory.assume(everyone)


def _schedule_publications(plan: Plan, world: World) -> None:
    zeros = memoryview(
        bytes(max((size for each in plan.publications for _, size in each.products), default=0))
    )
    for publication in plan.publications:
        products = [(name, zeros[:size]) for name, size in publication.products]
        for origin, moment in publication.origins.items():
            world.timeline.at(moment, partial(world.sites[origin].publish, publication.group, products))


def _strike(world: World, number: int, incident: Incident) -> None:
    for site in map(world.sites.__getitem__, incident.sites):
        if incident.kind in ("crash", "power-cut"):
            site.crash(lost_power=incident.kind == "power-cut")
        elif incident.kind == "skew":
            site.skew += incident.skew
        if incident.kind != "crash":
            disturb(world.internet, site.host, number, incident)


def _heal(world: World, number: int, incident: Incident) -> None:
    for site in map(world.sites.__getitem__, incident.sites):
        if incident.kind != "crash":
            restore(world.internet, site.host, number, incident)
        if incident.kind in ("crash", "power-cut"):
            site.start()
        elif incident.kind == "skew":
            site.skew -= incident.skew


def disturb(internet: Internet, host: Host, number: int, incident: Incident) -> None:
    if incident.kind == "partition":
        host.partitions.add(number)
    elif incident.kind != "skew":
        host.outages += 1
    internet.changed()


def restore(internet: Internet, host: Host, number: int, incident: Incident) -> None:
    if incident.kind == "partition":
        host.partitions.remove(number)
    elif incident.kind != "skew":
        host.outages -= 1
    internet.changed()
