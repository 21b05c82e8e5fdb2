"""`relay watch`: its rate, its delay, and what a full directory costs at a restart."""

import os
import subprocess
import time
from pathlib import Path

import relay
from benchmarks import sites
from benchmarks.sites import MB, Testbed
from relay.demo.sandbox import RELAY, LocalSite, wait_until
from relay.errors import RelayError


def _prepare(sandbox: Testbed, queue_bytes: int) -> tuple[LocalSite, Path]:
    site = sites.add_site(sandbox, "site", max(queue_bytes, 8 * MB))
    site.start()
    (folder := sandbox.directory / "files").mkdir()
    return site, folder


def _write(folder: Path, size: int, count: int) -> None:
    for number in range(count):
        (folder / f"{number:07}").write_bytes(sites.body(size))


def _start(sandbox: Testbed, site: LocalSite, folder: Path) -> None:
    before = site.count()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    sandbox.spawn("watch", "--site", site.directory, "-g", sites.GROUP, folder, **quiet)
    (folder / "first").write_bytes(b"first")
    wait_until(lambda: site.count() > before, "the watcher to start")


def _once(site: LocalSite, folder: Path) -> float:
    command = [*RELAY, "watch", "--site", str(site.directory), "-g", sites.GROUP, "--once", str(folder)]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def watch_backlog(directory: Path, size: int, count: int) -> tuple[float, float]:
    """Files a second that are published at a first start, and passed over at a second. Start-up included."""
    with sites.sandbox(directory) as sandbox:
        site, folder = _prepare(sandbox, 2 * size * count)
        _write(folder, size, count)
        os.sync()
        before = site.count()
        first, second = _once(site, folder), _once(site, folder)
        if site.count() != before + count:
            raise RelayError("Not every file was published once.")
        return count / first, count / second


def watch_many(directory: Path, size: int, count: int) -> float:
    """Files a second, from the first being written until the last is in the queue."""
    with sites.sandbox(directory) as sandbox:
        site, folder = _prepare(sandbox, 2 * size * count)
        _start(sandbox, site, folder)
        before, started = site.count(), time.perf_counter()
        _write(folder, size, count)
        sites.await_count(site, before + count)
        return count / (time.perf_counter() - started)


def watch_delays(directory: Path, size: int, count: int, rate: float, *, rename: bool = False) -> list[float]:
    """Seconds from each file's close, or its rename into place, to the time that the queue stamped on it."""
    with sites.sandbox(directory) as sandbox:
        site, folder = _prepare(sandbox, 2 * size * count)
        _start(sandbox, site, folder)
        before, completed = site.count(), {}
        for name in (f"{number:07}" for number in range(count)):
            time.sleep(1 / rate)
            with (folder / (f".{name}" if rename else name)).open("wb", buffering=0) as file:
                file.write(sites.body(size))
                completed[name] = time.time()
            if rename:
                completed[name] = time.time()
                os.rename(file.name, folder / name)
        sites.await_count(site, before + count)
        with relay.subscribe(sites.GROUP, site=site.directory, since="all", follow=False) as products:
            return [each.received - completed[each.name] for each in products if each.name in completed]
