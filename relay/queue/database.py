"""Bringing a SQLite file up to date."""

from pathlib import Path
from typing import Literal

from sqlite_utils import Database, Migrations

from relay.errors import RelayError


def migrate(
    database: Database, migrations: Migrations, path: Path, *, synchronous: Literal["full", "normal"]
) -> None:
    """A file with more migrations than these is refused, untouched."""
    known = len(migrations.pending(Database(memory=True, execute_plugins=False)))
    if len(migrations.applied(database)) > known:
        raise RelayError(f"{path} was written by a newer relay. Upgrade this one.")
    database.enable_wal()
    database.execute(f"pragma synchronous = {synchronous}")
    migrations.apply(database)
