"""Noticing damage. Any process tells the writer of it by leaving a file for it."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DIRECTORY = "damaged-notices"
_WRITING_TIME = 60.0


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
    expect_news(site_directory)
    with suppress(OSError):
        (site_directory / _DIRECTORY / name).write_text(
            news if isinstance(news, str) else "", errors="replace"
        )


def expect_news(site_directory: Path) -> None:
    """The writer makes the folder, since one that a reader made under sudo would be closed to it."""
    with suppress(OSError):
        (site_directory / _DIRECTORY).mkdir(0o700)


def take_news(site_directory: Path) -> Iterator[Suspicion | str]:
    """A notice is cleared as it is given. One that cannot be, as on a read-only disk, is left for later."""
    with suppress(OSError), os.scandir(site_directory / _DIRECTORY) as notices:
        for path in map(Path, notices):
            with suppress(OSError):
                if news := _news_in(path):
                    path.unlink()
                    yield news


def _news_in(path: Path) -> Suspicion | str:
    if found := re.fullmatch(r"(\d{1,18})-(\d{1,18})-([01])", path.name):
        return Suspicion(int(found[1]), int(found[2]), found[3] == "1")
    if sentence := path.read_text(errors="replace"):
        return sentence
    is_abandoned = abs(time.time() - path.stat().st_mtime) > _WRITING_TIME
    return "a worker found damage, and had no room on the disk to say more" * is_abandoned
