"""Families of running processes, and the processor time, memory and network that they use."""

import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from signal import Signals

from psutil import NoSuchProcess, Process

_SAMPLE_SECONDS = 0.05


def family(pid: int) -> list[Process]:
    return [Process(pid), *Process(pid).children(recursive=True)]


def send_signal(processes: Iterable[Process], signal: Signals) -> None:
    for process in processes:
        with suppress(NoSuchProcess):
            process.send_signal(signal)


def processor_seconds(processes: Iterable[Process]) -> float:
    """From each process's own clock, since the ticks in /proc are too coarse to add up."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def private_memory(processes: Iterable[Process]) -> int:
    """Resident bytes that are not the page cache's."""
    total = 0
    for process in processes:
        with suppress(NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


@contextmanager
def peak_memory(families: Sequence[Sequence[Process]]) -> Iterator[Callable[[], int]]:
    """Gives the most private memory that any one family had during the block."""
    samples, done = [0], threading.Event()

    def sample() -> None:
        while True:
            samples.extend(map(private_memory, families))
            if done.wait(_SAMPLE_SECONDS):
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield lambda: max(samples)
    finally:
        done.set()
        sampler.join()


def tcp_bytes(processes: Iterable[Process]) -> tuple[int, int]:
    """Payload sent and received on their open connections, each from its first byte."""
    owners = [f"pid={process.pid}," for process in processes]
    listing = subprocess.run(["ss", "-tinpOH"], capture_output=True, text=True, check=True).stdout
    theirs = " ".join(line for line in listing.splitlines() if any(owner in line for owner in owners))
    sent, received = (
        sum(map(int, re.findall(rf"bytes_{way}:(\d+)", theirs))) for way in ("acked", "received")
    )
    return sent, received
