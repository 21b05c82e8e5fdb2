"""One hop over loopback: draining a backlog, streaming, and latency."""

import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import sites
from benchmarks.sites import MB
from relay.demo.workload import Arrival

_ROOM_PER_PRODUCT = 64
_ROOM_PER_SEAL = 400


def _room_for(arrivals: Sequence[Arrival], *, singly: bool = False) -> int:
    overhead = _ROOM_PER_SEAL if singly else _ROOM_PER_PRODUCT
    return int(1.05 * sum(arrival.size + overhead for arrival in arrivals)) + 16 * MB


def drain(directory: Path, arrivals: Sequence[Arrival], *, singly: bool = False) -> float:
    """Products a second from the first bundle's arrival to the last, as a new downstream catches up."""
    room = _room_for(arrivals, singly=singly)
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", room)
        downstream = sites.add_site(sandbox, "downstream", room, [upstream])
        upstream.start()
        sites.fill(upstream, arrivals, singly=singly)
        expected = downstream.count() + len(arrivals)
        downstream.start()
        sites.await_count(downstream, expected)
        times = [product.received for _, product in sites.delivered(upstream, downstream)]
    return (len(times) - times.count(times[0])) / (times[-1] - times[0])


def drain_memory(directory: Path, arrivals: Sequence[Arrival]) -> int:
    """The most private memory that either daemon uses during a drain."""
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", _room_for(arrivals))
        downstream = sites.add_site(sandbox, "downstream", _room_for(arrivals), [upstream])
        upstream.start()
        sites.fill(upstream, arrivals)
        expected, peak = downstream.count() + len(arrivals), 0
        downstream.start()
        while downstream.status() and downstream.count() < expected:
            peak = max(peak, *(sites.private_memory(site.process) for site in sandbox.sites))
            time.sleep(0.01)
        return peak


def stream(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second from the first insert to the last arrival, published and relayed at once."""
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", _room_for(arrivals) * 2)
        downstream = sites.add_site(sandbox, "downstream", _room_for(arrivals) * 2, [upstream])
        sandbox.start()
        sites.await_links(downstream, 1)
        expected, started = downstream.count() + len(arrivals), time.time()
        sites.fill(upstream, arrivals)
        sites.await_count(downstream, expected)
        return len(arrivals) / (sites.delivered(upstream, downstream)[-1][1].received - started)


def latency(directory: Path, size: int, rate: float, count: int) -> list[float]:
    """Seconds from the call that publishes each product to its arrival downstream."""
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", 32 * MB)
        downstream = sites.add_site(sandbox, "downstream", 32 * MB, [upstream])
        sandbox.start()
        sites.await_links(downstream, 1)
        expected = downstream.count() + count
        sites.play(upstream, sites.uniform(size, count, rate))
        sites.await_count(downstream, expected)
        return [product.received - product.created for _, product in sites.delivered(upstream, downstream)]
