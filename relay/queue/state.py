"""Small durable facts in SQLite, written together at each checkpoint by a thread of their own."""

import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations

from relay.codec import cbor
from relay.errors import DamagedError, RelayError

_Key = tuple[bytes, str, bytes]
_migrations = Migrations("relay")


@_migrations()
def create_facts(database: Database) -> None:
    columns = {"network": bytes, "kind": str, "key": bytes, "value": bytes}
    database.table("facts").create(columns, pk=("network", "kind", "key"))


class State:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._changed: dict[_Key, Any] = {}
        self._unwritten: dict[_Key, Any] = {}
        self._database = self._thread.submit(self._open).result()

    def _open(self) -> Database:
        self._path.touch(0o600)
        database = Database(self._path, execute_plugins=False)
        try:
            if len(_migrations.applied(database)) + len(_migrations.pending(database)) > len(
                _migrations.pending(Database(memory=True, execute_plugins=False))
            ):
                raise RelayError(f"{self._path} was written by a newer relay. Upgrade this one.")
            database.enable_wal()
            database.execute("pragma synchronous = full")
            _migrations.apply(database)
        except sqlite3.OperationalError as error:
            raise RelayError(f"Cannot open {self._path}: {error}. Check its disk and its owner.") from None
        except sqlite3.DatabaseError as error:
            raise DamagedError(f"{self._path} is damaged: {error}.") from None
        return database

    @property
    def changed(self) -> bool:
        return bool(self._changed)

    def recall(self, network: bytes, kind: str) -> dict[bytes, Any]:
        query = "select key, value from facts where network = ? and kind = ? order by key"
        rows = self._thread.submit(lambda: self._database.execute(query, [network, kind]).fetchall()).result()
        facts = {key: cbor.loads(value) for key, value in rows}
        facts |= {key[2]: value for key, value in self._changed.items() if key[:2] == (network, kind)}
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
        return self._thread.submit(self._write, changed, sync_first)

    def _write(self, changed: dict[_Key, Any], sync_first: Callable[[], None]) -> None:
        self._unwritten |= changed
        sync_first()
        facts = self._unwritten.items()
        try:
            with self._database.atomic():
                self._database.conn.executemany(
                    "insert or replace into facts values (?, ?, ?, ?)",
                    [(*key, cbor.dumps(value)) for key, value in facts if value is not None],
                )
                self._database.conn.executemany(
                    "delete from facts where network = ? and kind = ? and key = ?",
                    [key for key, value in facts if value is None],
                )
        except sqlite3.DatabaseError as error:
            raise OSError(f"cannot write {self._path}: {error}") from None
        self._unwritten.clear()

    def close(self) -> None:
        self._thread.submit(self._database.close).result()
        self._thread.shutdown()
