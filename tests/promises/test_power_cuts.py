"""One site's queue, history, spool, archive, state and cursors lose power together, again and again."""

import shutil
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from random import Random
from typing import ClassVar

import pytest

from relay import limits
from relay.archive.archive import whole_log
from relay.archive.keeper import keeping
from relay.archive.setup import Policy
from relay.errors import Reason, RelayError
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.queue import background, database
from relay.queue.entries import Entry
from relay.queue.ids import Seen
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import parse_patterns
from tests.promises.power import Disk, Stopped
from tests.queue.conftest import clock, small_limits  # noqa: F401
from tests.queue.harness import HERE, THERE, Bench, content, describe, products_in

ARCHIVED, PASSING = "wx.kept", "wx.passing"
SIZES = (300, 3_000, 30_000, 150_000, 150_000, 250_000, 600_000)
CUTS_PER_SITE = 12


class Later(Future):
    """Work for a background thread. It is done when it is waited for, or when the test says."""

    waiting: ClassVar = {}
    """The jobs of each thread."""

    def __init__(self, jobs, work):
        super().__init__()
        self._jobs, self._work = jobs, work
        jobs.append(self)

    def run(self):
        self.set_result(self._work())

    def result(self):
        while not self.done():
            self._jobs.popleft().run()
        return super().result()

    def exception(self):
        self.result()


class Ledger:
    """What the world outside has seen of the site. No power cut touches it."""

    def __init__(self):
        self.products = {}
        """The group, size and origin of each name that the site was ever given."""
        self.acknowledged = set()
        self.numbered = {}
        self.at_peer = set()
        self.read = {"slow": set(), "absent": set()}
        self.excused = set()
        """What the absent cursor missed, and was told of."""
        self.gaps = Counter()

    def body(self, name):
        return content(int(name), self.products[name][1])


class Life:
    """The site from one start to the next stop, with its publisher, its peer, its archiver and two cursors.

    The daemon keeps products for the slow cursor. It has given up on the absent one.
    """

    def __init__(self, directory, ledger, random, clock, stack):  # noqa: F811
        self.ledger, self.random, self.clock, self.stack = ledger, random, clock, stack
        self.site = Site(directory)
        self.bench = Bench(directory)
        stack.enter_context(self.bench.queue._parts)
        stack.callback(lambda: [jobs.clear() for jobs in Later.waiting.values()])
        self.unsynced = []
        if b"slow" not in self.bench.queue.overflow.holds:
            assert not ledger.acknowledged
            self.bench.peer()
            self.bench.consumer("slow")
            self.bench.consumer("archiver")
            self.bench.queue.checkpoint()
        for hold in self.bench.queue.overflow.holds.values():
            hold.until = None  # Each has connected again.
        self.keeper = stack.enter_context(keeping(directory, Policy(parse_patterns(ARCHIVED))))
        self.cursors = {name: self.open_cursor(name) for name in ("slow", "absent")}
        self.cursors["archiver"] = self.open_cursor("archiver", sync=self.keeper.sync)

    def open_cursor(self, name, **options):
        # One that has never run starts at the beginning. One that has lost its place would start now.
        since = self.clock.now + 1 if self.ledger.read.get(name) else 0

        def on_gap(_, count):
            self.ledger.gaps[name] += count

        cursor = Cursor(self.site, parse_subscription("*"), since, name=name, on_gap=on_gap, **options)
        self.stack.callback(bury, cursor)
        return cursor

    def add(self, origin):
        name, group = str(len(self.ledger.products)), self.random.choice((ARCHIVED, PASSING))
        self.ledger.products[name] = group, self.random.choice(SIZES), origin
        product = name, self.ledger.body(name)
        if origin is HERE:
            assert not self.bench.publish(product, group=group).duplicates
            number = group, self.bench.shelf.stream((HERE.own.site, group)).next
            assert self.ledger.numbered.setdefault(number, name) == name, "a number was used twice"
        else:
            self.bench.relay(product, group=group)
        self.unsynced.append(name)

    def publish(self):
        self.add(HERE)

    def relay(self):
        self.add(THERE)

    def acknowledge(self):
        self.bench.ring.sync()
        self.ledger.acknowledged.update(self.unsynced)

    def tidy(self):
        self.clock.now += self.random.choice((1, 5, 200))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits, "CHECKPOINT_INTERVAL", -1)
            self.bench.queue.maintain()

    def offered(self):
        return {name for group in (ARCHIVED, PASSING) for name in self.bench.offered(HERE, group)}

    def feed_peer(self):
        self.ledger.at_peer |= self.offered()
        self.acknowledge()
        self.bench.peer(position=self.bench.ring.head)

    def read(self, name):
        cursor = self.cursors[name]
        while cursor.refill() or cursor.unfinished:
            product = cursor.unfinished.popleft()
            if self.is_readable(product):
                self.ledger.read[name].add(product.name)
            else:
                self.ledger.gaps[name] += 1

    def is_readable(self, product):
        """Writes that were cut off can still have spoilt the oldest records, which nobody was waiting for."""
        try:
            assert product.data == self.ledger.body(product.name)
        except RelayError:
            return False
        return True

    def save(self, name):
        self.cursors[name]._report()
        if name != "absent":
            self.bench.consumer(name, position=self.cursors[name]._bookmark.saved.position)

    def read_slowly(self):
        self.read("slow")
        self.save("slow")
        assert self.ledger.acknowledged <= self.ledger.read["slow"], "a slow consumer lost products"

    def read_after_absence(self):
        ledger = self.ledger
        told = ledger.gaps["absent"]
        self.read("absent")
        missed = ledger.acknowledged - ledger.read["absent"] - ledger.excused
        assert len(missed) <= ledger.gaps["absent"] - told, "a cursor missed products, and was not told"
        ledger.excused |= missed
        self.save("absent")

    def archive(self):
        while self.cursors["archiver"].advance(self.keeper.take):
            pass
        self.save("archiver")

    def step(self):
        weights = {self.publish: 12, self.relay: 12, self.acknowledge: 4, self.tidy: 3, self.archive: 2}
        weights |= {self.feed_peer: 0.5, self.read_slowly: 0.7, self.read_after_absence: 0.7}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def check_recovery(self):
        ledger, queue = self.ledger, self.bench.queue
        owed = {name for name in ledger.acknowledged if ledger.products[name][2] is HERE}
        assert owed <= ledger.at_peer | self.offered(), "an acknowledged insert was lost"
        held = {product.name for product in products_in(queue.log) if self.is_readable(product)}
        for name in ledger.products.keys() - held - ledger.read["slow"]:
            group = ledger.products[name][0]
            ids = describe([(name, ledger.body(name))], group).all_ids
            assert not queue.ids.find(Seen.PRODUCT, HERE.id, group, ids), "the history claims a lost product"
        alarms = [detail for reason, detail, _ in self.bench.reports if reason is Reason.DAMAGED]
        assert all("peers are asked for" in each for each in alarms), "a power cut was taken for a bad file"

    def check_at_last(self):
        for finish in (self.acknowledge, self.read_slowly, self.read_after_absence, self.archive):
            finish()
        with closing(whole_log(self.site.directory)) as log:
            records = log.archive.records(0, log.ring.head, parse_patterns("*"), True)
            archived = [
                (product.name, product.data == self.ledger.body(product.name))
                for record in records
                for product in log.products(record, Entry.load(record), [0])
            ]
        wanted = self.ledger.acknowledged
        assert {(name, True) for name in wanted if self.ledger.products[name][0] == ARCHIVED} <= set(archived)
        assert len(archived) == len(set(archived))
        assert not self.ledger.gaps["slow"] and not self.ledger.gaps["archiver"]


def bury(cursor):
    """End a cursor as the death of its process would."""
    cursor._log.close()
    cursor._bookmark._lock.close()


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    waiting = Later.waiting
    monkeypatch.setattr(background.Background, "__init__", lambda self, _: waiting.update({self: deque()}))
    monkeypatch.setattr(background.Background, "submit", lambda self, work: Later(waiting[self], work))
    monkeypatch.setattr(background.Background, "shutdown", lambda self: waiting.pop(self))


@pytest.fixture(autouse=True)
def sqlite_is_durable(monkeypatch):
    """The model takes this for granted, so it is checked."""

    def migrate(connection, *arguments, **keywords):
        database.migrate(connection, *arguments, **keywords)
        assert connection.execute("pragma synchronous").fetchone() == (2,)
        connection.execute("pragma synchronous = off")

    for user in ("relay.queue.state", "relay.archive.index"):
        monkeypatch.setattr(f"{user}.migrate", migrate)


@contextmanager
def living(disk, ledger, random, clock):  # noqa: F811
    with disk.in_use(), ExitStack() as stack:
        yield Life(disk.root, ledger, random, clock, stack)


def live_until_stopped(disk, ledger, random, clock):  # noqa: F811
    disk.calls_left = random.choice((random.randrange(1, 30), random.randrange(30, 500)))
    with suppress(Stopped), living(disk, ledger, random, clock) as life:
        life.check_recovery()
        while True:
            life.step()
            for jobs in Later.waiting.values():
                if jobs and random.random() < 0.3:
                    jobs.popleft().run()
            if random.random() < 0.03:
                disk.write_back()
    Later.waiting.clear()
    disk.calls_left = -1


def test_power_cuts_lose_nothing_that_was_promised(tmp_path, seed, effort, clock, record_property):  # noqa: F811
    figures = Counter()
    for number in range(effort(2, 100)):
        random, ledger = Random(f"{seed} {number}"), Ledger()
        (directory := tmp_path / str(number)).mkdir()
        with closing(Disk(directory, random)) as disk:
            for _ in range(CUTS_PER_SITE):
                while random.random() < 0.25:
                    live_until_stopped(disk, ledger, random, clock)
                    figures["kills, with nothing synced afterwards"] += 1
                live_until_stopped(disk, ledger, random, clock)
                disk.cut()
            with living(disk, ledger, random, clock) as life:
                life.check_recovery()
                life.check_at_last()
        shutil.rmtree(directory)
        figures["power cuts"] += CUTS_PER_SITE
        figures["acknowledged"] += len(ledger.acknowledged)
        figures["unacknowledged and lost"] += len(ledger.products.keys() - ledger.read["slow"])
        figures["in the absent cursor's gaps"] += len(ledger.excused)
    assert all(figures.values())
    for figure in figures.items():
        record_property(*figure)


def test_a_cursor_does_not_save_a_place_that_a_cut_takes_back(tmp_path, clock):  # noqa: F811
    """Or later products get those positions, and once only the archive has them, nothing shows it."""
    random, ledger = Random(0), Ledger()
    (directory := tmp_path / "site").mkdir()
    with closing(Disk(directory, random)) as disk:
        disk.write_back = lambda: None
        with living(disk, ledger, random, clock) as life:
            for _ in range(4):
                life.relay()
            life.read_after_absence()
        disk.cut()
        with living(disk, ledger, random, clock) as life:
            while life.bench.ring.tail < 2 * life.bench.ring.capacity:
                life.publish()
            life.acknowledge()
            life.archive()
            life.feed_peer()
            life.read_slowly()
            life.tidy()
        with living(disk, ledger, random, clock) as life:
            life.read_after_absence()
    assert {name for name in ledger.acknowledged if ledger.products[name][0] == ARCHIVED} <= ledger.read[
        "absent"
    ]
