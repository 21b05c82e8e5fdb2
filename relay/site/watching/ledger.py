"""Which files have been published: one row for each that still exists."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database, Migrations

from relay.queue.database import migrate

_PAGE = 1000
_migrations = Migrations("watch")


@_migrations()
def create_files(database: Database) -> None:
    database.execute("create table files (path blob primary key, stamp blob, digest blob) without rowid")


class Version(NamedTuple):
    stamp: bytes
    digest: bytes


class Ledger:
    def __init__(self, database: Database) -> None:
        self._connection = database.conn
        self._changes: dict[str, Version | None] = {}
        # Outside a transaction, each look-up would take and drop a lock. Nobody else writes here.
        self._connection.execute("begin")

    def get(self, path: str) -> Version | None:
        if path in self._changes:
            return self._changes[path]
        query = "select stamp, digest from files where path = ?"
        row = self._connection.execute(query, (os.fsencode(path),)).fetchone()
        return Version(*row) if row else None

    def note(self, path: str, version: Version | None) -> None:
        """None forgets the file. It counts after a restart only once it is saved."""
        self._changes[path] = version
        if len(self._changes) >= 10 * _PAGE:
            self.save()

    def save(self) -> None:
        if not self._changes:
            return
        rows = [(os.fsencode(path), version) for path, version in self._changes.items()]
        with self._connection as connection:
            kept = [(path, *row) for path, row in rows if row]
            connection.executemany("insert or replace into files values (?, ?, ?)", kept)
            connection.executemany(
                "delete from files where path = ?", [(path,) for path, row in rows if not row]
            )
        connection.execute("begin")
        self._changes.clear()

    def count(self) -> int:
        return int(self._connection.execute("select count(*) from files").fetchone()[0])

    def paths(self) -> Iterator[str]:
        """A page at a time, so that the ledger may change in between."""
        query, last = "select path from files where path > ? order by path limit ?", b""
        while page := self._connection.execute(query, (last, _PAGE)).fetchall():
            yield from (os.fsdecode(path) for (path,) in page)
            (last,) = page[-1]


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    path.touch(0o600)
    database = Database(path, execute_plugins=False)
    try:
        # A power cut may undo the last rows. Their files are then sent again, and found to be duplicates.
        migrate(database, _migrations, path, synchronous="normal")
        yield Ledger(database)
    finally:
        database.close()
