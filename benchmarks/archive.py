"""Filling an archive, and reading it back. Each figure is products a second."""

import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import api, sites
from benchmarks.workloads import WANT, check
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival


def _archived(bed: sites.Testbed, arrivals: Sequence[Arrival]) -> tuple[LocalSite, float]:
    """A stopped site where they have left the queue, and how long they took to reach the archive."""
    room = sites.room_for(arrivals)
    site = sites.add_site(bed, "site", room, archive={"groups": WANT, "max_age": "1d"})
    site.start()
    wait_until(lambda: _is_level(site), "the archiver to start")
    started = time.perf_counter()
    sites.fill(site, arrivals)
    wait_until(lambda: _count(site) >= len(arrivals), "the archive", sites.DELIVERY_SECONDS, 0.05)
    seconds = time.perf_counter() - started
    sites.wrap_queue(site, room, "later")
    wait_until(lambda: _is_level(site), "the archiver to pass the filler")
    site.stop()
    return site, seconds


def _count(site: LocalSite) -> int:
    return int(archive["products"]) if (archive := site.status()["archive"]) else 0


def _is_level(site: LocalSite) -> bool:
    return bool(site.status()["workers"]["archive"].get("behind") == 0)


def write(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        site, seconds = _archived(bed, arrivals)
        return len(check(arrivals, sites.copies(site))) / seconds


def read(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        site, _ = _archived(bed, arrivals)
        return api.consuming(arrivals, lambda: sites.copies(site))
