"""Real daemons and readers on a network that fails in every way, and then heals."""

import os
import re
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count
from random import Random

import pytest

from relay import limits, subscribe
from relay.demo.sandbox import wait_until
from relay.local import control
from relay.local.inlet import Inlet
from relay.trust.invitations import Invitation
from tests.promises.internet import internet

VALVE = "valve"


@pytest.fixture
def net(tmp_path):
    with internet(tmp_path) as net:
        yield net


class Origin:
    """Publishes at a site, and keeps what was acknowledged: the name and id of each product, by group."""

    def __init__(self, site, random):
        self.site, self._random = site, random
        self.streams = defaultdict(list)
        self._error = None

    @contextmanager
    def publishing(self):
        stopping = threading.Event()
        thread = threading.Thread(target=self._publish_until, args=[stopping], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
        thread.join()
        assert not self._error

    def _publish_until(self, stopping):
        try:
            with Inlet(self.site.directory) as inlet:
                for number in count():
                    self._publish(inlet, number)
                    if stopping.wait(0.05):
                        return
        except Exception as error:  # noqa: BLE001
            self._error = error

    def _publish(self, inlet, number):
        """A group of one product has no later one to show that it was missed."""
        kind, size = (
            self._random.choices(
                [("text", 2_000), ("radar", 30_000), ("state", 8), (f"once{number}", 10), ("grid", 600_000)],
                [60, 20, 10, 9, 1],
            )[0]
            if number
            else ("state", 8)
        )
        group, name = f"{self.site.name}.{kind}", VALVE if kind == "state" else f"p{number}"
        receipt = inlet.publish(group, name, self._random.randbytes(size), created=self.site.host.time())
        self.streams[group].append(receipt.id)


class Saboteur:
    """Each fault lasts until `mend`, except that a clock stays as it was set."""

    def __init__(self, net, members, readers, random):
        self.done = Counter()
        self._net, self._members, self._readers, self._random = net, members, readers, random
        self._frozen = []
        faults = self.partition, self.deafen, self.fray, self.throttle, self.freeze, self.slow_a_reader
        self.faults = [*faults, self.set_a_clock, self.restart_with_another_time]

    def commit(self, fault):
        one, other = self._random.sample(self._members, 2)
        print(f"{time.strftime('%T', time.gmtime())} {fault.__name__}: {one.name}, {other.name}")
        self.done[fault.__name__] += 1
        fault(one, other)

    def partition(self, one, other):
        side = [
            each
            for each in self._members
            if each is one or (each is not other and self._random.random() < 0.4)
        ]
        self._net.partition(side, [each for each in self._members if each not in side])

    def deafen(self, one, _):
        for sender in self._members:
            self._net.lose(sender, one)

    def fray(self, one, _):
        for receiver in self._members:
            self._net.lose(one, receiver, percent=30)

    def throttle(self, one, _):
        self._net.throttle(one, "200kbit")

    def freeze(self, one, _):
        one.process.send_signal(signal.SIGSTOP)
        self._frozen.append(one.process)

    def slow_a_reader(self, *_):
        self._random.choice(self._readers).listening.clear()

    def set_a_clock(self, one, _):
        hours = self._random.choice([each for each in (-7, -2, 0, 3, 9) if each * 3600 != one.host.offset])
        one.host.step(hours - one.host.offset // 3600)

    def restart_with_another_time(self, one, other):
        if one.process not in self._frozen:
            one.stop()
            self.set_a_clock(one, other)
            one.start()

    def mend(self):
        self._net.heal()
        while self._frozen:
            self._frozen.pop().send_signal(signal.SIGCONT)
        for reader in self._readers:
            reader.listening.set()


def queued(site):
    with subscribe("*,!relay.*", site=site.directory, since="all", follow=False) as products:
        return [{"group": each.group, "id": each.id, "late": each.late} for each in products]


def check_copies(holder, copies, streams):
    """Everything once, and in order. Says how many were marked late, which excuses their place."""
    everything = Counter(each for stream in streams.values() for each in stream)
    lacking = lambda: everything - Counter(each["id"] for each in copies())  # noqa: E731
    wait_until(lambda: not lacking(), f"{holder} to get everything", timeout=90, interval=0.2)
    got = copies()
    assert Counter(each["id"] for each in got) == everything, f"{holder} has a repeat"
    late, timely = {each["id"] for each in got if each["late"]}, defaultdict(list)
    for each in got:
        timely[each["group"]] += [each["id"]] * (not each["late"])
    assert timely == {group: [each for each in ids if each not in late] for group, ids in streams.items()}
    return len(late)


def invitation_to(ticket, *sites):
    return Invitation(ticket.ticket, ticket.key, tuple(site.address for site in sites))


def sites_up(site):
    members = control.ask(site.site, control.View("members", {"start": 0})).result
    return {each["name"] for each in members if each["up"]}


@pytest.mark.timeout(1800)
def test_everything_arrives_once_and_in_order_after_any_faults(net, seed, effort, record_property):
    random, began = Random(seed), time.monotonic()
    names = effort(["north", "south"], ["north", "south", "middle", "spare", "leaf"])
    root, *others = sites = [
        net.site(name, discover=True, queue_size=effort("32MB", "600MB")) for name in names
    ]
    for site in others:
        site.join(root.invite(site.name, publish=f"{site.name}.*"))
    ticket = root.invite("readers")
    net.sandbox.start()
    readers = [
        net.reader(f"reader{number}", invitation_to(ticket, *random.sample(sites, 2)), "*,!relay.*").start()
        for number in range(effort(1, 2))
    ]
    origins = [Origin(site, Random(random.random())) for site in sites[:2]]
    saboteur = Saboteur(net, sites + readers, readers, random)
    with origins[0].publishing(), origins[1].publishing():
        wait_until(lambda: all(reader.got for reader in readers), "the readers to begin")
        for _ in range(effort(1, 12)):
            faults = random.sample(saboteur.faults, len(saboteur.faults))
            while faults:
                for _ in range(min(len(faults), random.randint(1, 4))):
                    saboteur.commit(faults.pop())
                time.sleep(random.choice(effort([0.3], [0.5, 3, limits.SILENCE + 4])))  # How long they last.
                saboteur.mend()
    healed, streams = time.monotonic(), origins[0].streams | origins[1].streams

    late = sum(check_copies(site.name, lambda site=site: queued(site), streams) for site in sites)
    late += sum(check_copies(reader.name, reader.got.copy, streams) for reader in readers)
    record_property("seconds to converge", round(time.monotonic() - healed, 1))
    for site in sites:
        wait_until(lambda site=site: sites_up(site) == set(names), f"{site.name} to see all", 240, 0.2)
    states = {group: ids[-1:] for group, ids in streams.items() if group.endswith(".state")}
    for reader in readers:
        files = {group: (reader.folder / group / VALVE).read_bytes() for group in states}
        with subscribe("*.state", site=root.directory, latest=True, follow=False) as newest:
            assert files == {each.group: each.data for each in newest}
    for site in effort(sites[-1:], sites):
        span = f"{time.monotonic() - began + 100:.0f}s"
        for wanted, expected, *options in (
            ("*,!relay.*", streams, "--since", span),
            ("*.state", states, "--latest"),
        ):
            name = f"{site.name}{options[0]}"
            newcomer = net.reader(name, invitation_to(ticket, site), wanted, "--once", *options)
            check_copies(name, newcomer.start().finish().got.copy, expected)

    record_property("faults", saboteur.done.total())
    record_property("products", sum(map(len, streams.values())))
    record_property("copies marked late", late)


@pytest.mark.long
def test_what_nobody_holds_after_a_partition_is_counted_as_a_gap(net):
    origin, leaf = net.site("origin", queue_size=limits.SMALLEST_QUEUE), net.site("leaf")
    near = net.site("near", queue_size=limits.SMALLEST_QUEUE, spool_size="1MB")
    near.join(origin.invite("near"))
    leaf.join(origin.invite("leaf"), peers=[near])
    net.sandbox.start()
    reader = net.reader("reader", invitation_to(origin.invite("reader"), near), "wx.*").start()
    with Inlet(origin.directory) as inlet:
        inlet.publish("wx.a", "first", b"")
        reader.wait_for("first")
        wait_until(lambda: queued(leaf), "the leaf to begin")
        net.partition([origin, near], [leaf, reader])
        for number in range(100):
            inlet.publish("wx.a", f"p{number}", os.urandom(100_000))
    wait_until(lambda: near.count() > 100 and near.linked() == {"origin"}, "the partition to be noticed")
    origin.stop()
    near.host.step(-5)
    net.heal()
    reader.wait_for("p99")
    for copies, log in (lambda: queued(leaf), leaf.log_file), (reader.got.copy, reader.log_file):
        gaps = lambda log=log: sum(map(int, re.findall(r"no peer holds (\d+)", log.read_text())))  # noqa: E731
        wait_until(lambda: gaps() and gaps() + len(copies()) == 101, f"{log.stem} to account for all")  # noqa: B023


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_partitioned_pool_of_three_skips_nothing_and_then_has_one_leader(net, seed, record_property):
    random, source = Random(seed), net.site("source")
    pool = [net.site(name) for name in "abc"]
    for rank, site in enumerate(pool):
        site.join(source.invite(site.name))
        (site.directory / "once.conf").write_text("ANY\t^p\tFILE\t-close\tdone\n")
        site.configure(pool={"members": [each.address for each in pool], "rank": rank})
        site.configure(actions={"pqact": "once.conf", "leader_files": "once.conf"})
    net.sandbox.start()

    def leaders():
        return [site for site in pool if site.status()["workers"]["actions-leader"].get("leading")]

    def done(sites=pool):
        files = (site.directory / "data" / "done" for site in sites)
        return Counter(name for file in files if file.exists() for name in file.read_text().split())

    def publish(inlet):
        batch = [f"p{number}" for number in range(len(names), len(names) + 20)]
        for name in batch:
            inlet.publish("wx.text", name, f"{name}\n".encode())
        names.extend(batch)
        wait_until(lambda: done().keys() == set(names), "the rules to act on everything", timeout=90)

    names = []
    cuts = [(alone, hears_source) for alone in pool for hears_source in (True, False)]
    with Inlet(source.directory) as inlet:
        for alone, hears_source in random.sample(cuts, len(cuts)):
            wait_until(lambda: leaders() == pool[-1:], "the highest rank to lead alone", timeout=90)
            publish(inlet)
            rest = [site for site in pool if site is not alone]
            net.partition([alone], rest + [source] * (not hears_source))
            alone.host.step(random.choice([-5, 5]))
            publish(inlet)
            wait_until(lambda: set(leaders()) == {alone, rest[-1]}, "each side to have a leader")  # noqa: B023
            publish(inlet)
            net.heal()
    wait_until(lambda: leaders() == pool[-1:], "one leader", timeout=90)
    for site in pool:
        wait_until(lambda site=site: len(queued(site)) == len(names), f"{site.name} to catch up")
        assert set(done([site]).values()) <= {1}
    record_property("products", len(names))
    record_property("acted on by both sides", done().total() - len(names))
