"""Getting a site's views, whether or not its daemon is running. Each call blocks until it is answered."""

import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeVar

import msgspec

from relay import limits
from relay.archive.archive import Archive
from relay.errors import RelayError
from relay.insight import snapshot
from relay.insight.snapshot import Disk, Group, Member, Network, Point, Problem, Queue, Snapshot
from relay.insight.statistics import Passing, Statistics, entries_between, load_statistics
from relay.insight.verdict import judge
from relay.local import control
from relay.local.directory import Site
from relay.queue.log import Log
from relay.reports import Tally
from relay.trust.passes import NEVER, Pass

T = TypeVar("T")

_STOPPED = Problem("critical", "stopped", "relayd is not running.", "Start it with relayd.")
_FROZEN = Problem(
    "critical",
    "frozen",
    f"relayd has not answered for {limits.STATUS_WAIT:.0f} s.",
    "See its log, and whether its disk responds. If not, restart it.",
)


def read_snapshot(site: Site, name: str | None = None, passes: Sequence[Pass] = ()) -> Snapshot:
    """The site's `name` and `passes` are used only if the daemon is not there to tell them."""
    try:
        answer, trouble = control.ask(site, control.Status(), limits.STATUS_WAIT), _STOPPED
    except RelayError:
        answer, trouble = None, _FROZEN
    if answer:
        return msgspec.convert(answer.result, Snapshot)
    with closing(Log(site.directory, archive=(archive := Archive(site.directory, Tally().report)))) as log:
        stored = bare_snapshot(site, name or site.directory.name, log, archive.summary())
    stored.networks = list(map(network_of, passes))
    stored.verdict = judge(stored, trouble)
    return stored


def bare_snapshot(site: Site, name: str, log: Log, archived: dict[str, Any] | None) -> Snapshot:
    """What the site's files alone show."""
    now, queue, disk = time.time(), Queue(**log.summary()), shutil.disk_usage(site.directory)
    queue.held = max(0.0, now - queue.oldest) if queue.oldest else 0.0
    return Snapshot(
        name=name,
        directory=str(site.directory).encode(errors="backslashreplace").decode(),
        time=now,
        queue=queue,
        disk=Disk(disk.total, disk.free),
        archive=snapshot.Archive(**archived) if archived else None,
    )


def network_of(own: Pass) -> Network:
    network = Network(own.network_name, own.network.hex(), own.name, None)
    is_root = own.name == own.network_name and own.expires == NEVER  # Even once it has changed its key.
    if not is_root:
        network.expires, network.issued = own.expires, own.grants[-1].issued
        network.invited_by = own.grants[-3].name
    return network


def read_groups(site: Site) -> Sequence[Group]:
    """Every group that has come to this site, by name. There may be thousands, so ask every few seconds."""
    if (groups := _rows(site, "groups", Group)) is None:
        statistics, now = _stored_statistics(site), time.time()
        groups = [statistics.describe(group, now) for group in statistics.groups.values()]
    # Of a group that is in several networks, the busiest stands.
    groups.sort(key=lambda group: (group.name, group.hourly_bytes))
    return list({group.name: group for group in groups}.values())


def _stored_statistics(site: Site) -> Statistics:
    statistics = load_statistics(site.directory, time.time())
    with closing(Log(site.directory)) as log:
        for record, entry in entries_between(log, statistics.position, log.ring.head):
            statistics.count([Passing.of(entry, record.received)])
    return statistics


def read_members(site: Site) -> Sequence[Member]:
    """The sites of all its networks, itself included. There may be thousands, so ask every few seconds."""
    return _rows(site, "members", Member) or []


def read_series(site: Site, *, whole_day: bool = False) -> Sequence[Point]:
    """Volume and latency, oldest first: an hour in steps of 10 s, or a day in steps of 5 minutes."""
    return msgspec.convert(ask_view(site, "series", whole_day=whole_day) or [], list[Point])


def ask_view(site: Site, view: str, **arguments: Any) -> Any:
    """None if the daemon is not running."""
    answer = control.ask(site, control.View(view, arguments))
    return answer and answer.result


def _rows(site: Site, view: str, kind: type[T]) -> list[T] | None:
    rows: list[T] = []
    while (page := ask_view(site, view, start=len(rows))) is not None:
        rows += (msgspec.convert(row, kind) for row in page)
        if len(page) < limits.VIEW_ROWS:
            return rows
    return None
