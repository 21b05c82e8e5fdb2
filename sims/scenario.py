"""Scenario files. docs/simulator.md describes each key."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from relay import limits
from relay.errors import RelayError
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import parse_patterns

BUILT_IN = Path(__file__).parent / "scenarios"

Seconds = Annotated[float, Meta(ge=0, le=limits.DAY)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Count = Annotated[int, Meta(ge=1, le=limits.MEMBERS)]
Span = Seconds | Annotated[list[Seconds], Meta(min_length=2, max_length=2)]
"""A time, or the bounds between which one is drawn."""
FaultKind = Literal["crash", "power-cut", "freeze", "partition", "skew"]
ModelName = Literal["ldm", "nntp"]


class Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Sites(Table, frozen=True):
    name: Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9-]{0,40}\Z")]
    count: Count = 1
    want: str | Annotated[list[str], Meta(min_length=1)] = "*"
    reader: bool = False
    listens: bool = True
    peers: list[str] | None = None
    max_downstreams: Count = 2000
    position: tuple[Annotated[float, Meta(ge=-90, le=90)], Annotated[float, Meta(ge=-180, le=180)]] | None = (
        None
    )
    mbits: Positive = 1000
    delay: Seconds = 0.0005
    loss: Annotated[float, Meta(ge=0, le=0.2)] = 0.0

    @property
    def names(self) -> list[str]:
        return [self.name] if self.count == 1 else [f"{self.name}-{n + 1}" for n in range(self.count)]

    @property
    def wants(self) -> list[str]:
        return [self.want] if isinstance(self.want, str) else self.want


class Workload(Table, frozen=True):
    origins: str
    groups: str = "*"
    trace: str | None = None
    speed: Positive = 1.0
    groups_per_feed: Count | None = None
    burst: Annotated[int, Meta(ge=1, le=limits.BUNDLE_PRODUCTS)] = 1


class Fault(Table, frozen=True):
    kind: FaultKind
    at: Span
    lasts: Span = limits.DAY
    sites: str = "*"
    share: Annotated[float, Meta(gt=0, le=1)] | None = None
    times: Count = 1
    by: Annotated[float, Meta(ge=-limits.DAY, le=limits.DAY)] = 60.0


class Scenario(Table, frozen=True):
    sites: Annotated[list[Sites], Meta(min_length=1)]
    title: str = ""
    seed: int = 1
    joining: Seconds = 10.0
    warm_up: Seconds = 5.0
    duration: Annotated[float, Meta(gt=0, le=limits.DAY)] = 30.0
    healing: Seconds = 120.0
    warm_start: bool = False
    models: tuple[ModelName, ...] = ("ldm", "nntp")
    workload: list[Workload] = []
    faults: list[Fault] = []

    @property
    def start(self) -> float:
        """When measuring starts. Faults are timed from then."""
        return self.joining + self.warm_up

    def named(self, pattern: str) -> list[str]:
        return [name for kind in self.sites for name in kind.names if matches(name, pattern)]


def matches(name: str, pattern: str) -> bool:
    return any(fnmatchcase(name, glob.strip()) for glob in pattern.split(","))


def load_scenario(argument: str) -> Scenario:
    """From a file, or by the name of a built-in one."""
    path = Path(argument) if Path(argument).is_file() else BUILT_IN / f"{argument}.toml"
    if not path.is_file():
        known = ", ".join(sorted(each.stem for each in BUILT_IN.glob("*.toml")))
        raise RelayError(f"There is no scenario {argument}. Give a TOML file, or one of: {known}.")
    try:
        scenario = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Scenario)
        _check(scenario)
    except (OSError, ValueError, RelayError) as error:
        problem = str(error).replace("`$.", "`").replace("Object contains unknown field", "unknown key")
        raise RelayError(f"{path}: {problem.rstrip('.')}. docs/simulator.md lists the keys.") from None
    workload = [
        msgspec.structs.replace(each, trace=each.trace and str(path.parent / each.trace))
        for each in scenario.workload
    ]
    return msgspec.structs.replace(scenario, title=scenario.title or path.stem, workload=workload)


def _check(scenario: Scenario) -> None:
    names = scenario.named("*")
    readers = {name for kind in scenario.sites if kind.reader for name in kind.names}
    closed = readers | {name for kind in scenario.sites if not kind.listens for name in kind.names}
    if len(set(names)) < len(names):
        raise RelayError("two sites have the same name")
    if names[0] in readers:
        raise RelayError("the first site founds the network, so it cannot be a reader")
    for kind in scenario.sites:
        for want in kind.wants:
            parse_subscription(want)
        for peer in kind.peers or ():
            if peer not in names or peer in closed:
                raise RelayError(f"{kind.name} has the peer {peer!r}, which is not a site that listens")
    for pattern in [*(each.origins for each in scenario.workload), *(each.sites for each in scenario.faults)]:
        if not scenario.named(pattern):
            raise RelayError(f"{pattern!r} matches no site. Several of a kind are named NAME-1, NAME-2")
    for workload in scenario.workload:
        parse_patterns(workload.groups)
        if readers.intersection(scenario.named(workload.origins)):
            raise RelayError(f"the origins {workload.origins!r} include a reader, which cannot publish")
