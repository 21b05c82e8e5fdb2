"""Deleting files that have reached their age, in a thread, so that a large tree delays no rule."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from relay import limits
from relay.latch import Latch
from relay.pqact.expiry import Expiry
from relay.pqact.protection import Protection
from relay.reports import log
from relay.words import counted, printable

_SHORTEST_INTERVAL = 1.0
_STATE_DIRECTORY = ".relay"
_SITE_CONFIG = "relay.toml"


def scour(expiries: Iterable[Expiry], now: float, protection: Protection) -> int:
    """Returns how many files went. Links below a directory are neither followed nor deleted."""
    by_root = defaultdict(list)
    for expiry in expiries:
        by_root[os.path.realpath(expiry.directory)].append(expiry)
    return sum(_scour(root, alike, now, protection) for root, alike in by_root.items())


def _scour(root: str, expiries: list[Expiry], now: float, protection: Protection) -> int:
    deleted, folders, thinned = 0, [root], set()
    while folders:
        folder = folders.pop()
        guarded = protection.reaches(os.path.join(folder, ""))
        if guarded and os.path.exists(f"{folder}/{_SITE_CONFIG}"):
            continue
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if guarded and protection.what_is(entry.path):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name != _STATE_DIRECTORY:
                            folders.append(entry.path)
                    elif _expire(entry, entry.path[len(root) + 1 :], expiries, now):
                        deleted += 1
                        thinned.add(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Cannot expire files in %s: %s. Check its rights.", printable(folder), error.strerror)
    for folder in thinned:
        with suppress(OSError):
            while folder != root:
                os.rmdir(folder)
                folder = os.path.dirname(folder)
    return deleted


def _expire(entry: os.DirEntry[str], path: str, expiries: list[Expiry], now: float) -> bool:
    ages = [expiry.age for expiry in expiries if expiry.covers(path)]
    with suppress(FileNotFoundError):
        if ages and entry.is_file(follow_symlinks=False) and entry.stat().st_mtime < now - min(ages):
            os.unlink(entry.path)
            return True
    return False


class Scourer:
    def __init__(self, expiries: Collection[Expiry], protection: Protection) -> None:
        self._stopped = Latch() if expiries else None
        if self._stopped:
            arguments = expiries, protection, self._stopped
            threading.Thread(target=_scour_until, args=arguments, daemon=True).start()

    def stop(self) -> None:
        if self._stopped:
            self._stopped.set()
            self._stopped = None


def _scour_until(expiries: Collection[Expiry], protection: Protection, stopped: Latch) -> None:
    shortest = min(expiry.age or limits.DAY for expiry in expiries)
    while True:
        if deleted := scour(expiries, time.time(), protection):
            log.info("expired %s", counted(deleted, "file"))
        if stopped.wait(min(max(shortest / 10, _SHORTEST_INTERVAL), limits.SCOUR_INTERVAL)):
            return
