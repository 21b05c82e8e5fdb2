"""A real disk that can be filled or made read-only: a tmpfs in a mount namespace of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest


def run_on_small_disk(module, directory, size, *arguments):
    """Run a module as a script, with the disk mounted on a directory that is its first argument."""
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} none "$0" && exec "$@"',
        directory,
    ]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    script = [sys.executable, "-m", module, directory, *map(str, arguments)]
    subprocess.run([*mounted, *script], cwd=Path(__file__).parents[1], check=True)


def fill_up(path):
    with path.open("ab", buffering=0) as file:
        for size in (2**24, 2**18, 2**12):
            with suppress(OSError):
                while True:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
