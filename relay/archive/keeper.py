"""The archive's one writer: it copies records from the queue, and deletes the oldest partitions."""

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
from relay.archive.partition import Partition
from relay.archive.recovery import recover
from relay.archive.remnant import delete_but_for_the_newest
from relay.archive.setup import Policy
from relay.archive.store import Store
from relay.errors import RelayError
from relay.files import sync
from relay.peer.timekeeper import Timekeeper
from relay.queue import records
from relay.queue.damage import Suspicion, shows_damage, tell_writer
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Record
from relay.queue.spool import hour_of, segment_name
from relay.reports import log
from relay.words import counted, format_size

_EXPIRY_INTERVAL = 1.0


@contextmanager
def keeping(site_directory: Path, policy: Policy) -> Iterator[Keeper]:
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
            closing(Keeper(Store(queue, index, policy))) as keeper,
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
    def __init__(self, store: Store) -> None:
        self.store = store
        self._queue, self._index, self._directory = store.queue, store.index, store.directory
        self._open: tuple[Partition, BufferedWriter] | None = None
        self._expire_at = 0.0
        self._timekeeper = Timekeeper(store.queue.directory)
        recover(store)
        self._stretch = store.index.last_stretch()
        self._saved = replace(self._stretch)

    @property
    def behind(self) -> int:
        """How many bytes of the queue it has yet to look at."""
        return self._queue.ring.head - self._stretch.stop

    def take(self, record: Record, entry: Entry | None) -> bool:
        """Look at the queue's next record. It may be one that was looked at before a crash."""
        if record.position < self._stretch.stop:
            return False
        if entry and entry.replaces is not None:
            entry.cached = False  # The archive has no sound copy either, whatever the cursor missed.
        is_wanted = entry and not entry.cached and entry.bundle.group in self.store.policy.groups
        is_lost = entry and is_wanted and not self._copy(record, entry)
        if is_lost or record.ordinal != self._stretch.ordinal:
            self._begin_stretch(record.end if is_lost else record.position)
        elif self._stretch.patterns != self.store.policy.groups.text:
            self._begin_stretch(self._stretch.stop)
        self._stretch.stop = record.end
        self._stretch.ordinal = record.ordinal + (entry.counted if entry else 0)
        return True

    def _begin_stretch(self, start: int) -> None:
        self._index.save_stretch(self._stretch)
        self._stretch = Stretch(start, start, -1, self.store.policy.groups.text)

    def _copy(self, record: Record, entry: Entry) -> bool:
        partition, file = self._partition_for(record)
        for position in (*entry.chunks, record.position):
            if not (whole := self._queue.read(position)):
                self._queue.on_damage(Suspicion(record.position, record.position + 1, is_certain=False))
                count = counted(len(entry.shown), "product")
                log.warning("gap: %s in %s could no longer be read from the queue", count, entry.bundle.group)
                return False
            self.store.note(partition, file.tell(), whole, entry if position == record.position else None)
            file.writelines(records.encode_again(self._queue.ring.marker, whole))
        return True

    def _partition_for(self, record: Record) -> tuple[Partition, BufferedWriter]:
        if self._open and self._has_room(self._open[0], record):
            return self._open
        self.sync()
        self.close()
        partition = Partition(
            record.position, segment_name(record.latest, record.position), latest=record.latest
        )
        self._open = partition, self.store.create(partition)
        return self._open

    def _has_room(self, partition: Partition, record: Record) -> bool:
        full = min(limits.PARTITION_BYTES, (self.store.policy.max_bytes or 2**63) // 16)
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
            delete_but_for_the_newest(self.store, first_two[: first_two.index(oldest) + 1])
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
        max_age, max_bytes = self.store.policy.max_age, self.store.policy.max_bytes
        is_old = max_age is not None and oldest.latest < self._timekeeper.ago(max_age)
        return is_old or (max_bytes is not None and self._index.total_bytes > max_bytes)

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None
