"""One site with three upstreams: what the spare links cost, and how fast they take over."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import Signals

from benchmarks import sites, usage
from benchmarks.systems.node import Node, System, connect
from relay.demo.workload import Arrival


def _diamond(system: System, bed: sites.Testbed, arrivals: Sequence[Arrival]) -> tuple[Node, Node]:
    origin = system(bed, arrivals)
    upstreams = [system(bed, arrivals, [origin]) for _ in range(3)]
    sink = system(bed, arrivals, upstreams)
    connect(origin, *upstreams, sink)
    return origin, sink


def wire_ratio(system: System, directory: Path, arrivals: Sequence[Arrival]) -> float:
    """TCP payload both ways on all three links, from their first byte, over the products' own bytes."""
    with sites.sandbox(directory) as bed:
        origin, sink = _diamond(system, bed, arrivals)
        origin.play(arrivals)
        sink.await_products(arrivals)
        wire = sum(usage.tcp_bytes(sink.processes()))
        sink.arrival_times()
        return wire / sum(arrival.size for arrival in arrivals)


def failover(system: System, directory: Path, arrivals: Sequence[Arrival], how: Signals) -> float:
    """The worst delay of any product when the upstream that has sent the most is hit half-way through."""
    with sites.sandbox(directory) as bed, ThreadPoolExecutor(1) as player:
        origin, sink = _diamond(system, bed, arrivals)
        playing = player.submit(origin.play, arrivals)
        time.sleep(arrivals[-1].time / 2)
        max(sink.upstreams, key=lambda upstream: usage.tcp_bytes(upstream.processes())[0]).fail(how)
        departures = playing.result()
        sink.await_products(arrivals)
        return max(sink.delays(departures))
