"""The work on which relay has promised to beat its peers."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from signal import SIGKILL, SIGSTOP

from benchmarks import actions, commands, fan_out, mesh, one_hop, slow_links
from benchmarks.row import RELAY, Row, Scale, Target, Unit
from benchmarks.rows.making import (
    INN,
    LDM,
    MEMORY_CEILING,
    NATS,
    NATS_TLS,
    QUICKACK,
    beside,
    duration,
    label,
    memory,
    percentile,
    real_time,
    throughput,
    times,
)
from benchmarks.workloads import MB, idd, uniform


def rows(n: Scale) -> Iterator[Row]:
    yield _drain(200, n(200_000), times(3, LDM), LDM)
    yield _drain(2000, n(100_000), times(2, LDM), LDM, INN)
    yield _drain(100_000, n(6000), times(0.6, LDM), LDM)
    yield _drain(20 * MB, n(30), times(0.6, LDM), LDM)
    yield real_time(
        "drain-idd",
        "Catch up on the IDD's mix of sizes and groups, which came one product at a time",
        beside(LDM, work=lambda system, at: one_hop.drain(system, at, idd(n(30)), singly=True)),
    )
    yield from _stream(200, n(150_000), times(2, LDM, INN, NATS), NATS)
    yield from _stream(2000, n(100_000), times(2, LDM, INN, NATS), NATS)
    yield from _stream(100_000, n(3000), times(2, INN, NATS_TLS), NATS_TLS)
    yield from _stream(20 * MB, n(15), times(2, INN, NATS_TLS), NATS_TLS)
    yield from _latency(n)
    yield Row(
        "fan-out-cpu",
        "The sender's processor time for each delivery, as 50 catch up on 2 KB products",
        Unit.MICROSECONDS,
        beside(LDM, work=lambda system, at: fan_out.drain(system, at, uniform(2000, n(20_000)), n(50))),
        (times(2, LDM),),
        lambda seconds: seconds * 1e6,
    )
    yield from _mesh(n)
    yield duration(
        "hops-20MB",
        "One product across four hops of 100 Mbit/s",
        beside(LDM, work=lambda system, at: slow_links.hops(system, at, 4, n(20) * MB)),
        times(3, LDM),
    )
    yield from _rules(n)
    yield from _commands(n)


def _drain(size: int, count: int, target: Target, *peers: str) -> Row:
    runs = beside(*peers, work=lambda system, at: one_hop.drain(system, at, uniform(size, count)))
    return throughput("drain", f"Catch up on {count:,} products over one hop", size, runs, target)


def _stream(size: int, count: int, target: Target, nats: str) -> Iterator[Row]:
    runs = beside(LDM, INN, nats, work=lambda system, at: one_hop.stream(system, at, uniform(size, count)))
    work = f"Publish and relay {count:,} products at once"
    yield throughput("stream", work, size, runs, target, rate=attrgetter("rate"))
    yield memory(f"memory-{label(size)}", "The private memory of either side meanwhile", runs)


def _latency(n: Scale) -> Iterator[Row]:
    peers = LDM, QUICKACK, INN, NATS
    runs = beside(*peers, work=lambda system, at: one_hop.latency(system, at, uniform(2000, n(1000), 200)))
    for rank in (50, 99):
        yield percentile(
            "latency", "2 KB at 200/s over one hop", rank, runs, times(50, LDM), times(0.5, NATS)
        )


def _mesh(n: Scale) -> Iterator[Row]:
    steady = partial(uniform, 2000, rate=200)
    for name, how in (("killed", SIGKILL), ("frozen", SIGSTOP)):
        yield duration(
            f"failover-{name}",
            f"The worst delay of 2 KB at 200/s when the main one of three upstreams is {name}",
            beside(LDM, work=partial(mesh.failover, arrivals=steady(n(800, 200)), how=how)),
            Target(1000),
        )
    yield Row(
        "wire-2KB",
        "Bytes on the links from three upstreams, for 2 KB at 200/s",
        Unit.PAYLOAD,
        beside(LDM, work=lambda system, at: mesh.wire_ratio(system, at, steady(n(2000)))),
        (times(1, LDM),),
    )
    yield Row(
        "wire-idd",
        "The same for the IDD's mix",
        Unit.PAYLOAD,
        beside(LDM, work=lambda system, at: mesh.wire_ratio(system, at, idd(n(10)))),
        (Target(1.05),),
    )


def _rules(n: Scale) -> Iterator[Row]:
    def row(name: str, work: str, workload: Callable[[], actions.Workload], ratio: float) -> Row:
        return Row(f"pqact-{name}", work, Unit.PRODUCTS, actions.runs(workload), (times(ratio, LDM),))

    one_rule = partial(actions.one_rule, size=2000, count=n(100_000))
    # relay appends in lumps, and a rate needs several.
    appending = partial(actions.real_rules, 2000, n(141_300, 47_100), overwriting=False)
    overwriting = partial(actions.real_rules, 2000, n(47_100, 14_130), overwriting=True)
    yield row("one-file", "One FILE rule, 2 KB", partial(one_rule, actions.ONE_FILE), 1)
    yield row("one-pipe", "One lasting PIPE, 2 KB", partial(one_rule, actions.ONE_PIPE), 1)
    yield row("real", "Real FILE rules that append, over real names", appending, 10)
    yield row("real-overwrite", "With those that overwrite too", overwriting, 10)


def _commands(n: Scale) -> Iterator[Row]:
    yield throughput(
        "insert",
        f"{n(50_000):,} files in one command",
        2000,
        {
            RELAY: lambda at: commands.insert_many(at, uniform(2000, n(50_000))),
            LDM: lambda at: commands.ldm_insert_many(at, uniform(2000, n(50_000))),
        },
        times(1, LDM),
    )
    yield duration(
        "insert-one",
        "One process for each 2 KB file",
        {
            RELAY: lambda at: commands.insert_one(at, uniform(2000, n(15))),
            LDM: lambda at: commands.ldm_insert_one(at, uniform(2000, n(15))),
            "import click": lambda _: commands.import_click(n(15)),
        },
        times(0.5, "import click"),
    )
    yield Row(
        "memory-4GB",
        "The private memory of the inserter or either daemon, for one product",
        Unit.MEMORY,
        {RELAY: lambda at: commands.peak_memory(at, n(4000) * MB) / MB},
        (MEMORY_CEILING,),
    )
