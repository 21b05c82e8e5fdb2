"""Memory, descriptors and disk stay flat through a long run at five times the IDD's rate, with faults.

SOAK_MINUTES and SOAK_SPEED change its length and its rate. A short run may take warming up for growth.
"""

import os
import re
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import median

import pytest

from benchmarks.page_cache import pin
from relay.demo.workload import PRODUCTS_PER_SECOND, idd_mix
from tests.promises.crashing.network import Network, disk_used
from tests.promises.crashing.programs import Api

SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", 30))
SPEED = float(os.environ.get("SOAK_SPEED", 5))
MB = 10**6
SETTINGS = {"queue_size": "4GB", "spool_size": "3GB", "archive_size": "500MB"}
GROUPS = {
    # Two cores cannot carry all of it three times and also catch up after faults.
    "edge": "idd.nexrad?.*,idd.text.*,idd.exp.*",
    "taken": "idd.text.t00?,idd.exp.e000",
    "noted": "idd.text.t00?",
    "commanded": "idd.exp.e000",
}
FAULT_INTERVAL, OUTAGE = 30.0, 3.0
SAMPLES = 180
MOST_BEHIND = 500 * MB  # Offers wait beyond this, so a slow machine shows in the rate, not as a full spool.
GROWTH = {"MB of memory": 8, "descriptors": 4, "MB of disk": 100, "MB of spool": 1_000}  # And a tenth.


@pytest.mark.long
def test_soak(sandbox, seed, record_property):
    with closing(Network(sandbox, **GROUPS, **SETTINGS, is_triangle=False)) as network, ExitStack() as stack:
        publisher, gauges = Api(sandbox, "api", network.origin), Gauges(network)
        network.start(publisher, with_bodies=[network.edge])
        for site in network.sites:
            pin(site.directory / "queue", until=stack)
        ledger, started = network.ledger, time.monotonic()
        chaos, arrivals = Chaos(network, publisher, Random(seed)), idd_mix(Random(seed), SPEED)
        arrival = next(arrivals)
        while (now := time.monotonic() - started) < SECONDS:
            room = MOST_BEHIND - max(each.bytes_due - each.bytes_had for each in ledger.accounts)
            while arrival.time < now and (room := room - arrival.size) > 0:
                publisher.offer(ledger.offer(arrival.group, arrival.size))
                arrival = next(arrivals)
            chaos.advance(now)
            gauges.advance(now)
            network.tend()
            time.sleep(0.05)
        faults = network.settle()
        took = time.monotonic() - started
    reached = ledger.offered.total() / took / PRODUCTS_PER_SECOND
    record_property("minutes", round(took / 60, 1))
    record_property("products", ledger.offered.total())
    record_property("rate", f"{reached:.2f} times the IDD's, {ledger.bytes / MB / took:.0f} MB/s")
    record_property("faults injected", chaos.count)
    record_property("marked late", len(ledger.late))
    for (name, unit), (before, after) in sorted(gauges.thirds().items()):
        record_property(f"{name}, {unit}", change := f"{median(before):.0f} then {median(after):.0f}")
        if has_grown(before, after, GROWTH[unit]):
            faults.append(f"{name} grew: {change} {unit}")
    assert not faults, "\n".join(faults)


def has_grown(before, after, allowance):
    """Faults make a gauge swing between levels, which can move its median or its peak. A leak moves both."""
    return all(level(after) > 1.1 * level(before) + allowance for level in (median, max))


def test_a_leak_is_told_from_a_swing():
    assert has_grown(range(100, 130), range(130, 160), 8)
    assert not has_grown([40, 40, 90], [40, 90, 90], 8)


class Chaos:
    """One fault at a time. The relay and the actor are frozen and reloaded, but never restarted."""

    def __init__(self, network, publisher, random):
        self.count = 0
        self._network, self._undo = network, None
        faults = [(self._kill, each) for each in (network.edge, network.saver)]
        faults += [(self._freeze, each) for each in (*network.sites, network.saver, network.actor)]
        faults += [(self._reload, each) for each in (*network.sites, network.actor)]
        faults += [(self._kill_worker, each) for each in ("actions", "archive")]
        random.shuffle(faults)
        # A publisher is larger once it has stood in for its daemon. This order keeps it at that level.
        self._faults = cycle([(self._kill, publisher), (self._kill, network.origin), *faults])

    def advance(self, now):
        if self._undo and now > self.count * FAULT_INTERVAL + OUTAGE:
            self._undo()
            self._undo = None
        elif not self._undo and (self.count + 1) * FAULT_INTERVAL < now < SECONDS - FAULT_INTERVAL:
            fault, victim = next(self._faults)
            self._undo = fault(victim)
            self.count += 1

    def _kill(self, program):
        program.stop(signal.SIGKILL)
        return lambda: program.start(wait=False)

    def _freeze(self, program):
        program.process.send_signal(signal.SIGSTOP)
        return lambda: program.process.send_signal(signal.SIGCONT)

    def _reload(self, program):
        program.process.send_signal(signal.SIGHUP)

    def _kill_worker(self, name):
        for pid in self._network.workers(name):
            os.kill(pid, signal.SIGKILL)


class Gauges:
    def __init__(self, network):
        self._network, self._taken = network, 0
        self._readings = defaultdict(lambda: ([], [], []))

    def advance(self, now):
        if now < self._taken * SECONDS / SAMPLES:
            return
        self._taken += 1
        for gauge, value in self._read():
            self._readings[gauge][int(3 * now / SECONDS)].append(value)

    def _read(self):
        network = self._network
        pids = {each.name: each.process.pid for each in network.programs if each.process}
        pids |= {f"{name} worker": pid for name in ("actions", "archive") for pid in network.workers(name)}
        for name, pid in pids.items():
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                for kilobytes in re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    yield (name, "MB of memory"), int(kilobytes) * 1024 / MB
                    yield (name, "descriptors"), len(os.listdir(f"/proc/{pid}/fd"))
        for each in *network.sites, network.saver, network.actor:
            yield (each.name, "MB of disk"), disk_used(each.directory, without="spool") / MB
        for site in network.sites:
            yield (site.name, "MB of spool"), disk_used(site.directory / "spool") / MB

    def thirds(self):
        """Each gauge's readings in the middle third of the run and in the last. The first is a warm-up."""
        return {gauge: readings[1:] for gauge, readings in self._readings.items() if all(readings[1:])}
