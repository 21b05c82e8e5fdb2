"""The archive's one writer: it copies records from the queue, and deletes the oldest partitions.

The index is committed after the records are synced, and it alone says what the archive holds.

| What a crash or an operator left        | What is done at the start                        |
|-----------------------------------------|--------------------------------------------------|
| A partition longer than the index says  | It is cut back, and the rest is copied again     |
| A partition that is empty in the index  | It is deleted: it was just begun, or was expired |
| A partition that the index doesn't list | It is indexed                                    |
| A partition that is short or missing    | Its lost products are asked of the peers         |
| A missing or damaged index              | A new one is begun, which lists no partition     |
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from io import BufferedWriter
from itertools import islice
from pathlib import Path

from relay import limits
from relay.archive.index import Index, Stretch
from relay.archive.layout import DAMAGE_NOTICE, DIRECTORY, INDEX_FILE
from relay.archive.partition import REMNANT_IDS, Partition, contents, marker_of
from relay.archive.remnant import survivors
from relay.archive.setup import Policy
from relay.errors import RelayError
from relay.files import sync
from relay.peer.timekeeper import Timekeeper
from relay.queue import records
from relay.queue.damage import Suspicion, shows_damage, tell_writer
from relay.queue.entries import Entry
from relay.queue.log import RING_FILE, Log
from relay.queue.records import Record
from relay.queue.spool import SEGMENT_NAMES, Segment, hour_of, segment_name
from relay.reports import log
from relay.words import counted, format_size

_EXPIRY_INTERVAL = 1.0


@contextmanager
def keeping(site_directory: Path, policy: Policy) -> Iterator["Keeper"]:
    directory = site_directory / DIRECTORY
    path = directory / INDEX_FILE
    try:
        if directory.is_symlink() and not directory.exists():
            raise RelayError(
                f"{directory} leads to {directory.readlink()}, which is missing. Mount or make it."
            )
        directory.mkdir(0o700, exist_ok=True)
        sync(site_directory)
        if not path.exists():
            _delete_index(path)
            path.touch(0o600)
        with (
            closing(Log(site_directory)) as queue,
            closing(Index(path)) as index,
            closing(Keeper(queue, index, policy)) as keeper,
        ):
            yield keeper
    except OSError as error:
        where = error.filename or directory
        raise RelayError(f"Cannot write {where}: {error.strerror}. Check its disk and its owner.") from None
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if not shows_damage(error):
            raise RelayError(f"Cannot write {path}: {error}. Check its disk and its owner.") from None
        _delete_index(path)
        tell_writer(site_directory, f"{path} was damaged, and is rebuilt from the partitions")
        raise RelayError(f"{path} was damaged, and will be rebuilt from the partitions.") from None


def _delete_index(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


class Keeper:
    def __init__(self, queue: Log, index: Index, policy: Policy) -> None:
        self.policy = policy
        self._queue = queue
        self._index = index
        self._directory = queue.directory / DIRECTORY
        self._open: tuple[Partition, BufferedWriter] | None = None
        self._expire_at = 0.0
        self._timekeeper = Timekeeper(queue.directory)
        self._recover()
        self._stretch = index.last_stretch()
        self._saved = replace(self._stretch)

    @property
    def behind(self) -> int:
        """How many bytes of the queue it has yet to look at."""
        return self._queue.ring.head - self._stretch.stop

    def _recover(self) -> None:
        unlisted = {path.name for path in self._directory.glob(SEGMENT_NAMES)}
        for partition in list(self._index.partitions()):
            path = self._directory / partition.file
            size = path.stat().st_size if partition.file in unlisted else 0
            if not partition.size:
                self._delete(partition)
            elif size < partition.size:
                self._report_loss(partition, "cut short" if partition.file in unlisted else "deleted")
            elif size > partition.size:
                os.truncate(path, partition.size)
            unlisted.discard(partition.file)
        if unlisted:
            log.info("indexing %s", counted(len(unlisted), "partition"))
        for name in sorted(unlisted, reverse=True):
            self._adopt(Partition(Segment(self._directory / name).start, name))
        self._check_queue_follows()

    def _report_loss(self, partition: Partition, harm: str) -> None:
        """A hole takes the place of what is lost, so that it is reported once, and expires in its turn."""
        path = self._directory / partition.file
        tell_writer(self._queue.directory, f"{path} has been {harm}")
        tell_writer(self._queue.directory, Suspicion(partition.id, partition.stop))
        path.touch(0o600)
        os.truncate(path, partition.size)

    def _contents(self, partition: Partition) -> Iterator[tuple[int, Record, Entry | None]]:
        return contents(self._directory / partition.file, self._queue.ring.marker)

    def _adopt(self, partition: Partition) -> None:
        for offset, record, entry in self._contents(partition):
            self._note(partition, offset, record, entry)
        if partition.size:
            self._index.save_partition(partition)
        self._index.commit()

    def _check_queue_follows(self) -> None:
        ring = self._queue.ring
        last = max(self._index.partitions(), key=lambda partition: partition.stop, default=None)
        if not last or last.stop <= ring.tail or marker_of(self._directory / last.file) == ring.marker:
            return
        # The marker may only be damaged.
        newest = max((record for _, record, _ in self._contents(last)), default=None)
        if newest and newest != ring.read(newest.position, with_body=False):
            raise RelayError(
                f"{self._directory} was copied from another queue, and overlaps this one. Move it away, or "
                f"stop relayd and delete {self._queue.directory / RING_FILE} to start an empty one after it."
            )

    def take(self, record: Record, entry: Entry | None) -> bool:
        """Look at the queue's next record. It may be one that was looked at before a crash."""
        if record.position < self._stretch.stop:
            return False
        if entry and entry.replaces is not None:
            entry.cached = False  # The archive has no sound copy either, whatever the cursor missed.
        is_wanted = entry and not entry.cached and entry.bundle.group in self.policy.groups
        is_lost = entry and is_wanted and not self._copy(record, entry)
        if is_lost or record.ordinal != self._stretch.ordinal:
            self._begin_stretch(record.end if is_lost else record.position)
        elif self._stretch.patterns != self.policy.groups.text:
            self._begin_stretch(self._stretch.stop)
        self._stretch.stop = record.end
        self._stretch.ordinal = record.ordinal + (entry.counted if entry else 0)
        return True

    def _begin_stretch(self, start: int) -> None:
        self._index.save_stretch(self._stretch)
        self._stretch = Stretch(start, start, -1, self.policy.groups.text)

    def _copy(self, record: Record, entry: Entry) -> bool:
        partition, file = self._partition_for(record)
        for position in (*entry.chunks, record.position):
            if not (whole := self._queue.read(position)):
                self._queue.on_damage(Suspicion(record.position, record.position + 1, is_certain=False))
                count = counted(len(entry.shown), "product")
                log.warning("gap: %s in %s could no longer be read from the queue", count, entry.bundle.group)
                return False
            self._note(partition, file.tell(), whole, entry if position == record.position else None)
            file.writelines(records.encode_again(self._queue.ring.marker, whole))
        return True

    def _note(self, partition: Partition, offset: int, record: Record, entry: Entry | None) -> None:
        if entry:
            keeps_newest = entry.bundle.group in self.policy.latest
            self._index.add_entry(partition, offset, record, entry, keeps_newest=keeps_newest)
            partition.count(offset, record, entry)
        else:
            self._index.add_chunk(partition, offset, record)

    def _partition_for(self, record: Record) -> tuple[Partition, BufferedWriter]:
        if self._open and self._has_room(self._open[0], record):
            return self._open
        self.sync()
        self.close()
        partition = Partition(
            record.position, segment_name(record.latest, record.position), latest=record.latest
        )
        self._open = partition, self._create(partition)
        return self._open

    def _create(self, partition: Partition) -> BufferedWriter:
        # Listed before it exists, or recovery would take records that were never synced for archived.
        self._index.save_partition(partition)
        self._index.commit()
        path = self._directory / partition.file
        path.touch(0o600)
        sync(self._directory)
        return path.open("wb")

    def _has_room(self, partition: Partition, record: Record) -> bool:
        full = min(limits.PARTITION_BYTES, (self.policy.max_bytes or 2**63) // 16)
        return (
            partition.size < full
            and partition.products < limits.PARTITION_PRODUCTS
            and hour_of(partition.latest) == hour_of(record.latest)
        )

    def sync(self) -> None:
        """Make all that was taken durable. After any error, the keeper is only fit to be closed."""
        if self._stretch == self._saved:
            return
        # Or a power cut could take records from the queue that are archived, and free their positions.
        self._queue.ring.sync_below(self._stretch.stop)
        if self._open:
            partition, file = self._open
            file.flush()
            os.fdatasync(file.fileno())
            self._index.save_partition(partition)
        self._index.save_stretch(self._stretch)
        self._index.commit()
        self._saved = replace(self._stretch)

    def expire(self) -> bool:
        """Delete the oldest partition if the policy says so. Say whether there may be more to delete."""
        if time.monotonic() < self._expire_at:
            return False
        self._check_files()
        self.sync()
        first_two = list(islice(self._index.partitions(), 2))
        oldest = next((each for each in first_two if not each.is_remnant), None)
        if oldest and self._is_over_limit(oldest):
            if self._open and self._open[0].id == oldest.id:
                self.close()
            self._delete_but_for_the_newest(first_two[: first_two.index(oldest) + 1])
            self._stretch = self._index.last_stretch()
            return True
        if (free := shutil.disk_usage(self._directory).free) < limits.DISK_RESERVE:
            raise RelayError(f"{self._directory} has {format_size(free)} free. Make room, or lower max_size.")
        self._expire_at = time.monotonic() + _EXPIRY_INTERVAL
        return False

    def _check_files(self) -> None:
        """End the run if they have been harmed meanwhile, since starting puts that right."""
        if (notice := self._directory / DAMAGE_NOTICE).exists():
            notice.unlink()
            self._index.check()
        if self._open:
            partition, file = self._open
            if not (status := os.fstat(file.fileno())).st_nlink or status.st_size < file.raw.tell():
                raise RelayError(f"{self._directory / partition.file} was deleted or cut short while in use.")
        if not (self._directory / INDEX_FILE).exists():
            raise RelayError(f"{self._directory / INDEX_FILE} was deleted while in use.")

    def _is_over_limit(self, oldest: Partition) -> bool:
        max_age, max_bytes = self.policy.max_age, self.policy.max_bytes
        is_old = max_age is not None and oldest.latest < self._timekeeper.ago(max_age)
        return is_old or (max_bytes is not None and self._index.total_bytes > max_bytes)

    def _delete_but_for_the_newest(self, partitions: list[Partition]) -> None:
        """They are the oldest partition, after any remnant of earlier ones."""
        first, last = partitions[0], partitions[-1]
        if not next(self._index.newest_below(last.stop), None):
            self._delete(*partitions)
            return
        label = next(each for each in REMNANT_IDS if each != first.id)
        remnant = Partition(label, segment_name(last.latest, label))
        room = self.policy.max_bytes // 2 if self.policy.max_bytes else limits.REMNANT_BYTES
        excess = first.is_remnant * (first.size - room)
        with self._create(remnant) as file:
            for record in survivors(self._index, self._directory, last.stop, self.policy.latest, excess):
                file.writelines(records.encode_again(self._queue.ring.marker, record))
        sync(self._directory / remnant.file)
        self._delete(*partitions, successor=remnant)
        if not remnant.size:
            self._delete(remnant)

    def _delete(self, *partitions: Partition, successor: Partition | None = None) -> None:
        for partition in (each for each in partitions if each.size):
            listed = self._contents(partition)
            self._index.empty(partition, ((record, entry) for _, record, entry in listed if entry))
        if successor:
            self._adopt(successor)
        self._index.commit()
        for partition in partitions:
            (self._directory / partition.file).unlink(missing_ok=True)
            sync(self._directory)
            self._index.drop(partition)
        self._index.commit()

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None
