"""Bringing a SQLite file up to date, and setting it aside when it is damaged."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from sqlite_utils import Database, Migrations

from relay.errors import DamagedError, RelayError
from relay.queue import inventory
from relay.queue.damage import set_aside, shows_damage, tell_writer


def migrate(
    database: Database, migrations: Migrations, path: Path, *, synchronous: Literal["full", "normal"]
) -> None:
    """A file with more migrations than these is refused, untouched."""
    known = len(migrations.pending(Database(memory=True, execute_plugins=False)))
    if (applied := len(migrations.applied(database))) > known:
        raise RelayError(f"{path} was written by a newer relay. Upgrade this one.")
    if not applied:
        path.chmod(0o600)  # A directory that the user made may be open to others.
    database.enable_wal()
    database.execute(f"pragma synchronous = {synchronous}")
    migrations.apply(database)


@contextmanager
def setting_aside_damage(site_directory: Path, files: str, loss: str) -> Iterator[Callable[[], None]]:
    """If damage to a file that matches the glob ends the block, let the next try begin with a new one.

    Once the block has opened the files and called what this yields, deleting one is reported too.
    """
    for path in inventory.take_missing(site_directory, files):
        tell_writer(site_directory, f"{path} was deleted or emptied, so {loss}")
    try:
        yield partial(inventory.enter, site_directory, files)
    except Exception as error:
        paths = list(filter(_is_damaged, site_directory.glob(files))) if _began_as_damage(error) else []
        for path in paths:
            inventory.strike_off(site_directory, path)
            set_aside(path)
            tell_writer(site_directory, f"{path} was damaged and is set aside, so {loss}")
        if paths:
            raise DamagedError(
                f"{paths[0]} was damaged, and is set aside. The next start makes a new one."
            ) from None
        if isinstance(error, sqlite3.Error):
            raise RelayError(f"Cannot use {site_directory / files}: {error}. Check its disk.") from None
        raise


def _began_as_damage(error: BaseException) -> bool:
    causes = [error.__context__, *getattr(error, "exceptions", ())]
    return shows_damage(error) or any(map(_began_as_damage, filter(None, causes)))


def _is_damaged(path: Path) -> bool:
    if path.name.startswith("damaged-"):
        return False
    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute("pragma integrity_check(1)").fetchone() != ("ok",))
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return shows_damage(error)
