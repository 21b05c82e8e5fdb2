"""Programs and data that may be absent. What needs them is then skipped, with the reason."""

import os
import shutil
from pathlib import Path

SERVERS = Path(os.environ.get("RELAY_SERVERS", "/opt/relay-servers"))

_SHARED = Path(__file__).resolve().parents[2] / "shared"


class Absent(Exception):
    pass


def program(name: str) -> str:
    places = [SERVERS / "usr/sbin", SERVERS / "usr/bin", SERVERS / "usr/lib/news/bin", os.environ["PATH"]]
    if not (path := shutil.which(name, path=os.pathsep.join(map(str, places)))):
        raise Absent(f"{name} is not installed; .ci/install-servers gets it")
    return path


def shared(relative_path: str) -> Path:
    if not (path := _SHARED / relative_path).exists():
        raise Absent(f"../shared/{relative_path} is not there")
    return path
