"""A queue with a publisher and a relay in front of it, and ways to crash it."""

import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from relay import limits
from relay.codec.bundle import Columns
from relay.product import chunk_hash, content_digest, keyed_id, large_digest
from relay.queue import publishing
from relay.queue.entries import Entry
from relay.queue.holds import Hold
from relay.queue.log import Log
from relay.queue.records import Kind
from relay.queue.ringfile import PAGE
from relay.queue.shelf import Shelf
from relay.queue.streams import count_products
from relay.queue.writer import Queue
from relay.subscriptions.patterns import parse_patterns
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import found_network

CAPACITY = limits.SMALLEST_QUEUE
GROUP = "wx.text"


def _network(name):
    key = Key(name.encode().ljust(32))
    return Network(key, found_network(key, name, 0.0))


HERE, THERE, ELSEWHERE = map(_network, ("here", "there", "elsewhere"))


class Clock:
    now = 1_800_000_000.0


def content(number, size=50_000):
    return (b"%9d " % number * (size // 10 + 1))[:size]


def chunks_of(data):
    return [data[start : start + limits.CHUNK_BYTES] for start in range(0, len(data), limits.CHUNK_BYTES)]


def describe(products, group=GROUP, key=None, created=None):
    names, bodies = [name.encode() for name, _ in products], [body for _, body in products]
    hashes = b"".join(map(chunk_hash, chunks_of(bodies[0]))) if len(bodies[0]) > limits.CHUNK_BYTES else b""
    digests = b"".join(
        large_digest(group.encode(), name, hashes, len(body))
        if hashes
        else content_digest(group.encode(), name, body)
        for name, body in zip(names, bodies, strict=True)
    )
    ids = keyed_id(group.encode(), key) if key else b""
    times = [created or time.time()] * len(names)
    return Columns(group, names, list(map(len, bodies)), times, digests, ids, chunks=hashes)


def flip(path, offset, bits=0x10):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ bits]))


def offset_of(position):
    return PAGE + position % CAPACITY


def missed(bench):
    return count_products(bench.shelf.stream((HERE.own.site, GROUP)).missed)


def products_in(log):
    for record in log.records(0, log.ring.head):
        if record.kind == Kind.ENTRY and log.is_whole(entry := Entry.load(record)):
            yield from log.products(record, entry, entry.shown)


class Bench:
    def __init__(self, directory, spool=10**9, capacity=CAPACITY):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.reports = []
        self.queue = Queue(directory, HERE.own.site, capacity, spool, lambda *said: self.reports.append(said))
        self.shelf = Shelf(self.queue, HERE.id)
        self.ring = self.queue.ring
        self._is_open = True

    @property
    def reasons(self):
        return {reason for reason, _, _ in self.reports}

    def publish(self, *products, shelf=None, batch=None, **options):
        shelf, columns = shelf or self.shelf, describe(products, **options)
        if columns.chunks and not publishing.judge(shelf, columns, trial=True).duplicates:
            for number, chunk in enumerate(chunks_of(products[0][1])):
                shelf.put_chunk(columns, number, chunk, own=True)
        numbers = publishing.next_numbers(shelf, columns.group)
        verdict = publishing.judge(shelf, columns)
        if len(verdict.duplicates) < len(products):
            bodies = b"" if columns.chunks else b"".join(body for _, body in products)
            kept = publishing.without_duplicates(columns, bodies, verdict)
            bundle = HERE.seal(*kept, *numbers, time.time())
            own = HERE.own
            shelf.commit(
                Entry(bundle, shelf.network, own.site, own.stamp, ["here"], batch=batch or os.urandom(16))
            )
        return verdict

    def entry(self, *products, origin=THERE, first=None, shelf=None, **options):
        shelf, columns = shelf or self.shelf, describe(products, **options)
        first = first or shelf.stream((origin.own.site, columns.group)).next or 1
        bodies = b"" if columns.chunks else b"".join(body for _, body in products)
        bundle = origin.seal(columns, bodies, first, 0, time.time())
        return Entry(bundle, shelf.network, origin.own.site, origin.own.stamp, [origin.name, "here"])

    def relay(self, *products, shelf=None, **options):
        shelf = shelf or self.shelf
        entry = self.entry(*products, shelf=shelf, **options)
        if entry.bundle.large:
            for number, chunk in enumerate(chunks_of(products[0][1])):
                shelf.put_chunk(entry.bundle.columns, number, chunk)
        shelf.commit(entry)
        return entry

    def fill(self, count, start=0, own=True, **options):
        """Add numbered products, forty to a turn of the ring, and give their names."""
        for number in range(start, start + count):
            (self.publish if own else self.relay)((str(number), content(number)), **options)
        return [str(number) for number in range(start, start + count)]

    def peer(self, name="peer", groups="*", position=0, unfiltered=None, away=False):
        reach, whole = ((parse_patterns(each),) for each in (groups, unfiltered or groups))
        until = time.time() if away else None
        self.queue.hold(name.encode(), Hold(name, HERE.id, position, reach, whole, True, until=until))

    def consumer(self, name="consumer", groups="*", position=0, until=None):
        self.queue.hold(name.encode(), Hold(name, b"", position, (parse_patterns(groups),), until=until))

    def tidy(self):
        self.queue.checkpoint()
        with patch.object(limits, "CHECKPOINT_INTERVAL", -1):
            self.queue.maintain()
        self.queue.checkpoint()

    def contents(self):
        """What another process sees."""
        with closing(Log(self.directory)) as log:
            return [(product.name, product.data) for product in products_in(log)]

    def names(self):
        return [name for name, _ in self.contents()]

    def offered(self, origin=HERE, group=GROUP):
        """The names that a peer could be sent."""
        stream = self.shelf.stream((origin.own.site, group))
        entries = [self.shelf.entry(at) for *_, at in stream.bundles(0, 2**63)]
        return [name.decode() for entry in filter(None, entries) for name in entry.bundle.columns.names]

    def spooled(self, kind="*"):
        return sorted(self.directory.glob(f"spool/{kind}/*"))

    def crashed(self):
        """A copy of the directory as `kill -9` would leave it."""
        self.queue.state.networks()  # Waits for any checkpoint that is being written.
        copy = Path(tempfile.mkdtemp(dir=self.directory.parent))
        return shutil.copytree(self.directory, copy, dirs_exist_ok=True)

    def close(self):
        if self._is_open:
            self._is_open = False
            self.queue.close()
