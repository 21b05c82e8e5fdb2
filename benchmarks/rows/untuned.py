"""Work that nothing was tuned for: real traffic, awkward backlogs, crowds and slow links."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from signal import SIGSTOP

from benchmarks import fan_out, mesh, one_hop, readers, reopen, slow_links, traces
from benchmarks.row import RELAY, Row, Run, Scale, Target, Unit
from benchmarks.rows.making import (
    LDM,
    QUICKACK,
    beside,
    duration,
    label,
    memory,
    percentile,
    throughput,
)
from benchmarks.workloads import MB, idd, uniform
from relay.demo.workload import Arrival

_TRACE = 4406
_RATE = attrgetter("rate")


def rows(n: Scale) -> Iterator[Row]:
    yield from _real(n)
    small = partial(uniform, 2000)
    yield _drain("trickled-2KB", "A backlog that came one at a time", partial(small, n(10_000)), singly=True)
    yield _drain(
        "split-2KB", "A backlog of which every other is wanted", partial(small, n(100_000)), "[02468]$"
    )
    yield _full_queue(200, n(50_000))
    yield _full_queue(2000, n(50_000))
    yield _full_queue(20 * MB, n(10))
    yield from _served(
        "fan-out-live",
        "2 KB at 50/s to 50 downstream servers",
        beside(LDM, work=lambda system, at: fan_out.live(system, at, small(n(500), 50), n(50))),
    )
    yield from _served(
        "crowd",
        "2 KB at 10/s among 1,250 readers with different subscriptions",
        {RELAY: lambda at: readers.crowd(at, n(1250), 2000, n(200, 100), 10)},
    )
    yield duration(
        "failover-idd",
        "The worst delay of the IDD's mix when the main one of three upstreams is frozen",
        beside(LDM, work=lambda system, at: mesh.failover(system, at, idd(n(8)), SIGSTOP)),
        Target(1000),
    )
    yield _urgent("urgent-1-hop", 1, n, Target(50))
    yield _urgent("urgent-4-hops", 4, n)
    yield _long_link(100_000, n(10_000))
    yield _long_link(20 * MB, n(50))
    yield Row(
        "reopen-100GB",
        "Reopen a full queue after a crash, uncached",
        Unit.SECONDS,
        {RELAY: lambda at: reopen.reopen(at, n(reopen.BUNDLES, reopen.STREAMS))},
    )


def _drain(
    name: str, work: str, load: Callable[[], Sequence[Arrival]], names: str = "", *, singly: bool = False
) -> Row:
    runs = beside(LDM, work=lambda system, at: one_hop.drain(system, at, load(), singly=singly, names=names))
    return Row(name, work, Unit.PRODUCTS, runs)


def _real(n: Scale) -> Iterator[Row]:
    trace, names = partial(traces.idd, n(_TRACE, 400)), partial(traces.names, n(10 * _TRACE), 2000)
    grids = partial(traces.ngrid, n(5000))
    yield _drain("real-idd", "Catch up on real IDD traffic, in fine groups", trace, singly=True)
    yield _drain("real-idd-filtered", "The same through a filter on names", trace, traces.CHOOSY, singly=True)
    yield _drain("real-ngrid", "Catch up on model grids of real sizes", grids, singly=True)
    yield _drain("real-names", "Catch up on a burst of 2 KB with real names and groups", names)
    yield _drain("real-names-filtered", "The same through a filter that splits bundles", names, traces.CHOOSY)
    runs = beside(LDM, work=lambda system, at: one_hop.stream(system, at, names()))
    yield Row("real-names-stream", "Publish and relay that burst at once", Unit.PRODUCTS, runs, figure=_RATE)
    runs = beside(LDM, QUICKACK, work=lambda system, at: one_hop.latency(system, at, trace(), speed=5))
    for rank in (50, 99):
        yield percentile("real-latency", "Real IDD traffic at five times its pace, over one hop", rank, runs)


def _full_queue(size: int, count: int) -> Row:
    runs = beside(LDM, work=partial(one_hop.stream_when_full, size=size, count=count))
    return throughput(
        "full-queue", "Publish and relay through queues full of the same", size, runs, rate=_RATE
    )


def _served(name: str, work: str, runs: Mapping[str, Run]) -> Iterator[Row]:
    for rank in (50, 99):
        yield percentile(name, work, rank, runs, delays=attrgetter("delays"))
    cost = "The sender's processor time for each delivery meanwhile"
    yield Row(f"{name}-cpu", cost, Unit.MICROSECONDS, runs, figure=lambda served: served.cost * 1e6)
    yield memory(f"{name}-memory", "The sender's private memory", runs)


def _urgent(name: str, hops: int, n: Scale, *targets: Target) -> Row:
    def backlog() -> list[Arrival]:
        small = uniform(100_000, n(5000, 500), group="idd.small")
        return small + uniform(20 * MB, n(25), group="idd.large", first=len(small))

    work = "The worst delay of a bulletin while 1 GB drains over each hop of 100 Mbit/s"
    return duration(name, work, {RELAY: lambda at: slow_links.urgent(at, hops, backlog(), n(50))}, *targets)


def _long_link(size: int, count: int) -> Row:
    return Row(
        f"long-link-{label(size)}",
        "One subscription through a proxy that adds a 100 ms round trip",
        Unit.MEGABITS,
        {RELAY: lambda at: slow_links.long_drain(at, uniform(size, count), 0.1) * size * 8 / MB},
    )
