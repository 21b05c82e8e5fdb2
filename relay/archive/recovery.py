"""Making the partitions and the index agree, before the archive is written to.

| What a crash or an operator left        | What is done at the start                        |
|-----------------------------------------|--------------------------------------------------|
| A partition longer than the index says  | It is cut back, and the rest is copied again     |
| A partition that is empty in the index  | It is deleted: it was just begun, or was expired |
| A partition that the index doesn't list | It is indexed                                    |
| A partition that is short or missing    | Its lost products are asked of the peers         |
| A missing or damaged index              | A new one is begun, which lists no partition     |
"""

import os

from relay.archive.partition import Partition, marker_of
from relay.archive.store import Store
from relay.errors import RelayError
from relay.queue.damage import Suspicion, tell_writer
from relay.queue.log import RING_FILE
from relay.queue.spool import SEGMENT_NAMES, Segment
from relay.reports import log
from relay.words import counted


def recover(store: Store) -> None:
    unlisted = {path.name for path in store.directory.glob(SEGMENT_NAMES)}
    for partition in list(store.index.partitions()):
        path = store.directory / partition.file
        size = path.stat().st_size if partition.file in unlisted else 0
        if not partition.size:
            store.delete(partition)
        elif size < partition.size:
            _report_loss(store, partition, "cut short" if partition.file in unlisted else "deleted")
        elif size > partition.size:
            os.truncate(path, partition.size)
        unlisted.discard(partition.file)
    if unlisted:
        log.info("indexing %s", counted(len(unlisted), "partition"))
    for name in sorted(unlisted, reverse=True):
        store.adopt(Partition(Segment(store.directory / name).start, name))
    _check_queue_follows(store)


def _report_loss(store: Store, partition: Partition, harm: str) -> None:
    """A hole takes the place of what is lost, so that it is reported once, and expires in its turn."""
    path = store.directory / partition.file
    tell_writer(store.queue.directory, f"{path} has been {harm}")
    tell_writer(store.queue.directory, Suspicion(partition.id, partition.stop))
    path.touch(0o600)
    os.truncate(path, partition.size)


def _check_queue_follows(store: Store) -> None:
    ring = store.queue.ring
    last = max(store.index.partitions(), key=lambda partition: partition.stop, default=None)
    if not last or last.stop <= ring.tail or marker_of(store.directory / last.file) == ring.marker:
        return
    # The marker may only be damaged.
    newest = max((record for _, record, _ in store.contents(last)), default=None)
    if newest and newest != ring.read(newest.position, with_body=False):
        raise RelayError(
            f"{store.directory} was copied from another queue, and overlaps this one. Move it away, or "
            f"stop relayd and delete {store.queue.directory / RING_FILE} to start an empty one after it."
        )
