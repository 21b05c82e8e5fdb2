"""What is published, and when: the IDD mix, or a trace."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

from relay import limits
from relay.demo.workload import Arrival, idd_mix
from relay.errors import RelayError
from relay.subscriptions.patterns import parse_patterns
from sims.scenario import Scenario, Workload

_INGEST_SPREAD = 0.05  # Sites that ingest one broadcast publish a product within this of each other.


class Publication(NamedTuple):
    time: float
    group: str
    products: list[tuple[str, int]]
    """Names and sizes. They go into one bundle."""
    origins: dict[str, float]
    """Who publishes it, and when."""


def publications(scenario: Scenario, seed: int) -> list[Publication]:
    planned = [
        publication
        for index, workload in enumerate(scenario.workload)
        for publication in _of_workload(scenario, workload, index, Random(f"workload {index} {seed}"))
    ]
    return sorted(planned, key=lambda each: each.time)


def _of_workload(scenario: Scenario, workload: Workload, index: int, random: Random) -> Iterator[Publication]:
    groups, origins = parse_patterns(workload.groups), scenario.named(workload.origins)
    speed, length = workload.speed, scenario.warm_up + scenario.duration
    arrivals = _replay(Path(workload.trace), speed) if workload.trace else idd_mix(random, speed)
    for number, arrival in enumerate(takewhile(lambda each: each.time < length, arrivals)):
        group, moment = arrival.group, scenario.joining + arrival.time
        if workload.groups_per_feed and not workload.trace:
            group = f"{group[:-3]}{int(group[-3:]) % workload.groups_per_feed:03}"
        if group in groups:
            count = min(workload.burst, max(1, limits.CHUNK_BYTES // max(1, arrival.size)))
            products = [(f"{arrival.name} {index}.{number}.{each}", arrival.size) for each in range(count)]
            lags = [0.0, *(random.uniform(0, _INGEST_SPREAD) for _ in origins[1:])]
            random.shuffle(lags)
            times = {origin: moment + lag for origin, lag in zip(origins, lags, strict=True)}
            yield Publication(moment, group, products, times)


def _replay(path: Path, speed: float) -> Iterator[Arrival]:
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError as error:
        raise RelayError(f"Cannot read the trace {path}: {error.strerror}.") from None
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and not line.startswith(("#", "created_unix")):
                rows.append(_read_row(line))
        except ValueError:
            raise RelayError(
                f"{path}:{number}: not a line of a trace. Give Unix time, feed, bytes, sequence and name "
                "with tabs between, or bytes and YYYYMMDDhhmmss.sss."
            ) from None
    rows.sort()
    return (row._replace(time=(row.time - rows[0].time) / speed) for row in rows)


def _read_row(line: str) -> Arrival:
    if "\t" in line:
        created, feed, size, _, name = line.split("\t", 4)
        row = Arrival(
            float(created), "idd." + re.sub(r"[^a-z0-9]+", "-", feed.lower() or "-"), name, int(size)
        )
    else:
        size, created = line.split()
        moment = datetime.strptime(created, "%Y%m%d%H%M%S.%f").replace(tzinfo=UTC)
        row = Arrival(moment.timestamp(), "idd.trace", created, int(size))
    if not (math.isfinite(row.time) and 0 <= row.size <= limits.PRODUCT_BYTES):
        raise ValueError(line)
    return row
