"""Getting a site's views, whether or not its daemon is running. Each call blocks until it is answered."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeVar

import msgspec

from relay.archive.archive import Archive
from relay.insight import snapshot
from relay.insight.snapshot import Disk, Group, Member, Point, Problem, Queue, Snapshot, Verdict
from relay.local import control
from relay.local.directory import Site
from relay.queue.log import Log
from relay.reports import Tally

T = TypeVar("T")


def read_snapshot(site: Site) -> Snapshot:
    answer = control.ask(site, control.Status())
    with closing(Log(site.directory)) as log, closing(Archive(site.directory, Tally().report)) as archive:
        queue, archived = Queue(**log.summary()), archive.summary()
    queue.held = time.time() - queue.oldest if queue.oldest else 0.0
    disk = os.statvfs(site.directory)
    stopped = Problem("critical", "stopped", "relayd is not running.", "Start it with relayd.")
    found = {
        "name": site.directory.name,
        "directory": str(site.directory),
        "time": time.time(),
        "running": bool(answer),
        "verdict": Verdict("ok", "All is well.") if answer else Verdict("critical", stopped.cause, [stopped]),
        "queue": queue,
        "disk": Disk(disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize),
        "archive": archived and snapshot.Archive(**archived),
    }
    return msgspec.convert(msgspec.to_builtins(found) | (answer.result if answer else {}), Snapshot)


def read_groups(site: Site) -> Sequence[Group]:
    """Every group that has come to this site, by name. There may be thousands, so ask every few seconds."""
    return _rows(site, "groups", Group)


def read_members(site: Site) -> Sequence[Member]:
    """The sites of all its networks, itself included. There may be thousands, so ask every few seconds."""
    return _rows(site, "members", Member)


def read_series(site: Site, *, whole_day: bool = False) -> Sequence[Point]:
    """Volume and latency, oldest first: an hour in steps of 10 s, or a day in steps of 5 minutes."""
    return _rows(site, "series", Point, whole_day=whole_day)


def _rows(site: Site, view: str, kind: type[T], **arguments: Any) -> list[T]:
    answer = control.ask(site, control.View(view, arguments))
    return [msgspec.convert(row, kind) for row in answer.result.get("rows", ())] if answer else []
