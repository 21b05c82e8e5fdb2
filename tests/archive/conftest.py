from contextlib import contextmanager

import pytest

from relay.archive.archive import Archive
from relay.archive.keeper import keeping
from relay.archive.setup import Policy
from relay.queue.entries import Entry
from relay.queue.records import Kind
from relay.subscriptions.patterns import parse_patterns
from tests.queue.conftest import clock, open_bench, small_limits  # noqa: F401


class Desk:
    """A queue, and an archive whose keeper runs only when it is told to."""

    def __init__(self, bench):
        self.bench = bench
        self.directory = bench.directory / "archive"
        self.archive = bench.queue.log.archive = Archive(bench.directory, bench.queue.report)

    @contextmanager
    def keeper(self, groups="wx.*", **limits):
        """It has taken all that is in the queue, and has synced nothing."""
        with keeping(self.bench.directory, Policy(parse_patterns(groups), **limits)) as keeper:
            for record in self.bench.queue.log.records(0, self.bench.ring.head):
                keeper.take(record, Entry.load(record) if record.kind == Kind.ENTRY else None)
            yield keeper

    def keep(self, groups="wx.*", **limits):
        with self.keeper(groups, **limits) as keeper:
            while keeper.expire():
                pass

    def turn_the_queue(self):
        self.bench.fill(45, start=self.bench.ring.ordinal, group="passing")
        self.bench.tidy()

    def products(self):
        log = self.bench.queue.log
        for record in self.archive.records(0, log.ring.head, parse_patterns("*"), True):
            entry = Entry.load(record)
            yield from log.products(record, entry, entry.shown)

    def names(self):
        return [product.name for product in self.products()]

    def partitions(self):
        return sorted(self.directory.glob("*.v1"))


@pytest.fixture
def desk(open_bench, clock):  # noqa: F811
    return Desk(open_bench())
