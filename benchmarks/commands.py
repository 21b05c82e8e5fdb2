"""The commands, start-up included. Many files give files a second, and single ones the median seconds."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import sites, usage
from benchmarks.ldm import Ldm
from benchmarks.sites import RELAY, seconds_to_run
from benchmarks.systems.ldm import queue_size
from benchmarks.workloads import GROUP, WANT, check, content, copy_of, file_copies, uniform, write_files
from relay.demo.workload import Arrival
from relay.errors import RelayError


def _timed(work: Callable[..., bytes], *arguments: str | Path) -> tuple[float, bytes]:
    started = time.perf_counter()
    output = work(*arguments)
    return time.perf_counter() - started, output


def _relay(*arguments: str | Path) -> bytes:
    return subprocess.run([RELAY, *arguments], check=True, capture_output=True).stdout


def _median_output(arrivals: Sequence[Arrival], outputs: Sequence[tuple[float, bytes]]) -> float:
    copies = (
        copy_of(each.name, [data], seconds) for each, (seconds, data) in zip(arrivals, outputs, strict=True)
    )
    return median(check(arrivals, copies))


@contextmanager
def _inserting(directory: Path, arrivals: Sequence[Arrival]) -> Iterator[tuple[list[str], Path]]:
    with sites.sandbox(directory) as bed:
        site = sites.add_site(bed, "site", sites.room_for(arrivals))
        site.start()
        write_files(folder := bed.directory / "files", arrivals)
        os.sync()
        yield [RELAY, "insert", "--site", str(site.directory), "-g", GROUP], folder
        check(arrivals, sites.copies(site))


def insert_many(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _inserting(directory, arrivals) as (insert, folder):
        return len(arrivals) / seconds_to_run(*insert, folder)


def insert_one(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _inserting(directory, arrivals) as (insert, folder):
        return median(seconds_to_run(*insert, "-n", each.name, folder / each.name) for each in arrivals)


@contextmanager
def _ldm(directory: Path, arrivals: Sequence[Arrival]) -> Iterator[Ldm]:
    size, capacity = queue_size(arrivals)
    with Ldm(directory, [], product_size=size, capacity=capacity) as ldm:
        ldm.wrap_queue()
        write_files(ldm.home, arrivals)
        os.sync()
        yield ldm
        check(arrivals, ldm.copies())


def ldm_insert_many(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _ldm(directory, arrivals) as ldm:
        return len(arrivals) / _timed(ldm.run, "pqinsert", *(each.name for each in arrivals))[0]


def ldm_insert_one(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _ldm(directory, arrivals) as ldm:
        return median(_timed(ldm.run, "pqinsert", each.name)[0] for each in arrivals)


def import_click(count: int) -> float:
    return median(seconds_to_run(sys.executable, "-c", "import click") for _ in range(count))


def cat(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        command = "cat", "--site", str(sites.holding(bed, arrivals).directory), "-g", GROUP, "-n"
        return _median_output(arrivals, [_timed(_relay, *command, each.name) for each in arrivals])


def ldm_cat(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _ldm(directory, arrivals) as ldm:
        for arrival in arrivals:
            ldm.queue.insert(0, content(arrival), identifier=arrival.name.encode())
        outputs = [_timed(ldm.run, "pqcat", "-f", "EXP", "-p", each.name) for each in arrivals]
        return _median_output(arrivals, outputs)


def fetch(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        invitation = str(sites.holding(bed, arrivals).invite("fetcher", WANT))
        command = "fetch", "--invitation", invitation, "-g", GROUP, "-n"
        return _median_output(arrivals, [_timed(_relay, *command, each.name) for each in arrivals])


def listing(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        seconds, output = _timed(
            _relay, "ls", WANT, "--json", "--site", sites.holding(bed, arrivals).directory
        )
    if [json.loads(line)["name"] for line in output.splitlines()] != [each.name for each in arrivals]:
        raise RelayError("The listing is not what was published.")
    return len(arrivals) / seconds


def read_backlog(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """The last sync is included."""
    with sites.sandbox(directory) as bed:
        invitation, folder = sites.holding(bed, arrivals).invite("reader", WANT), bed.directory / "out"
        os.sync()
        seconds = seconds_to_run(RELAY, "read", str(invitation), "--to", folder, "--once")
        check(arrivals, file_copies(folder / GROUP))
        return len(arrivals) / seconds


def peak_memory(directory: Path, size: int) -> int:
    """The most private memory that the inserter or either daemon uses while one product crosses a hop."""
    arrivals = uniform(size, 1)
    with sites.sandbox(directory) as bed:
        origin, far = (bed.site(name, queue_size=str(sites.room_for(arrivals))) for name in ("origin", "far"))
        far.join(origin.invite("far"))
        bed.start()
        write_files(folder := bed.directory / "files", arrivals)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        inserter = bed.spawn("insert", "--site", origin.directory, "-g", GROUP, folder, **quiet)
        processes = [each for each in (inserter, origin.process, far.process) if each]
        with usage.peak_memory([usage.family(process.pid) for process in processes]) as peak:
            if inserter.wait():
                raise RelayError("The insert failed.")
            sites.await_count(far, 1)
        check(arrivals, sites.copies(far))
        return peak()
