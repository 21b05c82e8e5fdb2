"""What outlives its partition: the newest product of each name, in the groups that keep those."""

from collections.abc import Iterator
from pathlib import Path

from relay.archive.index import Index
from relay.queue import records
from relay.queue.entries import Entry
from relay.queue.records import Record
from relay.reports import log
from relay.subscriptions.patterns import Patterns
from relay.words import counted


def survivors(index: Index, directory: Path, below: int, groups: Patterns, excess: int) -> Iterator[Record]:
    """Their records, with large products' chunks, and without the oldest `excess` bytes."""

    def read(position: int) -> Record | None:
        if not (place := index.place_of(position)):
            return None
        with records.reading(directory / place[0]) as file:
            return records.decode(file, place[1], with_body=True)

    dropped = 0
    for position, kept in index.newest_below(below):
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
