"""A real full disk: a small tmpfs in a mount namespace, where this file runs again as a script."""

import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from relay import limits
from tests.queue.harness import Bench, content

ON_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"']


def test_a_full_disk_loses_nothing_acknowledged_and_can_be_drained(tmp_path):
    if subprocess.run(["env", *ON_SMALL_DISK, tmp_path, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    script = [sys.executable, "-m", "tests.queue.test_full_disk", tmp_path]
    subprocess.run([*ON_SMALL_DISK, tmp_path, *script], cwd=Path(__file__).parents[2], check=True)


def fill_restart_and_drain(directory):
    bench, acknowledged = Bench(directory), []
    bench.peer(away=True)
    with pytest.raises(OSError):
        for number in count():
            bench.fill(1, number)
            bench.ring.sync()
            acknowledged.append((str(number), content(number)))
    assert len(acknowledged) > 60
    with suppress(OSError):
        bench.close()
    with suppress(OSError), (directory / "other").open("wb", buffering=0) as other:
        while True:
            other.write(bytes(4096))
    bench = Bench(directory)
    assert bench.contents() == acknowledged
    assert bench.offered() == [name for name, _ in acknowledged]
    bench.peer(position=bench.ring.head)
    limits.CHECKPOINT_INTERVAL = -1
    bench.queue.maintain()
    while bench.spooled():
        bench.queue.maintain()
    bench.fill(10, 1000)
    bench.close()


if __name__ == "__main__":
    limits.HISTORY_IDS = limits.HISTORY_NAMES = 8192
    fill_restart_and_drain(Path(sys.argv[1]))
