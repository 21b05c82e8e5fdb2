"""Where a path really leads. In the part that a name chose, whatever is in the way is stepped around.

`data/\\1` may meet a file where it needs a folder, a folder where it needs a file, or a link that leads out
of `data`. That part then gets a `%x` at its end, so the product is neither lost nor let out.
"""

import os
import re
import stat
from contextlib import suppress
from functools import lru_cache

from relay import limits
from relay.errors import Reason
from relay.pqact.confinement import CHANGED
from relay.pqact.jobs import Forbidden, Step
from relay.pqact.protection import OWN, Protection
from relay.reports import Report

# A reader's state and files that are being written, wherever they lie.
_OWN = re.compile(r"(?:^|/)\.relay(?:/|$|-draft)")


class Places:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.protect(Protection())

    def protect(self, protection: Protection) -> None:
        self._protection = protection
        self.forget()

    def forget(self) -> None:
        self._checked: set[tuple[str, str]] = set()
        self._is_guarded = lru_cache(limits.CHECKED_DIRECTORIES)(self._reaches)

    def _reaches(self, root: str) -> bool:
        return self._protection.reaches(os.path.join(os.path.realpath(root), ""))

    def guess(self, path: str, step: Step) -> str | None:
        """The full path, if its folders were lately found in order. Its last part may still be anything."""
        folder, _, file = path.rpartition("/")
        if step.fixed_parts is None or ((folder, step.rule) in self._checked and ".relay" not in file):
            return step.full(path)
        return None

    def prepare(self, path: str, step: Step) -> str:
        """A full path whose folders exist, and which does not end in a link. Raises Forbidden."""
        full = step.full(path) if step.fixed_parts is None else self._chosen(path, step, step.fixed_parts)
        if not os.path.isdir(parent := full.rpartition("/")[0] or "/"):
            with suppress(FileExistsError):  # Opening the file gives the clearer error.
                os.makedirs(parent)
        return os.path.realpath(full) if os.path.islink(full) else full

    def _chosen(self, path: str, step: Step, fixed_parts: int) -> str:
        below = path.split("/", fixed_parts)[-1]
        wanted = step.full(path)
        root = wanted.removesuffix(below)
        if _OWN.search(below):
            raise _forbidden(wanted, OWN)
        *folders, file = below.split("/")
        full = root
        for folder in folders:
            full = _clear(full + folder, root, of_folder=True) + "/"
        full = _clear(full + file, root, of_folder=False)
        if guarded := self._is_guarded(root):
            for each in (wanted, full):
                if what := self._protection.what_is(os.path.realpath(each)):
                    raise _forbidden(wanted, what)
        if full != wanted:
            detail = f"a file, a folder or a link is in the way of {wanted}, so {full} is used"
            self._report(Reason.ACTION, detail, 1)
        elif not guarded:
            if len(self._checked) >= limits.CHECKED_DIRECTORIES:
                self._checked = set()
            self._checked.add((path.rpartition("/")[0], step.rule))
        return full


def _forbidden(path: str, what: str) -> Forbidden:
    return Forbidden(
        f"The product's name leads to {path}, which is {what}, so it was not written. "
        r"Start the rule's path with a folder of its own, like data/\1."
    )


def _clear(path: str, root: str, *, of_folder: bool) -> str:
    while _is_in_the_way(path, root, of_folder=of_folder):
        path += CHANGED
    return path


def _is_in_the_way(path: str, root: str, *, of_folder: bool) -> bool:
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError, NotADirectoryError:
        return False
    if stat.S_ISLNK(mode):
        inside = os.path.join(os.path.realpath(root), "")
        return not f"{os.path.realpath(path)}/".startswith(inside) or os.path.isdir(path) != of_folder
    return stat.S_ISDIR(mode) != of_folder
