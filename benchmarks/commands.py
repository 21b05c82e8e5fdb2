"""The commands, as a user runs them."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks import ldm, sites
from benchmarks.sites import MB
from relay import limits
from relay.errors import RelayError

_RELAY = str(Path(sys.executable).with_name("relay"))


def _seconds(command: Sequence[str | Path]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def _write_files(folder: Path, size: int, count: int) -> list[str]:
    folder.mkdir()
    names = [f"{number:06}" for number in range(count)]
    for name in names:
        (folder / name).write_bytes(os.urandom(size))
    os.sync()
    return names


def insert_many(directory: Path, size: int, count: int) -> float:
    """Files a second, by one command, start-up included."""
    with sites.sandbox(directory) as sandbox:
        site = sites.add_site(sandbox, "site", 2 * size * count)
        site.start()
        _write_files(sandbox.directory / "files", size, count)
        before = site.count()
        seconds = _seconds(
            [_RELAY, "insert", "--site", site.directory, "-g", sites.GROUP, sandbox.directory / "files"]
        )
        if site.count() != before + count:
            raise RelayError("Not every file was inserted.")
        return count / seconds


def ldm_insert_many(directory: Path, size: int, count: int) -> float:
    with ldm.Ldm(directory, [], product_size=size, capacity=count) as instance:
        instance.wrap_queue()
        names = _write_files(instance.home / "files", size, count)
        started = time.perf_counter()
        instance.run("pqinsert", *(f"files/{name}" for name in names))
        return count / (time.perf_counter() - started)


def insert_one(directory: Path) -> float:
    with sites.sandbox(directory) as sandbox:
        site = sites.add_site(sandbox, "site", 8 * MB)
        site.start()
        folder = sandbox.directory / "files"
        command = [_RELAY, "insert", "--site", str(site.directory), "-g", sites.GROUP]
        return median(_seconds([*command, folder / name]) for name in _write_files(folder, 2000, 15))


def import_click() -> float:
    return median(_seconds([sys.executable, "-c", "import click"]) for _ in range(15))


def read_backlog(directory: Path, size: int, count: int) -> float:
    """Files a second written by `relay read --once`, start-up and the final sync included."""
    with sites.sandbox(directory) as sandbox:
        site = sites.add_site(sandbox, "site", 2 * size * count)
        site.start()
        sites.fill(site, sites.uniform(size, count))
        os.sync()
        folder = sandbox.directory / "out"
        seconds = _seconds([_RELAY, "read", str(site.invite("reader", sites.WANT)), "--to", folder, "--once"])
        if len(list((folder / sites.GROUP / "benchmark").iterdir())) != count:
            raise RelayError("Not every product was written.")
        return count / seconds


def peak_memory(directory: Path, size: int) -> int:
    """The most private memory that the inserter or either daemon uses while one product crosses a hop."""
    with sites.sandbox(directory) as sandbox:
        origin, destination = (
            sandbox.site(name, queue_size=str(size * 5 // 4)) for name in ("origin", "destination")
        )
        destination.join(origin.invite("destination"))
        sandbox.start()
        with (sandbox.directory / "large").open("wb") as file:
            file.writelines(sites.body(limits.MIB) for _ in range(size // limits.MIB))
        command = [_RELAY, "insert", "--site", str(origin.directory), "-g", sites.GROUP, file.name]
        peak = 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as inserter:
            while not destination.count():
                if inserter.poll():
                    raise RelayError("The insert failed.")
                peak = max(
                    peak,
                    *(sites.private_memory(each) for each in (inserter, origin.process, destination.process)),
                )
                time.sleep(0.05)
        sites.delivered(origin, destination)
        return peak
