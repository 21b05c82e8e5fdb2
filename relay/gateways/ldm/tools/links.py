"""Putting the stand-in tools in a folder, under LDM's names."""

import os
import shlex
import sys
from pathlib import Path

from relay.errors import RelayError
from relay.files import replacing

TOOLS = ("pqinsert", "pqcat", "pqmon", "notifyme", "ldmsend")

_START = b"#!/bin/sh\n# Made by `relay ldm link`.\n"


def link_tools(folder: Path, site: Path) -> list[Path]:
    """The tools use `site` unless RELAY_SITE names another, since cron sets no such thing."""
    paths = [folder / name for name in TOOLS]
    if foreign := [path.name for path in paths if os.path.lexists(path) and not _is_ours(path)]:
        raise RelayError(
            f"{folder} already has {', '.join(foreign)}, so nothing was changed. "
            "Choose an empty folder, and put it first on PATH."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        script = (
            f'[ -n "$RELAY_SITE" ] || export RELAY_SITE={shlex.quote(str(site.absolute()))}\n'
            f'exec {shlex.quote(sys.executable)} -P -m relay ldm {path.name} "$@"\n'
        )
        with replacing(path) as file:
            file.write(_START + os.fsencode(script))
            os.fchmod(file.fileno(), 0o755)
    return paths


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START
