"""The machine and the versions that a report was measured with."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from benchmarks import inn
from benchmarks.ldm.home import installed
from benchmarks.needs import Absent, program


def _printed(name: str) -> str:
    return subprocess.check_output([program(name), "-v"], env=os.environ | inn.LIBRARIES, text=True)


def _version_of(peer: str) -> str:
    try:
        if peer == "LDM":
            text = str(installed("bin/ldmd").resolve())
        else:
            text = _printed("innconfval" if peer == "INN" else "nats-server")
    except Absent:
        return "absent"
    return ["unknown", *re.findall(r"\d+\.\d+\.\d+", text)][-1]


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "machine": f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        "load at start": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "relay": version("relayd"),
        **{peer: _version_of(peer) for peer in ("LDM", "INN", "NATS")},
    }
