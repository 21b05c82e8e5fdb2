"""`relay watch`: its rate, in files a second, and its delay."""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import sites
from benchmarks.sites import RELAY, Testbed
from benchmarks.workloads import GROUP, check, content, write_files
from relay.demo.sandbox import LocalSite
from relay.demo.workload import Arrival

_FIRST = Arrival(0, GROUP, "benchmark/first", 16)


def _prepare(bed: Testbed, arrivals: Sequence[Arrival]) -> tuple[LocalSite, Path]:
    site = sites.add_site(bed, "site", sites.room_for(arrivals))
    site.start()
    return site, bed.directory / "files"


def _watching(bed: Testbed, arrivals: Sequence[Arrival]) -> tuple[LocalSite, Path]:
    site, folder = _prepare(bed, arrivals)
    expected = site.count() + 1
    write_files(folder, [_FIRST])
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    bed.spawn("watch", "--site", site.directory, "-g", GROUP, folder, **quiet)
    sites.await_count(site, expected)
    return site, folder


def _arrival_times(site: LocalSite, arrivals: Sequence[Arrival], before: int) -> list[float]:
    sites.await_count(site, before + len(arrivals))
    return check([_FIRST, *arrivals], sites.copies(site))[1:]


def backlog(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Start-up included."""
    with sites.sandbox(directory) as bed:
        site, folder = _prepare(bed, arrivals)
        write_files(folder, arrivals)
        os.sync()
        seconds = sites.seconds_to_run(
            RELAY, "watch", "--site", site.directory, "-g", GROUP, "--once", folder
        )
        return len(check(arrivals, sites.copies(site))) / seconds


def live(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """From the first being written until the last is in the queue."""
    with sites.sandbox(directory) as bed:
        site, folder = _watching(bed, arrivals)
        before, started = site.count(), time.time()
        write_files(folder, arrivals)
        return len(arrivals) / (max(_arrival_times(site, arrivals, before)) - started)


def delays(directory: Path, arrivals: Sequence[Arrival]) -> list[float]:
    """Seconds from each file's close to the time that the queue stamped on it."""
    with sites.sandbox(directory) as bed:
        site, folder = _watching(bed, arrivals)
        before, closed, start = site.count(), [], time.monotonic()
        for arrival in arrivals:
            time.sleep(max(0, start + arrival.time - time.monotonic()))
            with (folder / arrival.name).open("wb", buffering=0) as file:
                file.write(content(arrival))
                closed.append(time.time())
        return [
            came - left for left, came in zip(closed, _arrival_times(site, arrivals, before), strict=True)
        ]
