import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from relay import limits
from tests.queue.harness import Bench, content
from tests.small_disk import fill_up, run_on_small_disk


def test_a_full_disk_loses_nothing_acknowledged_and_can_be_drained(tmp_path):
    run_on_small_disk("tests.queue.test_full_disk", tmp_path, "8m")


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
    fill_up(directory / "other")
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
