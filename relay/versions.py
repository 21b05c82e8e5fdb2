"""Files that have their format's version in their names."""

import re
from pathlib import Path

from relay.errors import RelayError

_PLACES = ("history-*.v*", "statistics.v*", "trail.v*", "cursors/*.v*", "spool/*/*.v*", "archive/*.v*")
_NEWER = re.compile(r"\.v(?!1$)\d+$")


def refuse_newer_files(directory: Path) -> None:
    """Going on beside a file that cannot be read would lose what it holds."""
    for path in (path for place in _PLACES for path in directory.glob(place)):
        if _NEWER.search(path.name):
            raise RelayError(f"{path} is from a newer relay. Upgrade this one.")
