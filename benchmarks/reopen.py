"""How long a full 100 GB queue takes to reopen after a crash, with none of its files cached.

The queue file is sparse. Its index and history are made up, and only its two ends are written.
"""

import multiprocessing
import os
import time
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from relay import limits
from relay.codec.bundle import Columns
from relay.product import ID_BYTES, content_digest
from relay.queue.entries import Entry
from relay.queue.log import RING_FILE
from relay.queue.ringfile import create_ring
from relay.queue.shelf import Shelf
from relay.queue.streams import Stream
from relay.queue.writer import Queue
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import found_network

CAPACITY = 100 * 10**9
BUNDLES = 600_000
STREAMS = 2_000
BUNDLES_PER_CHECKPOINT = 600  # Five seconds of the whole IDD.

_BUNDLE_BYTES = CAPACITY // BUNDLES
_OLDEST = BUNDLES_PER_CHECKPOINT + 100  # Recovery checks the oldest that are not overwritten.
_CAPACITY_OFFSET = 16


def reopen(directory: Path, bundles: int) -> float:
    """Seconds until the queue can be written again. It takes about 700 MB below `directory` meanwhile."""
    with TemporaryDirectory(dir=directory) as name:
        site = Path(name)
        writer = multiprocessing.get_context("spawn").Process(target=_fill_and_crash, args=(site, bundles))
        writer.start()
        writer.join()
        assert writer.exitcode == 0
        for path in filter(Path.is_file, site.iterdir()):
            with path.open("rb") as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        with closing(_open(site)) as queue:
            seconds = time.perf_counter() - start
            assert queue.ring.ordinal == _OLDEST + BUNDLES_PER_CHECKPOINT
            assert queue.ids.history.count > limits.HISTORY_IDS
    return seconds


def _open(site: Path) -> Queue:
    return Queue(site, b"", CAPACITY, CAPACITY, print)


def _fill_and_crash(site: Path, bundles: int) -> None:
    _create_sparse(site / RING_FILE)
    key, queue, random = Key(), _open(site), Random(0)
    network = Network(key, found_network(key, "origin", 0.0))
    shelf, own = Shelf(queue, network.id), network.own
    streams = [shelf.stream((own.site, f"idd.group{number}")) for number in range(STREAMS)]

    def commit_to(chosen: list[Stream]) -> None:
        for stream in chosen:
            group, body = stream.key[1], random.randbytes(_BUNDLE_BYTES)
            digest = content_digest(group.encode(), b"name", body)
            columns = Columns(group, [b"name"], [len(body)], [time.time()], digest)
            bundle = network.seal(columns, body, stream.next, 0, time.time())
            shelf.commit(Entry(bundle, network.id, own.site, own.stamp, [own.name]))

    commit_to(streams[:_OLDEST])
    made_up = random.choices(streams, k=bundles - _OLDEST)
    for number, stream in enumerate(made_up, queue.ring.head // _BUNDLE_BYTES + 1):
        queue.index.add(network.id, stream, stream.next, stream.next + 1, number * _BUNDLE_BYTES)
        stream.seen.add(stream.next, stream.next + 1)
        stream.next += 1
        if number % BUNDLES_PER_CHECKPOINT == 0:
            queue.index.save()
    for history, count, value_bytes in (
        (queue.ids.history, limits.HISTORY_IDS, 16),
        (queue.names.history, limits.HISTORY_NAMES, 32),
    ):
        for _ in range(count // 10_000):
            history.add(b"", random.randbytes(10_000 * ID_BYTES), bytes(10_000 * value_bytes))
    queue.ring.restart_at(CAPACITY, tail=0)
    queue.checkpoint()
    commit_to(streams[:BUNDLES_PER_CHECKPOINT])
    os._exit(0)


def _create_sparse(path: Path) -> None:
    create_ring(path, limits.SMALLEST_QUEUE)
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + CAPACITY - limits.SMALLEST_QUEUE)
        file.seek(_CAPACITY_OFFSET)
        file.write(CAPACITY.to_bytes(8, "little"))
