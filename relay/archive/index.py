"""Writing the archive's index. All of it but the stretches can be rebuilt from the partitions."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import astuple, dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from blake3 import blake3
from sqlite_utils import Database, Migrations

from relay import limits
from relay.archive.layout import PLACE_QUERY, RECORD_TABLES, id_key, name_key
from relay.archive.partition import Partition
from relay.queue.database import migrate
from relay.queue.entries import Entry
from relay.queue.records import Record

_CACHE_KIB = 32 * 1024
_NOTE_NEWEST = """insert into newest values (?, ?, ?, ?, ?, ?) on conflict do update
    set (stream, number, created, position, place) = (?2, ?3, ?4, ?5, ?6)
    where iif(stream = ?2, number <= ?3, created <= ?4)"""
_migrations = Migrations("relay-archive")


@_migrations()
def create_tables(database: Database) -> None:
    for statement in (
        """table partitions (id integer primary key, file text not null, stop integer not null,
            size integer not null, products integer not null,
            earliest real not null, latest real not null)""",
        "index partitions_by_stop on partitions (stop)",
        """table stretches (start integer not null, stop integer primary key, ordinal integer not null,
            patterns text not null)""",
        """table streams (id integer primary key, network blob not null, origin blob not null,
            group_name text not null, last integer not null, unique (network, origin, group_name))""",
        """table entries (position integer primary key, part integer not null, at integer not null,
            latest real not null, stream integer not null, low integer not null, high integer not null,
            late integer not null)""",
        "index entries_by_stream on entries (stream)",
        "index entries_by_number on entries (stream, high)",
        "index late_entries on entries (stream) where late",
        "table chunks (position integer primary key, part integer not null, at integer not null)",
        "index chunks_by_part on chunks (part)",
        """table keys (key integer, created real, position integer, primary key (key, created, position))
            without rowid""",
        """table newest (key blob primary key, stream integer not null, number integer not null,
            created real not null, position integer not null, place integer not null) without rowid""",
        "index newest_by_position on newest (position)",
        "index newest_by_stream on newest (stream, number)",
    ):
        database.execute(f"create {statement}")
    database.execute("pragma user_version = 1")  # For readers, which do without sqlite-utils.


@dataclass
class Stretch:
    """A run of the queue from which every product of these groups is in the archive."""

    start: int
    stop: int
    ordinal: int
    """How many products the queue had taken by `stop`."""
    patterns: str


class Index:
    """Changes gather in one transaction until `commit`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = Database(path, execute_plugins=False)
        self._execute = self._database.conn.execute
        migrate(self._database, _migrations, path, synchronous="full")
        self._execute(f"pragma cache_size = -{_CACHE_KIB}")
        self._execute(f"pragma journal_size_limit = {16 * limits.MIB}")
        self._database.conn.isolation_level = "IMMEDIATE"

    def _number(self, query: str) -> int:
        return int(self._execute(query).fetchone()[0] or 0)

    def add_entry(
        self, partition: Partition, offset: int, record: Record, entry: Entry, *, keeps_newest: bool
    ) -> None:
        [stream] = self._execute(
            "insert into streams values (null, ?, ?, ?, ?) "
            "on conflict do update set last = max(last, excluded.last) returning id",
            (entry.network, *entry.key, record.position),
        ).fetchone()
        place = record.position, partition.id, offset, record.latest
        self._execute(
            "insert or replace into entries values (?, ?, ?, ?, ?, ?, ?, ?)",
            (*place, stream, entry.bundle.start, entry.bundle.end, entry.late),
        )
        self._database.conn.executemany("insert or ignore into keys values (?, ?, ?)", _keys(record, entry))
        if keeps_newest:
            self._database.conn.executemany(_NOTE_NEWEST, _names(stream, record, entry))

    def newest_below(self, position: int) -> Iterator[tuple[int, set[int]]]:
        """The position of each entry that has the newest of some names, and their indexes in it."""
        query = "select position, place from newest where position < ? order by position"
        for found, rows in groupby(self._execute(query, [position]), key=itemgetter(0)):
            yield found, {place for _, place in rows}

    def place_of(self, position: int) -> tuple[str, int] | None:
        places = (self._execute(PLACE_QUERY.format(table), [position]).fetchone() for table in RECORD_TABLES)
        return next(((file, offset) for file, _, offset in filter(None, places)), None)

    def add_chunk(self, partition: Partition, offset: int, record: Record) -> None:
        # Two entries can share a chunk. The later copy is the one that lasts.
        self._execute(
            "insert into chunks values (?, ?, ?) "
            "on conflict do update set part = excluded.part, at = excluded.at where excluded.part >= part",
            (record.position, partition.id, offset),
        )

    def save_partition(self, partition: Partition) -> None:
        self._execute("insert or replace into partitions values (?, ?, ?, ?, ?, ?, ?)", astuple(partition))

    def partitions(self) -> Iterator[Partition]:
        """Oldest first."""
        return (Partition(*row) for row in self._execute("select * from partitions order by id"))

    @property
    def total_bytes(self) -> int:
        pages = self._number("pragma page_count") - self._number("pragma freelist_count")
        return self._number("select sum(size) from partitions") + pages * self._number("pragma page_size")

    def empty(self, partition: Partition, entries: Iterable[tuple[Record, Entry]]) -> None:
        """Forget what a partition holds. `entries` are those that can still be read from its file."""
        span, unread = (0 if partition.is_remnant else partition.id, partition.stop - 1), partition.products
        for record, entry in entries:
            delete = "delete from keys where key = ? and created = ? and position = ?"
            self._database.conn.executemany(delete, _keys(record, entry))
            unread -= len(entry.shown)
        if unread:
            self._execute("delete from keys where position between ? and ?", span)  # This reads every key.
        self._execute("delete from entries where position between ? and ?", span)
        self._execute("delete from newest where position between ? and ?", span)
        self._execute("delete from chunks where part = ?", [partition.id])
        self._execute("delete from streams where not exists (select 1 from entries where stream = id)")
        self._execute("update stretches set start = min(stop, max(start, ?))", [partition.stop])
        self._execute("update partitions set size = 0, products = 0 where id = ?", [partition.id])

    def drop(self, partition: Partition) -> None:
        self._execute("delete from partitions where id = ?", [partition.id])

    def last_stretch(self) -> Stretch:
        row = self._execute("select * from stretches order by stop desc limit 1").fetchone()
        stop = self._number("select max(stop) from partitions")
        return Stretch(*row) if row and row[1] >= stop else Stretch(stop, stop, -1, "")

    def save_stretch(self, stretch: Stretch) -> None:
        """It replaces its own shorter self."""
        self._execute("delete from stretches where stop > ? or start = stop", [stretch.start])
        self._execute("insert or replace into stretches values (?, ?, ?, ?)", astuple(stretch))
        self._execute(
            "delete from stretches "
            "where stop <= (select stop from stretches order by 1 desc limit 1 offset ?)",
            [limits.ARCHIVE_STRETCHES],
        )

    def check(self) -> None:
        """Through another connection, since this one may have sound copies of the pages in its cache."""
        with closing(sqlite3.connect(self._path)) as fresh:
            if (verdict := fresh.execute("pragma integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)

    def commit(self) -> None:
        self._database.conn.commit()

    def close(self) -> None:
        self._database.close()


def _keys(record: Record, entry: Entry) -> Iterator[tuple[int, float, int]]:
    bundle, columns = entry.bundle, entry.bundle.columns
    for index in (*bundle.present, *entry.listed):
        yield id_key(bundle.id(index)), 0.0, record.position
        yield name_key(bundle.group, columns.names[index]), columns.created[index], record.position


def _names(stream: int, record: Record, entry: Entry) -> Iterator[tuple[bytes, int, int, float, int, int]]:
    bundle, columns = entry.bundle, entry.bundle.columns
    for index in (*bundle.present, *entry.listed):
        key = blake3(b"%b%b %b" % (entry.network, bundle.group.encode(), columns.names[index])).digest(12)
        yield key, stream, bundle.first + index, columns.created[index], record.position, index
