"""Small durable facts in SQLite, written together at each checkpoint by a thread of their own."""

import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from sqlite_utils import Database, Migrations
from xxhash import xxh32_intdigest

from relay.codec import cbor
from relay.errors import DamagedError, RelayError
from relay.queue.database import migrate

_Key = tuple[bytes, str, bytes]
_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
T = TypeVar("T")
_migrations = Migrations("relay")


@_migrations()
def create_facts(database: Database) -> None:
    columns = {"network": bytes, "kind": str, "key": bytes, "value": bytes, "checksum": int}
    database.table("facts").create(columns, pk=("network", "kind", "key"))


class _Worker:
    """Unlike ThreadPoolExecutor, it still takes work after the main thread has ended."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        Thread(target=self._work, name="checkpoint", daemon=True).start()

    def submit(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, partial(function, *arguments, **keywords)))
        return future

    def shutdown(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for future, function in iter(self._jobs.get, None):
            try:
                future.set_result(function())
            except Exception as error:  # noqa: BLE001 (it is raised again in the caller's thread)
                future.set_exception(error)


class State:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = _Worker()
        self._changed: dict[_Key, Any] = {}
        self._unwritten: dict[_Key, Any] = {}
        path.touch(0o600)
        self._database = self._thread.submit(Database, path, execute_plugins=False).result()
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
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE:
                raise RelayError(
                    f"Cannot open {self._path}: {error}. Check its disk and its owner."
                ) from None
            intact = False
        if not intact:
            raise DamagedError(f"{self._path} is damaged. Delete it, and start again.")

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
        return self._thread.submit(self._write, changed, sync_first)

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
            raise OSError(f"cannot write {self._path}: {error}") from None
        self._unwritten.clear()

    def close(self) -> None:
        self._thread.submit(self._database.close).result()
        self._thread.shutdown()


def _row(network: bytes, kind: str, key: bytes, value: bytes) -> tuple[bytes, str, bytes, bytes, int]:
    return network, kind, key, value, xxh32_intdigest(network + str.encode(kind) + key + value)
