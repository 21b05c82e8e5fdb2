"""What a bridge keeps across restarts: `mqtt/NAME.db` in the site's directory."""

import json
import os
from pathlib import Path

from sqlite_utils import Database, Migrations

from relay.queue.database import migrate

_migrations = Migrations("mqtt")


@_migrations()
def create_tables(database: Database) -> None:
    for statement in (
        "table session (client_id text not null, filters text not null)",
        """table downloads (id integer primary key, key blob not null, published real not null,
            host text not null, digest text not null, due real not null, attempts integer not null,
            job blob not null, unique (key, published, host, digest))""",
        "index downloads_by_host on downloads (host, due)",
        "table downloaded (key blob primary key, published real, digest text, time real) without rowid",
        "index downloaded_by_time on downloaded (time)",
        "table nodes (node text primary key, state blob not null) without rowid",
        "table devices (node text, device text, aliases blob not null, primary key (node, device))",
        """table metrics (node text, device text, name text, state blob not null,
            primary key (node, device, name)) without rowid""",
    ):
        database.execute(f"create {statement}")
    database.execute("insert into session values (?, '[]')", [f"relay{os.urandom(8).hex()}"])


class State:
    """Changes gather in one transaction until `commit`."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        database = Database(path, execute_plugins=False)
        migrate(database, _migrations, path, synchronous="full")
        self.sql = database.conn
        self.sql.isolation_level = "IMMEDIATE"
        client_id, filters = self.sql.execute("select client_id, filters from session").fetchone()
        self.client_id: str = client_id
        self.filters: list[str] = json.loads(filters)
        """What the broker's session was last subscribed to."""

    def note_filters(self, filters: list[str]) -> None:
        if filters != self.filters:
            self.filters = filters
            self.sql.execute("update session set filters = ?", [json.dumps(filters)])

    def commit(self) -> None:
        self.sql.commit()

    def close(self) -> None:
        self.sql.close()
