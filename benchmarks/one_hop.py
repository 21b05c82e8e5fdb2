"""One hop over loopback, in any system: draining a backlog, streaming, and latency."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import sites, usage
from benchmarks.systems.node import Node, System, connect, start
from benchmarks.workloads import drain_rate, uniform
from relay.demo.workload import Arrival


class Streamed(NamedTuple):
    rate: float
    """Products a second, from the first call that publishes to the last arrival."""
    memory: int
    """The most private memory that either side had."""


def drain(
    system: System, directory: Path, arrivals: Sequence[Arrival], *, singly: bool = False, names: str = ""
) -> float:
    """Products a second as a new downstream catches up. `singly` publishes them one at a time."""
    with sites.sandbox(directory) as bed:
        upstream = system(bed, arrivals)
        downstream = system(bed, arrivals, [upstream], names=names)
        start(upstream)
        if singly:
            upstream.play(arrivals, speed=float("inf"))
        else:
            upstream.burst(arrivals)()
        wanted = [arrival for arrival in arrivals if re.search(names, arrival.name)]
        os.sync()
        start(downstream)
        downstream.await_products(wanted)
        return drain_rate(downstream.arrival_times())


def _pair(system: System, bed: sites.Testbed, room: Sequence[Arrival]) -> tuple[Node, Node]:
    upstream = system(bed, room)
    downstream = system(bed, room, [upstream])
    connect(upstream, downstream)
    return upstream, downstream


def _stream(upstream: Node, downstream: Node, arrivals: Sequence[Arrival]) -> Streamed:
    publish = upstream.burst(arrivals)
    os.sync()
    with usage.peak_memory([upstream.processes(), downstream.processes()]) as peak:
        started = time.time()
        publish()
        downstream.await_products(arrivals)
    return Streamed(len(arrivals) / (max(downstream.arrival_times()) - started), peak())


def stream(system: System, directory: Path, arrivals: Sequence[Arrival]) -> Streamed:
    """Publish and relay at once."""
    with sites.sandbox(directory) as bed:
        return _stream(*_pair(system, bed, arrivals), arrivals)


def stream_when_full(system: System, directory: Path, size: int, count: int) -> Streamed:
    """The same, after such products have gone round both queues, so that each displaces another."""
    with sites.sandbox(directory) as bed:
        upstream, downstream = _pair(system, bed, room := uniform(size, 2 * count))
        bursts = sites.room_for(room) // (size * count) + 1
        for number in range(bursts):
            upstream.burst(earlier := uniform(size, count, first=number * count))()
            downstream.await_products(earlier)
        return _stream(upstream, downstream, uniform(size, count, first=bursts * count))


def latency(system: System, directory: Path, arrivals: Sequence[Arrival], speed: float = 1.0) -> list[float]:
    """Seconds from the call that publishes each product to its arrival downstream."""
    with sites.sandbox(directory) as bed:
        upstream, downstream = _pair(system, bed, arrivals)
        os.sync()
        departures = upstream.play(arrivals, speed)
        downstream.await_products(arrivals)
        return downstream.delays(departures)
