"""Shorthands for the tables of rows."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchmarks.row import RELAY, Row, Run, Target, Unit
from benchmarks.systems.inn import Inn
from benchmarks.systems.ldm import Ldm, QuickackLdm
from benchmarks.systems.nats import Nats, TlsNats
from benchmarks.systems.node import System
from benchmarks.systems.relay import Relay
from benchmarks.workloads import MB
from relay.demo.workload import PRODUCTS_PER_SECOND

LDM, QUICKACK, INN, NATS, NATS_TLS = "LDM", "LDM quickack", "INN", "NATS", "NATS TLS"
MEMORY_CEILING = Target(150)

_SYSTEMS: dict[str, System] = {
    RELAY: Relay,
    LDM: Ldm,
    QUICKACK: QuickackLdm,
    INN: Inn,
    NATS: Nats,
    NATS_TLS: TlsNats,
}


def beside(*peers: str, work: Callable[[System, Path], Any]) -> dict[str, Run]:
    """The same work for relay and for these peers."""
    return {name: partial(work, _SYSTEMS[name]) for name in (RELAY, *peers)}


def times(ratio: float, *peers: str) -> Target:
    return Target(ratio, peers)


def label(size: int) -> str:
    return f"{size // MB}MB" if size >= MB else f"{size // 1000}KB" if size >= 1000 else f"{size}B"


def throughput(
    name: str,
    work: str,
    size: int,
    runs: Mapping[str, Run],
    *targets: Target,
    rate: Callable[[Any], float] = float,
) -> Row:
    """For runs that give products a second. Large products are shown as MB/s."""
    unit, factor = (Unit.MEGABYTES, size / MB) if size >= 100_000 else (Unit.PRODUCTS, 1)
    return Row(f"{name}-{label(size)}", work, unit, runs, targets, lambda outcome: rate(outcome) * factor)


def duration(name: str, work: str, runs: Mapping[str, Run], *targets: Target) -> Row:
    """For runs that give seconds."""
    return Row(name, work, Unit.MILLISECONDS, runs, targets, lambda seconds: seconds * 1000)


def real_time(name: str, work: str, runs: Mapping[str, Run]) -> Row:
    """For runs that give products a second of the IDD's mix."""
    return Row(name, work, Unit.REAL_TIME, runs, (Target(20),), lambda rate: rate / PRODUCTS_PER_SECOND)


def percentile(
    name: str,
    work: str,
    rank: int,
    runs: Mapping[str, Run],
    *targets: Target,
    delays: Callable[[Any], list[float]] = list,
) -> Row:
    def figure(outcome: Any) -> float:
        return quantiles(delays(outcome), n=100, method="inclusive")[rank - 1] * 1000

    return Row(f"{name}-p{rank}", work, Unit.MILLISECONDS, runs, targets, figure)


def memory(name: str, work: str, runs: Mapping[str, Run]) -> Row:
    """For runs that give something with a `memory`."""
    return Row(name, work, Unit.MEMORY, runs, (MEMORY_CEILING,), lambda outcome: outcome.memory / MB)
