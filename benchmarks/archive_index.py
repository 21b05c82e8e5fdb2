"""How long a 15-minute query takes as an archive of one product a second grows.

Every product is a bundle of its own, which is the worst case. The quarter-hours that are asked for are
written by the archive's own keeper. For all other seconds, only the rows that a range could touch are made
up: they have no files, and no keys for look-up by id or name.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from xxhash import xxh3_64_intdigest

import relay
from benchmarks.workloads import check, content, product_copies
from relay import limits
from relay.archive.archive import Archive
from relay.archive.keeper import keeping
from relay.archive.layout import DIRECTORY, INDEX_FILE
from relay.archive.setup import Policy
from relay.codec.bundle import Columns
from relay.demo.workload import Arrival
from relay.local.directory import Site
from relay.product import content_digest
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Kind, Record
from relay.queue.writer import Queue
from relay.site.setup import create_site
from relay.subscriptions.patterns import parse_patterns
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import found_network

EIGHT_MONTHS = 21_000_000
WINDOW = 900
WINDOWS = 9
GROUPS = 20
PRODUCT_BYTES = 2_000

_FIRST_SECOND = 1_700_002_800  # On the hour.
_STRIDE = 4_096  # Of positions from one product to the next.


def query(directory: Path, products: int) -> float:
    """Median seconds for `relay.subscribe(since=..., until=...)` to open, yield every product, and close.

    It takes about 100 bytes a product below `directory` meanwhile.
    """
    with TemporaryDirectory(dir=directory) as name:
        fill(Path(name), products)
        return median(_seconds(Path(name), start) for start in _starts(products) * 3)


def _starts(products: int) -> list[int]:
    return [products * (2 * each + 1) // (2 * WINDOWS) // 3600 * 3600 for each in range(WINDOWS)]


def _arrival(second: int) -> Arrival:
    return Arrival(second, f"wx.g{second % GROUPS}", f"product {second}", PRODUCT_BYTES)


def _seconds(site: Path, start: int) -> float:
    since, began = _FIRST_SECOND + start, time.perf_counter()
    copies = product_copies(relay.subscribe("*", site=site, since=since, until=since + WINDOW))
    seconds = time.perf_counter() - began
    check([_arrival(start + each) for each in range(WINDOW)], copies)
    return seconds


def fill(site: Path, products: int) -> None:
    create_site(Site(site), "keeper", queue_size=str(limits.SMALLEST_QUEUE))
    with keeping(site, Policy(parse_patterns("*"))) as keeper:
        for record, entry in _products(_starts(products)):
            with patch.object(Log, "read", lambda *_, record=record: record):
                keeper.take(record, entry)
        keeper.sync()
    _make_up_the_rest(site, products)
    Queue(site, b"", limits.SMALLEST_QUEUE, 0, print, Archive(site, print)).close()


def _products(starts: list[int]) -> Iterator[tuple[Record, Entry]]:
    key = Key()
    network = Network(key, found_network(key, "origin", 0.0))
    for second in (start + each for start in starts for each in range(WINDOW)):
        arrival = _arrival(second)
        group, name, body = arrival.group, arrival.name.encode(), content(arrival)
        now = float(_FIRST_SECOND + second)
        columns = Columns(group, [name], [len(body)], [now], content_digest(group.encode(), name, body))
        bundle = network.seal(columns, body, second // GROUPS, 0, now)
        entry = Entry(bundle, network.id, network.own.site, network.own.stamp, ["origin"])
        meta = entry.dump()
        fields = len(meta), len(body), xxh3_64_intdigest(body), Kind.ENTRY, 1, second, now, now
        yield Record(second * _STRIDE, *fields, meta, body), entry


def _make_up_the_rest(site: Path, products: int) -> None:
    counting = (
        "with recursive counted(n) as (select 0 union all select n + {0} from counted where n + {0} < {1})"
    )
    with closing(sqlite3.connect(site / DIRECTORY / INDEX_FILE)) as index:
        index.executescript(f"""
            pragma journal_mode = off;
            pragma synchronous = off;
            {counting.format(1, products)} insert or ignore into entries
                select n * {_STRIDE}, n / 3600 * 3600 * {_STRIDE}, 0, {_FIRST_SECOND} + n,
                    n % {GROUPS} + 1, n / {GROUPS}, n / {GROUPS} + 1, 0 from counted;
            {counting.format(3600, products)} insert or ignore into partitions
                select n * {_STRIDE}, 'none', (n + 3600) * {_STRIDE}, 1, 3600,
                    {_FIRST_SECOND} + n, {_FIRST_SECOND} + n + 3599 from counted;
            update streams set last = {products * _STRIDE};
            pragma journal_mode = wal;
        """)
