"""Thousands of silent and dribbling connections shut no honest caller out of any port."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.promises.internet import UNSHARE


@pytest.mark.timeout(600)
@pytest.mark.parametrize("descriptors", [128, pytest.param(4096, marks=pytest.mark.long)])
def test_honest_callers_are_served_in_a_crowd(tmp_path, descriptors, seed, effort, record_property):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make network namespaces")
    per_port, calls = effort((150, 1), (2000, 10))
    arguments = map(str, (tmp_path, descriptors, per_port, calls, seed))
    command = *UNSHARE, sys.executable, "-m", "tests.promises.crowds", *arguments
    opened = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    log = (tmp_path / "crowded.log").read_text()
    assert "Too many open files" not in log and "Traceback" not in log
    record_property("connections", int(opened))
