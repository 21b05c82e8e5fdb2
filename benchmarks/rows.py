"""What is measured, beside which peer, and with what target."""

import signal
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks import (
    actions,
    archive,
    commands,
    ldm,
    ldm_gateway,
    mesh,
    mqtt,
    namespaces,
    nntp_gateway,
    one_hop,
    reopen,
    slow_links,
    views,
    watch,
    web,
)
from benchmarks.sites import MB, uniform
from relay.demo.workload import PRODUCTS_PER_SECOND, Arrival, idd_mix

Measure = Callable[[Path], float]
_SLOW_LINK = 100_000_000


class Row(NamedTuple):
    name: str
    unit: str
    target: str
    relay: Measure
    ldm: Measure | None = None
    other: Measure | None = None
    """A yardstick that is not LDM."""


def _idd(seconds: float) -> list[Arrival]:
    """A fresh draw each time, so that nothing is tuned to one."""
    return list(takewhile(lambda arrival: arrival.time < seconds, idd_mix(Random())))


def _steady(seconds: int) -> list[Arrival]:
    return list(uniform(2000, 200 * seconds, rate=200))


def _drain(label: str, size: int, count: int, target: str) -> Row:
    unit, scale = ("MB/s", size / MB) if size >= 100_000 else ("products/s", 1)
    return Row(
        f"drain-{label}",
        unit,
        target,
        lambda at: one_hop.drain(at, list(uniform(size, count))) * scale,
        lambda at: ldm.drain(at, size, count) * scale,
    )


def _latency(percentile: int, target: str) -> Row:
    def measure(run: Callable[[Path, int, float, int], list[float]], at: Path) -> float:
        return quantiles(run(at, 2000, 200, 1000), n=100)[percentile - 1] * 1000

    return Row(
        f"latency-p{percentile}",
        "ms",
        target,
        partial(measure, one_hop.latency),
        partial(measure, ldm.latency),
    )


def _hops(run: Callable[[Path, Sequence[namespaces.Host], int], float], at: Path) -> float:
    with namespaces.chain(5, _SLOW_LINK) as chain:
        return run(at, chain, 20 * MB)


def _urgent(hops: int, at: Path) -> float:
    backlog = [*uniform(100_000, 5000, group="idd.small"), *uniform(20 * MB, 25, group="idd.large")]
    with namespaces.chain(hops + 1, _SLOW_LINK) as chain:
        return max(slow_links.urgent(at, chain, backlog, 50)) * 1000


def _long(size: int, at: Path) -> float:
    return slow_links.long_drain(at, list(uniform(size, 1000 * MB // size)), 0.1) * 8 / MB


def _actions(label: str, workload: Callable[[], actions.Workload], target: str) -> Row:
    return Row(
        f"pqact-{label}",
        "products/s",
        target,
        lambda at: actions.relay_rate(at, workload()),
        lambda at: actions.ldm_rate(at, workload()),
    )


def _ldm_gateway(way: str, label: str, size: int, count: int) -> Row:
    run = ldm_gateway.inbound if way == "in" else ldm_gateway.outbound
    return Row(
        f"ldm-{way}-{label}",
        "products/s",
        "toward 1x LDM",
        lambda at: run(at, list(uniform(size, count))),
        lambda at: ldm.drain(at, size, count),
    )


def _nntp(way: str, label: str) -> Row:
    rate = partial(nntp_gateway.rate, way, *nntp_gateway.WORKLOADS[label])
    return Row(f"nntp-{way}-{label}", "products/s", "", rate, other=partial(rate, of_inn=True))


def _mqtt(way: str, label: str, size: int, count: int) -> Row:
    bridge, bare = (mqtt.bridge_in, mqtt.bare_in) if way == "in" else (mqtt.bridge_out, mqtt.bare_out)
    return Row(
        f"mqtt-{way}-{label}",
        "products/s",
        "0.8x paho",
        lambda at: bridge(at, size, count),
        other=lambda at: bare(at, size, count),
    )


_WAYS = ("in", "out")

ROWS = (
    _drain("200B", 200, 200_000, "3x LDM"),
    _drain("2KB", 2000, 200_000, "2x LDM"),
    _drain("100KB", 100_000, 8000, "0.6x LDM"),
    _drain("20MB", 20 * MB, 40, "0.6x LDM"),
    Row(
        "drain-trickled-2KB",
        "products/s",
        "",
        lambda at: one_hop.drain(at, list(uniform(2000, 10_000)), singly=True),
    ),
    Row(
        "drain-idd",
        "x real time",
        "20",
        lambda at: one_hop.drain(at, _idd(45), singly=True) / PRODUCTS_PER_SECOND,
    ),
    Row("stream-200B", "products/s", "", lambda at: one_hop.stream(at, list(uniform(200, 200_000)))),
    Row("stream-2KB", "products/s", "", lambda at: one_hop.stream(at, list(uniform(2000, 100_000)))),
    Row("stream-100KB", "MB/s", "", lambda at: one_hop.stream(at, list(uniform(100_000, 4000))) / 10),
    _latency(50, "about 1 ms"),
    _latency(99, ""),
    Row("memory-drain", "MB", "150", lambda at: one_hop.drain_memory(at, list(uniform(2000, 400_000))) / MB),
    Row("memory-4GB", "MB", "150", lambda at: commands.peak_memory(at, 4000 * MB) / MB),
    Row("wire-idd", "x payload", "1.05", lambda at: mesh.wire_ratio(at, _idd(20))),
    Row("wire-2KB", "x payload", "1.25", lambda at: mesh.wire_ratio(at, _steady(10))),
    Row("failover-killed", "ms", "1000", lambda at: mesh.failover(at, _steady(6), signal.SIGKILL) * 1000),
    Row("failover-frozen", "ms", "1000", lambda at: mesh.failover(at, _steady(6), signal.SIGSTOP) * 1000),
    Row("failover-frozen-idd", "ms", "1000", lambda at: mesh.failover(at, _idd(8), signal.SIGSTOP) * 1000),
    Row("hops-20MB", "s", "3x LDM", partial(_hops, slow_links.hops), partial(_hops, ldm.hops)),
    Row("urgent-1-hop", "ms", "50", partial(_urgent, 1)),
    Row("urgent-4-hops", "ms", "", partial(_urgent, 4)),
    Row("long-link-100KB", "Mbit/s", "", partial(_long, 100_000)),
    Row("long-link-20MB", "Mbit/s", "", partial(_long, 20 * MB)),
    Row(
        "insert-many",
        "files/s",
        "1x LDM",
        lambda at: commands.insert_many(at, 2000, 50_000),
        lambda at: commands.ldm_insert_many(at, 2000, 50_000),
    ),
    Row(
        "insert-one",
        "ms",
        "0.5x import click",
        lambda at: commands.insert_one(at) * 1000,
        other=lambda _: commands.import_click() * 1000,
    ),
    Row("read-2KB", "files/s", "", lambda at: commands.read_backlog(at, 2000, 50_000)),
    Row("read-20MB", "MB/s", "", lambda at: commands.read_backlog(at, 20 * MB, 25) * 20),
    _actions("one-file", partial(actions.one_rule, actions.ONE_FILE, 2000, 100_000), "1x LDM"),
    _actions("one-pipe", partial(actions.one_rule, actions.ONE_PIPE, 2000, 100_000), "1x LDM"),
    _actions("real", partial(actions.real_rules, 2000, 47_100, overwriting=False), "10x LDM"),
    _actions("real-overwrite", partial(actions.real_rules, 2000, 47_100, overwriting=True), "10x LDM"),
    Row("watch-backlog", "files/s", "", lambda at: watch.watch_backlog(at, 2000, 20_000)[0]),
    Row("watch-many", "files/s", "", lambda at: watch.watch_many(at, 2000, 20_000)),
    Row("watch-delay", "ms", "", lambda at: median(watch.watch_delays(at, 2000, 400, 200)) * 1000),
    Row("archive-query", "ms", "50", lambda at: archive.archive_query(at)[0] * 1000),
    Row("reopen-100GB", "s", "seconds", reopen.reopen),
    *(
        _ldm_gateway(way, *each)
        for way in _WAYS
        for each in (("2KB", 2000, 100_000), ("100KB", 100_000, 5000))
    ),
    Row(
        "ldm-in-idd", "x real time", "20", lambda at: ldm_gateway.inbound(at, _idd(30)) / PRODUCTS_PER_SECOND
    ),
    Row(
        "ldm-out-idd",
        "x real time",
        "20",
        lambda at: ldm_gateway.outbound(at, _idd(30)) / PRODUCTS_PER_SECOND,
    ),
    *(_nntp(way, label) for way in (*_WAYS, "read") for label in nntp_gateway.WORKLOADS),
    *(_mqtt(way, *each) for way in _WAYS for each in (("200B", 200, 15_000), ("1MB", MB, 150))),
    Row("views-bundled", "s", "0.5", partial(views.slowest, per_bundle=500)),
    Row("views-trickled", "s", "0.5", partial(views.slowest, per_bundle=1)),
    Row("web-watched", "x unwatched", "0.95", web.watched_stream),
    Row("web-cost", "% of a core", "5", lambda at: web.watching_cost(at)[0] * 100),
    Row("web-2KB", "products/s", "", lambda at: web.downloads(at, 2000, 4000)),
    Row("web-20MB", "MB/s", "", lambda at: web.downloads(at, 20 * MB, 25) * 20),
)
