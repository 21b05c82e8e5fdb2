"""What has flowed through a site, by group. It is counted once for each bundle, and kept across restarts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from pathlib import Path

import msgspec
from msgspec import Struct, field

from relay import limits
from relay.files import replacing
from relay.insight.meters import Histogram, Meter, Series, Window, add_latencies
from relay.insight.rhythm import Rhythm
from relay.insight.snapshot import Group
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Kind, Record
from relay.reports import log

STATISTICS_FILE = "statistics.v1"

_SAMPLE_INTERVAL = 10.0
_HANDFUL = 10
_LEAST_WATCH = 10.0
_WEATHER = re.compile(r"warn|watch|advis|alert|severe|tornado|tsunami|tropical|hurricane|lightning|quake")


class Passing(Struct, gc=False):
    """What is counted of a bundle. It has no bodies, so it can wait to be counted with others."""

    network: bytes
    group: str
    received: float
    sealed: float
    names: list[bytes]
    sizes: list[int]
    created: list[float]
    is_echo: bool
    """It had come through another network."""

    @classmethod
    def of(cls, entry: Entry, received: float) -> Passing:
        bundle = entry.bundle
        columns = bundle.columns
        names, sizes, created = columns.names, columns.sizes, columns.created
        if bundle.absent:
            present = bundle.present
            names = [names[index] for index in present]
            sizes, created = [sizes[index] for index in present], [created[index] for index in present]
        is_echo = len(entry.hidden) >= len(sizes)
        return cls(
            entry.network, bundle.group, received, bundle.header.sealed, names, sizes, created, is_echo
        )


class Tracked(Struct, array_like=True, gc=False):
    """One group of one network."""

    name: str
    first: float
    rhythm: Rhythm
    meter: Meter = field(default_factory=Meter)
    hours: dict[int, list[int]] = {}
    """Products and bytes by the hour of their sealing, so that a backlog counts for when it was made."""
    samples: list[bytes] = []
    sampled: float = 0.0

    def add(self, run: Sequence[Passing], uptime: float) -> tuple[int, int, Histogram]:
        now, all_products, all_bytes = run[-1].received, 0, 0
        histogram: Histogram = {}
        for each in run:
            products, size = len(each.sizes), sum(each.sizes)
            all_products += products
            all_bytes += size
            add_latencies(histogram, each.created, each.received)
            self._add_to_hour(each.sealed if each.sealed < now else now, products, size)
        self.meter.add(now, all_products, all_bytes, histogram)
        if self.rhythm.last != uptime:
            self.rhythm.beat(uptime)
        if len(self.samples) < limits.STATISTICS_SAMPLES or abs(now - self.sampled) > _SAMPLE_INTERVAL:
            self._sample([name for each in run[-limits.STATISTICS_SAMPLES :] for name in each.names], now)
        return all_products, all_bytes, histogram

    def _add_to_hour(self, sealed: float, products: int, size: int) -> None:
        if totals := self.hours.get(hour := int(sealed // limits.HOUR)):
            totals[0] += products
            totals[1] += size
        else:
            self.hours[hour] = [products, size]
            if len(self.hours) > 25:
                del self.hours[min(self.hours)]
        if sealed < self.first:
            self.first = sealed

    def _sample(self, names: list[bytes], now: float) -> None:
        newest = [name[: limits.STATISTICS_NAME_BYTES] for name in names[-limits.STATISTICS_SAMPLES :]]
        self.samples = list(dict.fromkeys(self.samples + newest))[-limits.STATISTICS_SAMPLES :]
        self.sampled = now

    def usual_pause(self, *, urgent: bool) -> float | None:
        return self.rhythm.usual_pause(may_be_weather=urgent or bool(_WEATHER.search(self.name)))


class Statistics(Struct):
    began: float
    position: int = 0
    """The queue's records below this have been counted."""
    uptime: float = 0.0
    """For how long the daemon has run in all. A group is not silent while nobody listens."""
    total: Meter = field(default_factory=Meter)
    hour: Series = field(default_factory=lambda: Series(10.0, 360, Window()))
    day: Series = field(default_factory=lambda: Series(300.0, 288, Window()))
    groups: dict[tuple[bytes, str], Tracked] = {}

    def count(self, passings: Sequence[Passing]) -> None:
        """They all came within a second or so."""
        runs: defaultdict[tuple[bytes, str, bool], list[Passing]] = defaultdict(list)
        for each in passings:
            if each.sizes:
                runs[each.network, each.group, each.is_echo].append(each)
        total = Window()
        for (network, name, is_echo), run in runs.items():
            group = self.groups.get((network, name)) or self._track(network, name, run[0].received)
            counts = group.add(run, self.uptime)
            if not is_echo:
                total.add(*counts)
        for meter in (self.total, self.hour, self.day) if total.products else ():
            meter.add(passings[-1].received, total.products, total.bytes, total.latencies)

    def _track(self, network: bytes, name: str, now: float) -> Tracked:
        groups = self.groups
        if len(groups) >= limits.STATISTICS_GROUPS:
            for key in nsmallest(len(groups) // 10 + 1, groups, key=lambda key: groups[key].rhythm.last):
                del groups[key]
        groups[network, name] = Tracked(name, now, Rhythm(self.uptime, self.uptime))
        return groups[network, name]

    def is_quiet(self, group: Tracked, *, urgent: bool) -> bool:
        if self.uptime - group.rhythm.last <= limits.QUIET_LEAST:
            return False
        usual = group.usual_pause(urgent=urgent)
        return usual is not None and group.rhythm.is_quiet(usual, self.uptime)

    def describe(self, group: Tracked, now: float, *, taken: bool = True, urgent: bool = False) -> Group:
        oldest = int(now // limits.HOUR) - 24
        hours = [totals for hour, totals in group.hours.items() if hour >= oldest]
        # One early product must not be taken for the first of a flood.
        least = min(now - self.began, limits.HOUR) if group.meter.products < _HANDFUL else 0.0
        watched = max(now - max(group.first, oldest * limits.HOUR), least, _LEAST_WATCH)
        products, size = (
            sum(totals[column] for totals in hours) * limits.HOUR / watched for column in (0, 1)
        )
        described = Group(
            group.name,
            hourly_products=products,
            hourly_bytes=size,
            peak_hourly_bytes=max([size, *(totals[1] for totals in hours)]),
            watched=watched,
            samples=[name.decode(errors="backslashreplace") for name in reversed(group.samples)],
            usual_pause=group.usual_pause(urgent=urgent),
            quiet=taken and self.is_quiet(group, urgent=urgent),
            taken=taken,
        )
        group.meter.fill(described, now)
        return described


def entries_between(
    queue: Log, start: int, end: int, containing: bytes = b""
) -> Iterator[tuple[Record, Entry]]:
    """For what came while the daemon was stopped, or just before it was killed."""
    for record in queue.records(start, end):
        if (
            record.kind == Kind.ENTRY
            and containing in record.meta
            and not (entry := Entry.load(record)).cached
        ):
            yield record, entry


def load_statistics(directory: Path, now: float) -> Statistics:
    try:
        return msgspec.msgpack.decode((directory / STATISTICS_FILE).read_bytes(), type=Statistics)
    except FileNotFoundError:
        pass
    except msgspec.DecodeError, UnicodeError:
        log.warning("%s is damaged, so the statistics start afresh", directory / STATISTICS_FILE)
    return Statistics(now)


def save_statistics(directory: Path, encoded: bytes) -> None:
    with replacing(directory / STATISTICS_FILE, mode=0o600) as file:
        file.write(encoded)
