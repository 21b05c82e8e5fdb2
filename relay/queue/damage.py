"""Noticing damage. Any process tells the writer of it by leaving a file for it."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DIRECTORY = "damaged-notices"


class Suspicion(NamedTuple):
    start: int
    end: int
    is_certain: bool = True
    """Otherwise the records may just have left the queue."""


def shows_damage(error: BaseException) -> bool:
    """Whether SQLite failed for what its file holds, rather than for a full disk or the like."""
    if not isinstance(error, sqlite3.DatabaseError):
        return isinstance(error, UnicodeDecodeError)  # Its complaint quotes a damaged schema.
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(path: Path) -> None:
    """Rename a file, and any that SQLite keeps beside it. It takes the place of the last that was damaged."""
    for name in (f"{path.name}-wal", f"{path.name}-shm", path.name):
        with suppress(FileNotFoundError):
            path.with_name(name).replace(path.with_name(f"damaged-{name}"))


def tell_writer(site_directory: Path, news: Suspicion | str) -> None:
    """A sentence is reported. A suspicion is looked into, and is all in the name, to suit a full disk."""
    name = f"at-{time.time_ns()}" if isinstance(news, str) else "-".join(str(int(each)) for each in news)
    with suppress(OSError):
        (site_directory / _DIRECTORY).mkdir(0o700, exist_ok=True)
        (site_directory / _DIRECTORY / name).write_text(
            news if isinstance(news, str) else "", errors="replace"
        )


def take_news(site_directory: Path) -> Iterator[Suspicion | str]:
    with suppress(FileNotFoundError):
        for path in sorted((site_directory / _DIRECTORY).iterdir()):
            if found := re.fullmatch(r"(\d{1,18})-(\d{1,18})-([01])", path.name):
                path.unlink()
                yield Suspicion(int(found[1]), int(found[2]), found[3] == "1")
            elif sentence := path.read_text(errors="replace"):
                path.unlink()
                yield sentence
