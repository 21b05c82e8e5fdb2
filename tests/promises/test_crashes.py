"""No acknowledged product is lost, repeated, reordered or torn, whichever process is killed and when.

KILLS changes how many kills there are.
"""

import os
import signal
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path
from random import Random

from relay.demo.sandbox import children_of
from relay.local import control
from tests.promises.crashing.ledger import Ledger
from tests.promises.crashing.network import Network, disk_used
from tests.promises.crashing.programs import Api, Insert, Watch

QUEUE_BYTES = 2_000_000
LARGEST = 1_700_000
PRODUCTS_PER_SECOND = 50
PAUSE = 0.4
MOST_DOWN = 2
AIMING = 10.0


def test_kills_under_load(sandbox, seed, effort, record_property):
    groups = {"taken": "*", "noted": "*", "commanded": Insert.GROUP}
    network = Network(sandbox, **groups, archive_size="10GB", is_triangle=True, queue_size=str(QUEUE_BYTES))
    with closing(network):
        killer = Killer(sandbox, network, Random(seed))
        killer.run(int(os.environ.get("KILLS", effort(6, 1000))))
        faults = network.settle()
    ledger = network.ledger
    record_property("kills", f"{killer.victims.total()} {dict(killer.victims)}")
    record_property("moments", dict(killer.moments))
    record_property("products", ledger.offered.total())
    record_property("times round each queue", ledger.bytes // QUEUE_BYTES)
    record_property("most spooled, MB", killer.most_spooled // 10**6)
    record_property("marked late", len(ledger.late))
    record_property("repeats", {each.holder: each.repeats for each in ledger.accounts if each.repeats})
    assert not faults, "\n".join(faults)
    assert ledger.bytes > QUEUE_BYTES and killer.most_spooled


def test_the_ledger_finds_each_kind_of_fault():
    ledger = Ledger()
    account = ledger.account("it")
    late, overtaken, repeated, torn, _lost = [ledger.offer("wx", 0) for _ in range(5)]
    for label in repeated, repeated, overtaken, torn, late:
        account.enter(label, is_whole=label != torn, is_late=label == late)
    assert ledger.faults() == [
        f"it: {repeated.name} came twice",
        f"it: {torn.name} is torn",
        f"it: {overtaken.name} came out of order",
        "it: wx lacks [(4, 5)]",
    ]


class Killer:
    def __init__(self, sandbox, network, random):
        self.victims, self.moments, self.most_spooled = Counter(), Counter(), 0
        self._network, self._random, self._down = network, random, []
        self._load = Random(random.random())
        self._api, self._insert, self._watch = self._inserters = [
            kind(sandbox, kind.__name__.lower(), network.origin) for kind in (Api, Insert, Watch)
        ]
        network.start(*self._inserters, with_bodies=network.sites)
        self._offered_until = time.monotonic()

    def run(self, kills):
        for _ in range(3):
            self._offer(self._api, "api.large", LARGEST)
        blows = [self._kill_any] * 6 + [self._kill_worker, self._kill_child] * 2
        blows += [self._kill_starting, self._kill_recovering, self._kill_checkpointing, self._kill_offline]
        for blow in cycle(self._random.sample(blows, len(blows))):
            self._wait(self._random.expovariate(1 / PAUSE))
            spools = (disk_used(site.directory / "spool") for site in self._network.sites)
            self.most_spooled = max(self.most_spooled, *spools)
            if self.victims.total() >= kills:
                return
            blow()
            while len(self._down) > self._random.randint(0, MOST_DOWN):
                self._revive(self._random.choice(self._down))

    def _wait(self, seconds, until=lambda: None):
        """Products go on being offered meanwhile."""
        deadline = time.monotonic() + seconds
        while not (found := until()) and (now := time.monotonic()) < deadline:
            if self._offered_until < now:
                self._offered_until += self._load.expovariate(PRODUCTS_PER_SECOND)
                self._offer_any()
                self._network.tend()
            else:
                time.sleep(0.002)
        return found

    def _offer_any(self):
        routes = [(self._api, f"api.{number}") for number in range(7)]
        routes += [(self._insert, Insert.GROUP), (self._watch, Watch.GROUP), (self._watch, Watch.GROUP)]
        [most] = self._load.choices([300, 40_000, 600_000, LARGEST], [600, 370, 25, 5])
        self._offer(*self._load.choice(routes), self._load.randrange(most))

    def _offer(self, inserter, group, size):
        inserter.offer(self._network.ledger.offer(group, size))

    def _kill(self, program, moment=None):
        if program.process and program.process.poll() is None:
            program.stop(signal.SIGKILL)
            self._down.append(program)
            self.victims[program.name] += 1
            self.moments.update(filter(None, [moment]))

    def _revive(self, program):
        if program in self._down:
            self._down.remove(program)
            program.start(wait=False)

    def _kill_any(self):
        self._kill(self._random.choice(self._network.programs))

    def _kill_starting(self):
        self._kill(program := self._random.choice(self._network.programs))
        self._revive(program)
        self._wait(self._random.uniform(0.1, 0.8))
        self._kill(program, "starting")

    def _kill_recovering(self):
        """A daemon recovers its queue as soon as it has the writer's lock."""
        self._kill(site := self._random.choice(self._network.sites))
        self._revive(site)
        if self._wait(AIMING, lambda: _writer_at(site) == site.process.pid):
            time.sleep(self._random.uniform(0, 0.03))
            self._kill(site, "recovering")

    def _kill_checkpointing(self):
        if connection := (site := self._random.choice(self._network.sites)).site.connect():
            with closing(control.Client(connection)) as client:
                client.send(control.Checkpoint())
                time.sleep(self._random.uniform(0, 0.01))
                self._kill(site, "checkpointing")

    def _kill_offline(self):
        def writers():
            pid = _writer_at(self._network.origin)
            return [each for each in self._inserters if each.process and each.process.pid == pid]

        self._kill(self._network.origin)
        for writer in self._wait(AIMING, writers):
            time.sleep(self._random.uniform(0, 0.1))
            self._kill(writer, "inserting offline" * (writer in writers()))

    def _kill_worker(self):
        name = self._random.choice(["actions", "archive"])
        self._kill_one(self._network.workers(name), f"{name} worker")

    def _kill_child(self):
        actor = self._network.actor.process
        engines = self._network.workers("actions") + ([actor.pid] if actor else [])
        self._kill_one([child for engine in engines for child in children_of(engine)], "action's child")

    def _kill_one(self, pids, name):
        with suppress(ProcessLookupError, IndexError):
            os.kill(self._random.choice(pids), signal.SIGKILL)
            self.victims[name] += 1


def _writer_at(site):
    inode = (site.directory / "writer.lock").stat().st_ino
    locks = (line.split() for line in Path("/proc/locks").read_text().splitlines())
    return next(
        (int(lock[4]) for lock in locks if lock[1] == "FLOCK" and lock[5].endswith(f":{inode}")), None
    )
