"""What has flowed through a site, by group. It is counted once for each bundle, and kept across restarts."""

import re
from collections.abc import Iterator
from heapq import nsmallest
from pathlib import Path

import msgspec
from msgspec import Struct, field

from relay.files import replacing
from relay.insight import limits
from relay.insight.meters import Meter, Series, Window, latencies
from relay.insight.rhythm import Rhythm
from relay.insight.snapshot import Group
from relay.limits import HOUR
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Kind, Record
from relay.reports import log

STATISTICS_FILE = "statistics.v1"

_SAMPLE_INTERVAL = 10.0
_HANDFUL = 10
_LEAST_WATCH = 10.0
_WEATHER = re.compile(r"warn|watch|advis|alert|severe|tornado|tsunami|tropical|hurricane|lightning|quake")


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

    def add_to_hour(self, sealed: float, products: int, size: int) -> None:
        if totals := self.hours.get(hour := int(sealed // HOUR)):
            totals[0] += products
            totals[1] += size
        else:
            self.hours[hour] = [products, size]
            if len(self.hours) > 25:
                del self.hours[min(self.hours)]
        if sealed < self.first:
            self.first = sealed

    def sample(self, names: list[bytes], now: float) -> None:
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

    def count(self, entry: Entry, now: float) -> None:
        bundle = entry.bundle
        columns = bundle.columns
        names, sizes, created = columns.names, columns.sizes, columns.created
        if bundle.absent:
            if not (present := bundle.present):
                return
            names = [names[index] for index in present]
            sizes, created = [sizes[index] for index in present], [created[index] for index in present]
        products, size, histogram = len(names), sum(sizes), latencies(created, now)
        group = self.groups.get((entry.network, bundle.group)) or self._track(entry, now)
        group.meter.add(now, products, size, histogram)
        group.add_to_hour(min(bundle.header.sealed, now), products, size)
        if group.rhythm.last != self.uptime:
            group.rhythm.beat(self.uptime)
        if len(group.samples) < limits.STATISTICS_SAMPLES or abs(now - group.sampled) > _SAMPLE_INTERVAL:
            group.sample(names, now)
        if len(entry.hidden) < products:
            self.total.add(now, products, size, histogram)
            self.hour.add(now, products, size, histogram)
            self.day.add(now, products, size, histogram)

    def _track(self, entry: Entry, now: float) -> Tracked:
        groups, name = self.groups, entry.bundle.group
        if len(groups) >= limits.STATISTICS_GROUPS:
            for key in nsmallest(len(groups) // 10 + 1, groups, key=lambda key: groups[key].rhythm.last):
                del groups[key]
        groups[entry.network, name] = Tracked(name, now, Rhythm(self.uptime, self.uptime))
        return groups[entry.network, name]

    def is_quiet(self, group: Tracked, *, urgent: bool) -> bool:
        if self.uptime - group.rhythm.last <= limits.QUIET_LEAST:
            return False
        usual = group.usual_pause(urgent=urgent)
        return usual is not None and group.rhythm.is_quiet(usual, self.uptime)

    def describe(self, group: Tracked, now: float, *, taken: bool = True, urgent: bool = False) -> Group:
        oldest = int(now // HOUR) - 24
        hours = [totals for hour, totals in group.hours.items() if hour >= oldest]
        # One early product must not be taken for the first of a flood.
        least = min(now - self.began, HOUR) if group.meter.products < _HANDFUL else 0.0
        watched = max(now - max(group.first, oldest * HOUR), least, _LEAST_WATCH)
        products, size = (sum(totals[column] for totals in hours) * HOUR / watched for column in (0, 1))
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
    except (msgspec.DecodeError, UnicodeError):
        log.warning("%s is damaged, so the statistics start afresh", directory / STATISTICS_FILE)
    return Statistics(now)


def save_statistics(directory: Path, encoded: bytes) -> None:
    with replacing(directory / STATISTICS_FILE, mode=0o600) as file:
        file.write(encoded)
