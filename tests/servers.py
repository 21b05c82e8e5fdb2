"""Finding the real programs that tests run beside relay. `.ci/install-servers` gets Debian's."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("RELAY_SERVERS", "/opt/relay-servers"))


def program(name):
    places = [ROOT / "usr/sbin", ROOT / "usr/bin", ROOT / "usr/lib/news/bin", os.environ["PATH"]]
    if not (path := shutil.which(name, path=os.pathsep.join(map(str, places)))):
        pytest.skip(f"{name} is not installed; .ci/install-servers gets it")
    return path
