"""What outlives its partition: the newest product of each name, in the groups that keep those."""

from collections.abc import Iterator

from relay import limits
from relay.archive.partition import REMNANT_IDS, Partition
from relay.archive.store import Store
from relay.files import sync
from relay.queue import records
from relay.queue.entries import Entry
from relay.queue.records import Record
from relay.queue.spool import segment_name
from relay.reports import log
from relay.words import counted


def delete_but_for_the_newest(store: Store, partitions: list[Partition]) -> None:
    """They are the oldest partition, after any remnant of earlier ones."""
    first, last = partitions[0], partitions[-1]
    if not next(store.index.newest_below(last.stop), None):
        store.delete(*partitions)
        return
    label = next(each for each in REMNANT_IDS if each != first.id)
    remnant = Partition(label, segment_name(last.latest, label))
    room = store.policy.max_bytes // 2 if store.policy.max_bytes else limits.REMNANT_BYTES
    excess = first.is_remnant * (first.size - room)
    with store.create(remnant) as file:
        for record in _survivors(store, last.stop, excess):
            file.writelines(records.encode_again(store.queue.ring.marker, record))
    sync(store.directory / remnant.file)
    store.delete(*partitions, successor=remnant)
    if not remnant.size:
        store.delete(remnant)


def _survivors(store: Store, below: int, excess: int) -> Iterator[Record]:
    """Their records, with large products' chunks, and without the oldest `excess` bytes."""

    def read(position: int) -> Record | None:
        if not (place := store.index.place_of(position)):
            return None
        with records.reading(store.directory / place[0]) as file:
            return records.decode(file, place[1], with_body=True)

    dropped, groups = 0, store.policy.latest
    for position, kept in store.index.newest_below(below):
        if not (record := read(position)) or (entry := Entry.load(record)).bundle.group not in groups:
            continue
        if excess > 0:
            excess -= record.length + entry.bundle.large * entry.bundle.columns.sizes[0]
            dropped += len(kept)
        else:
            yield from filter(None, map(read, entry.chunks))
            yield _thinned(record, entry, kept)
    if dropped:
        log.warning(
            "over-limit: the archive has no room for the newest of every name, and drops the %s that changed "
            "longest ago. Raise max_size, or narrow latest",
            counted(dropped, "name"),
        )


def _thinned(record: Record, entry: Entry, kept: set[int]) -> Record:
    entry.bundle = entry.bundle.without(set(range(entry.bundle.count)) - kept)
    entry.listed = sorted(kept.intersection(entry.listed))
    meta, body = entry.dump(), bytes(entry.bundle.bodies)
    thinned = record._replace(meta=meta, body=body, meta_length=len(meta), body_length=len(body))
    # Listing what is absent takes room, and a record may not reach into the next one's position.
    return thinned if thinned.length <= record.length else record
