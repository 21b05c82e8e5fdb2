"""Small durable facts in SQLite, written together at each checkpoint by a thread of their own."""

import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations
from xxhash import xxh32_intdigest

from relay.codec import cbor
from relay.errors import DamagedError, RelayError
from relay.queue.background import Background
from relay.queue.damage import shows_damage
from relay.queue.database import migrate

_Key = tuple[bytes, str, bytes]
_migrations = Migrations("relay")


@_migrations()
def create_facts(database: Database) -> None:
    columns = {"network": bytes, "kind": str, "key": bytes, "value": bytes, "checksum": int}
    database.table("facts").create(columns, pk=("network", "kind", "key"))


class State:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = Background("checkpoint")
        self._changed: dict[_Key, Any] = {}
        self._unwritten: dict[_Key, Any] = {}
        self._is_damaged = False
        path.touch(0o600)
        self._opened = path.stat()
        self._database = self._thread.submit(partial(Database, path, execute_plugins=False)).result()
        try:
            self._thread.submit(self._prepare).result()
        except RelayError:
            self.close()
            raise

    def _prepare(self) -> None:
        database = self._database
        try:
            migrate(database, _migrations, self._path, synchronous="full")
            intact = database.execute("pragma integrity_check").fetchone() == ("ok",) and all(
                _row(*row[:4]) == row for row in database.execute("select * from facts")
            )
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            if isinstance(error, sqlite3.DatabaseError) and not shows_damage(error):
                raise RelayError(
                    f"Cannot open {self._path}: {error}. Check its disk and its owner."
                ) from None
            intact = False
        if not intact:
            raise DamagedError(f"{self._path} is damaged. Delete it, and start again.")

    @property
    def is_whole(self) -> bool:
        """Whether its file has been neither deleted nor found damaged since it was opened."""
        return (
            not self._is_damaged and self._path.exists() and os.path.samestat(self._opened, self._path.stat())
        )

    @property
    def changed(self) -> bool:
        return bool(self._changed)

    def recall(self, network: bytes, kind: str) -> dict[bytes, Any]:
        query = "select key, value from facts where network = ? and kind = ? order by key"
        rows = self._thread.submit(lambda: self._database.execute(query, [network, kind]).fetchall()).result()
        facts = {key: cbor.loads(value) for key, value in rows}
        for noted in (self._unwritten, self._changed):
            facts |= {key[2]: value for key, value in noted.items() if key[:2] == (network, kind)}
        return {key: value for key, value in facts.items() if value is not None}

    def networks(self) -> list[bytes]:
        query = "select distinct network from facts where length(network) > 0"
        return self._thread.submit(lambda: [row[0] for row in self._database.execute(query)]).result()

    def remember(self, network: bytes, kind: str, key: bytes, value: Any) -> None:
        """Note a fact for the next checkpoint. None forgets it."""
        self._changed[network, kind, key] = value

    def checkpoint(self, sync_first: Callable[[], None]) -> Future[None]:
        """Write the facts noted so far, once `sync_first` has made true what they claim."""
        changed, self._changed = self._changed, {}
        return self._thread.submit(partial(self._write, changed, sync_first))

    def _write(self, changed: dict[_Key, Any], sync_first: Callable[[], None]) -> None:
        self._unwritten |= changed
        sync_first()
        facts = self._unwritten.items()
        try:
            with self._database.atomic():
                self._database.conn.executemany(
                    "insert or replace into facts values (?, ?, ?, ?, ?)",
                    [_row(*key, cbor.dumps(value)) for key, value in facts if value is not None],
                )
                self._database.conn.executemany(
                    "delete from facts where network = ? and kind = ? and key = ?",
                    [key for key, value in facts if value is None],
                )
        except sqlite3.DatabaseError as error:
            self._is_damaged = shows_damage(error)
            raise OSError(f"cannot write {self._path}: {error}") from None
        self._unwritten.clear()

    def close(self) -> None:
        self._thread.submit(self._database.close).result()
        self._thread.shutdown()


def _row(network: bytes, kind: str, key: bytes, value: bytes) -> tuple[bytes, str, bytes, bytes, int]:
    return network, kind, key, value, xxh32_intdigest(network + str.encode(kind) + key + value)
