"""Files that have their format's version in their names."""

import re
from pathlib import Path

from relay.errors import RelayError

# Users keep files of their own in a site's directory, so one like pqact.conf.v2 must not count.
_STEMS = ("clock", "history-*", "statistics", "trail", "cursors/*", "spool/*/*", "archive/*")
_NEWER = re.compile(r"\.v(?!1$)\d+$")


def refuse_newer_files(directory: Path) -> None:
    """Going on beside a file that cannot be read would lose what it holds."""
    for path in (path for stem in _STEMS for path in directory.glob(f"{stem}.v*")):
        if _NEWER.search(path.name):
            raise RelayError(f"{path} is from a newer relay. Upgrade this one.")
