"""Telling a file that has been deleted from one that is yet to be made.

Each file that must not vanish unnoticed has an empty namesake in one folder of the site.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relay.files import make_directory, sync

_DIRECTORY = "inventory"


def enter(site_directory: Path, files: str) -> None:
    """Note the files that match a glob. On a full disk, that waits until they are next opened.

    Their writers have synced them. Opening one here would drop the locks that SQLite holds on it.
    """
    for path in site_directory.glob(files):
        entry = _entry_for(site_directory, path)
        if not (path.name.startswith("damaged-") or entry.exists()):
            with suppress(OSError):
                sync(path.parent)  # Or a power cut could leave only the entry.
                make_directory(entry.parent, 0o700)
                entry.touch()


def strike_off(site_directory: Path, path: Path) -> None:
    _entry_for(site_directory, path).unlink(missing_ok=True)


def take_missing(site_directory: Path, files: str) -> Iterator[Path]:
    """The noted files that match a glob and are now gone or empty. Each is given once."""
    for entry in sorted((site_directory / _DIRECTORY).glob(files.replace("/", "+"))):
        path = site_directory / entry.name.replace("+", "/", 1)
        if not (path.exists() and path.stat().st_size):
            yield path
            entry.unlink()


def _entry_for(site_directory: Path, path: Path) -> Path:
    return site_directory / _DIRECTORY / "+".join(path.relative_to(site_directory).parts)
