"""A partition: one file of records from one hour, each large product's chunks just before its entry."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from relay.queue import records
from relay.queue.entries import Entry
from relay.queue.records import MARKER_BYTES, Kind, Record

REMNANT_IDS = (1, 2)
"""No record has these positions. A remnant sorts first, and is written beside the one that it replaces."""


@dataclass
class Partition:
    id: int
    """The position of its first entry. `stop` is just past its last."""
    file: str
    stop: int = 0
    size: int = 0
    products: int = 0
    earliest: float = 0.0
    latest: float = 0.0

    @property
    def is_remnant(self) -> bool:
        return self.id in REMNANT_IDS

    def count(self, offset: int, record: Record, entry: Entry) -> None:
        self.stop, self.size = record.end, offset + record.length
        self.products += len(entry.shown)
        self.earliest, self.latest = self.earliest or record.latest, record.latest


def marker_of(path: Path) -> bytes:
    """The marker of the queue that a partition was copied from."""
    with path.open("rb") as file:
        return file.read(MARKER_BYTES)


def contents(path: Path, marker: bytes) -> Iterator[tuple[int, Record, Entry | None]]:
    """The offset of each record that can be read, the record without its body, and any entry in it.

    The queue's `marker` stands in for the partition's own if that is damaged.
    """
    with suppress(FileNotFoundError), records.reading(path) as read:
        marker = marker_of(path) if records.decode(read, 0, with_body=False) else marker
        for offset, record in records.scan(read, 0, marker):
            yield offset, record, Entry.load(record) if record.kind == Kind.ENTRY else None
