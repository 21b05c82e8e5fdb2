"""One sender and many downstream servers, which all share this machine's cores."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import sites, usage
from benchmarks.systems.node import Node, System, connect, start
from relay.demo.workload import Arrival


class Served(NamedTuple):
    cost: float
    """The sender's processor seconds for each delivery."""
    delays: list[float]
    memory: int
    """The sender's private memory at the end."""


def _star(system: System, bed: sites.Testbed, room: Sequence[Arrival], width: int) -> tuple[Node, list[Node]]:
    sender = system(bed, room)
    return sender, [system(bed, room, [sender], wrapped=False) for _ in range(width)]


def _cost(sender: Node) -> float:
    return usage.processor_seconds(sender.processes())


def drain(system: System, directory: Path, arrivals: Sequence[Arrival], width: int) -> float:
    """The sender's processor seconds for each delivery as they all catch up, their handshakes included."""
    with sites.sandbox(directory) as bed:
        sender, downstreams = _star(system, bed, arrivals, width)
        start(sender)
        sender.burst(arrivals)()
        before = _cost(sender)
        start(*downstreams)
        for downstream in downstreams:
            downstream.await_products(arrivals)
        cost = _cost(sender) - before
        return cost / sum(len(downstream.arrival_times()) for downstream in downstreams)


def live(system: System, directory: Path, arrivals: Sequence[Arrival], width: int) -> Served:
    with sites.sandbox(directory) as bed:
        sender, downstreams = _star(system, bed, arrivals, width)
        connect(sender, *downstreams)
        before = _cost(sender)
        departures = sender.play(arrivals)
        for downstream in downstreams:
            downstream.await_products(arrivals)
        cost = _cost(sender) - before
        delays = [delay for downstream in downstreams for delay in downstream.delays(departures)]
        return Served(cost / len(delays), delays, usage.private_memory(sender.processes()))
