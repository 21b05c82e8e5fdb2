"""The files that no product's name may lead to, and that expiry leaves alone."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

OWN = "one of relay's own files"


class Ward(NamedTuple):
    """Some entries of a folder, and all that is below them."""

    folder: str | Path
    names: str
    """A shell pattern. With a slash, it is for the entries of their subfolders."""
    what: str


def wards_for(path: str | Path, what: str) -> list[Ward]:
    """A link is protected, and so is what it leads to."""
    ways = map(os.path.split, (os.path.abspath(path), os.path.realpath(path)))
    return [Ward(folder, glob.escape(name), what) for folder, name in ways]


class Protection:
    """It is asked about real paths, with no links in their folders."""

    def __init__(self, wards: Iterable[Ward] = ()) -> None:
        self._folders: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for folder, names, what in wards:
            self._folders[os.path.join(os.path.realpath(folder), "")].setdefault(names, what)

    def what_is(self, path: str) -> str | None:
        for folder, wards in self._folders.items():
            if path.startswith(folder):
                entries = path[len(folder) :].split("/", 2)
                for names, what in wards.items():
                    if entries[0] and fnmatchcase("/".join(entries[: 1 + ("/" in names)]), names):
                        return what
        return None

    def reaches(self, folder: str) -> bool:
        """Whether anything below a folder, which ends with a slash, is protected."""
        return any(each.startswith(folder) for each in self._folders) or bool(self.what_is(folder))
