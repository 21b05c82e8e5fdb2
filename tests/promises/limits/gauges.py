"""Measuring and capping a job in ways that a loaded machine does not change."""

import gc
import os
import resource
import signal
import sys
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import relay
from relay.limits import MIB

PRODUCT = os.path.dirname(relay.__file__)


def with_peak_memory(gauge, job):
    """A gauge's reading, and the most bytes that Python holds meanwhile."""
    tracemalloc.start()
    try:
        return gauge(job), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def lines_run(job):
    """Of relay's own code, in this thread."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.startswith(PRODUCT) else None)
    try:
        job()
        return lines
    finally:
        sys.settrace(None)


def cpu_seconds(job):
    gc.collect()
    started = time.process_time()
    job()
    return time.process_time() - started


@contextmanager
def capped(memory=256 * MIB, seconds=20):
    """Inside, the process may grow by this much and compute for this long. Past that, the test fails."""

    def give_up(*_):
        raise TimeoutError(f"it computed for over {seconds} s")

    size = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    resource.setrlimit(resource.RLIMIT_DATA, (size + memory, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, usual)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
