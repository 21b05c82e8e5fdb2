"""Finding LDM."""

import os
from pathlib import Path

from benchmarks.needs import Absent


class LdmError(Exception):
    """LDM failed, or did not deliver what it was given."""


def installation() -> Path | None:
    """Where LDM is installed, or None if LDMHOME does not lead to one."""
    home = os.environ.get("LDMHOME")
    return Path(home).resolve() if home and Path(home, "bin/ldmd").exists() else None


def installed(relative_path: str) -> Path:
    home = installation()
    if home is None:
        raise Absent("set LDMHOME to the directory that holds LDM's bin/ldmd and lib/libldm.so")
    return home / relative_path
