"""How long a 15-minute query takes as an archive of one product a second grows.

Every product is a bundle of its own, which is the worst case. The quarter-hours that are asked for are
written by the archive's own keeper. For all other seconds, only the rows that a range could touch are made
up: they have no files, and no keys for look-up by id or name.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from xxhash import xxh3_64_intdigest

import relay
from relay import limits
from relay.archive.archive import Archive
from relay.archive.keeper import keeping
from relay.archive.layout import DIRECTORY, INDEX_FILE
from relay.archive.setup import Policy
from relay.codec.bundle import Columns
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


class Timings(NamedTuple):
    """Median seconds for `relay.subscribe(since=..., until=...)` to open, yield every product, and close."""

    all_groups: float
    one_group: float
    uncached: float
    """For all groups, with none of the archive's files in the page cache."""


def archive_query(directory: Path, products: int = EIGHT_MONTHS) -> Timings:
    """It takes about 100 bytes a product below `directory` meanwhile."""
    with TemporaryDirectory(dir=directory) as name:
        fill(Path(name), products)
        return measure(Path(name), products)


def _starts(products: int) -> list[int]:
    return [products * (2 * each + 1) // (2 * WINDOWS) // 3600 * 3600 for each in range(WINDOWS)]


def measure(site: Path, products: int) -> Timings:
    def query(patterns: str, start: int, expected: int, *, cached: bool = True) -> float:
        if not cached:
            _evict(site / DIRECTORY)
        since, began = _FIRST_SECOND + start, time.perf_counter()
        found = relay.subscribe(patterns, site=site, since=since, until=since + WINDOW)
        size = sum(len(product.data) for product in found)
        seconds = time.perf_counter() - began
        assert size == expected * PRODUCT_BYTES
        return seconds

    starts = _starts(products)
    uncached = median(query("*", start, WINDOW, cached=False) for start in starts)
    return Timings(
        median(query("*", start, WINDOW) for start in starts * 3),
        median(query("wx.g7", start, WINDOW // GROUPS) for start in starts * 3),
        uncached,
    )


def _evict(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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
        group, name, body = f"wx.g{second % GROUPS}", b"product %d" % second, os.urandom(PRODUCT_BYTES)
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


if __name__ == "__main__":
    for count in (86_400, 2_600_000, EIGHT_MONTHS):
        timings = archive_query(Path(sys.argv[1] if sys.argv[1:] else "."), count)
        print(f"{count:>10,}", *(f"{key} {value * 1000:.1f} ms" for key, value in timings._asdict().items()))
