"""The partitions and their index, which change together.

The index is committed after the records are synced, and it alone says what the archive holds.
"""

from collections.abc import Iterator
from io import BufferedWriter

from relay.archive.index import Index
from relay.archive.layout import DIRECTORY
from relay.archive.partition import Partition, contents
from relay.archive.setup import Policy
from relay.files import sync
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Record


class Store:
    def __init__(self, queue: Log, index: Index, policy: Policy) -> None:
        self.queue = queue
        self.index = index
        self.policy = policy
        self.directory = queue.directory / DIRECTORY

    def contents(self, partition: Partition) -> Iterator[tuple[int, Record, Entry | None]]:
        return contents(self.directory / partition.file, self.queue.ring.marker)

    def create(self, partition: Partition) -> BufferedWriter:
        # Listed before it exists, or recovery would take records that were never synced for archived.
        self.index.save_partition(partition)
        self.index.commit()
        path = self.directory / partition.file
        path.touch(0o600)
        sync(self.directory)
        return path.open("wb")

    def note(self, partition: Partition, offset: int, record: Record, entry: Entry | None) -> None:
        if entry:
            keeps_newest = entry.bundle.group in self.policy.latest
            self.index.add_entry(partition, offset, record, entry, keeps_newest=keeps_newest)
            partition.count(offset, record, entry)
        else:
            self.index.add_chunk(partition, offset, record)

    def adopt(self, partition: Partition) -> None:
        for offset, record, entry in self.contents(partition):
            self.note(partition, offset, record, entry)
        if partition.size:
            self.index.save_partition(partition)
        self.index.commit()

    def delete(self, *partitions: Partition, successor: Partition | None = None) -> None:
        for partition in (each for each in partitions if each.size):
            listed = self.contents(partition)
            self.index.empty(partition, ((record, entry) for _, record, entry in listed if entry))
        if successor:
            self.adopt(successor)
        self.index.commit()
        for partition in partitions:
            (self.directory / partition.file).unlink(missing_ok=True)
            sync(self.directory)
            self.index.drop(partition)
        self.index.commit()
