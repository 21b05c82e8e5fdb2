"""What a site's files show without its daemon."""

import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from relay.archive.archive import Archive
from relay.insight import snapshot
from relay.insight.snapshot import Disk, Group, Network, Problem, Queue, Snapshot
from relay.insight.statistics import Passing, entries_between, load_statistics
from relay.insight.verdict import judge
from relay.local.directory import Site
from relay.queue.log import Log
from relay.reports import Tally
from relay.trust.passes import NEVER, Pass


def stored_snapshot(site: Site, name: str, passes: Sequence[Pass], trouble: Problem) -> Snapshot:
    with closing(Log(site.directory, archive=(archive := Archive(site.directory, Tally().report)))) as log:
        stored = bare_snapshot(site, name, log, archive.summary())
    stored.networks = list(map(network_of, passes))
    stored.verdict = judge(stored, trouble)
    return stored


def bare_snapshot(site: Site, name: str, log: Log, archived: dict[str, Any] | None) -> Snapshot:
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


def stored_groups(site: Site) -> list[Group]:
    statistics = load_statistics(site.directory, now := time.time())
    with closing(Log(site.directory)) as log:
        for record, entry in entries_between(log, statistics.position, log.ring.head):
            statistics.count([Passing.of(entry, record.received)])
    return [statistics.describe(group, now) for group in statistics.groups.values()]
