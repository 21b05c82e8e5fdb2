"""Where a path really leads. In the part that a name chose, whatever is in the way is stepped around.

`data/\\1` may meet a file where it needs a folder, a folder where it needs a file, or a link that leads out
of `data`. That part then gets a `_` at its end, so the product is neither lost nor let out.
"""

import os
import stat
from contextlib import suppress

from relay import limits
from relay.errors import Reason
from relay.pqact.jobs import Step
from relay.reports import Report


class Places:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._checked: set[tuple[str, str]] = set()

    def guess(self, path: str, step: Step) -> str | None:
        """The full path, if its folders were lately found in order. Its last part may still be anything."""
        if step.fixed_parts is None or (path.rpartition("/")[0], step.rule) in self._checked:
            return step.full(path)
        return None

    def prepare(self, path: str, step: Step) -> str:
        """A full path whose folders exist, and which does not end in a link."""
        wanted = full = step.full(path)
        if (fixed_parts := step.fixed_parts) is not None:
            parts = path.split("/")
            full = root = os.path.join(step.directory, "".join(f"{part}/" for part in parts[:fixed_parts]))
            for number, part in enumerate(parts[fixed_parts:], fixed_parts + 1):
                full = os.path.join(full, part)
                while _is_in_the_way(full, root, of_folder=number < len(parts)):
                    full += "_"
            if len(self._checked) >= limits.CHECKED_DIRECTORIES:
                self.forget()
            if os.path.normpath(full) == os.path.normpath(wanted):
                self._checked.add((path.rpartition("/")[0], step.rule))
            else:
                detail = f"a file, a folder or a link is in the way of {wanted}, so {full} is used"
                self._report(Reason.DISK, detail, 1)
        if not os.path.isdir(parent := os.path.dirname(full)):
            with suppress(FileExistsError):  # Opening the file gives the clearer error.
                os.makedirs(parent)
        return os.path.realpath(full) if os.path.islink(full) else full

    def forget(self) -> None:
        self._checked = set()


def _is_in_the_way(path: str, root: str, *, of_folder: bool) -> bool:
    if os.path.basename(path) == ".relay":  # A reader keeps its key and its place there.
        return True
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    if stat.S_ISLNK(mode):
        inside = os.path.join(os.path.realpath(root), "")
        return not f"{os.path.realpath(path)}/".startswith(inside) or os.path.isdir(path) != of_folder
    return stat.S_ISDIR(mode) != of_folder
