"""Opening the gateway's SQLite files, which lie in the site's folder `nntp`."""

import sqlite3
from pathlib import Path

from sqlite_utils import Database, Migrations

from relay.errors import RelayError
from relay.local.directory import Site
from relay.queue.database import migrate


def database_path(site: Site, name: str) -> Path:
    return site.directory / "nntp" / f"{name}.db"


def open_database(path: Path, migrations: Migrations, page_bytes: int = 4096) -> sqlite3.Connection:
    """One thread at a time may use it."""
    path.parent.mkdir(0o700, exist_ok=True)
    is_new = not path.exists()
    try:
        connection = sqlite3.connect(path, check_same_thread=False)
        if is_new:
            connection.executescript(f"pragma page_size = {page_bytes}; pragma auto_vacuum = incremental")
        migrate(Database(connection, execute_plugins=False), migrations, path, synchronous="full")
        connection.execute("pragma secure_delete = off")
    except sqlite3.DatabaseError as error:
        raise RelayError(f"Cannot open {path}: {error}. Check its disk and its owner.") from None
    return connection
