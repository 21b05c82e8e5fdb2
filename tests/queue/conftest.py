import pytest

from relay import limits
from tests.queue.harness import Bench, Clock


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_IDS", 8192)
    monkeypatch.setattr(limits, "HISTORY_NAMES", 8192)
    monkeypatch.setattr(limits, "DISK_RESERVE", 0)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("time.time", lambda: clock.now)
    monkeypatch.setattr("relay.peer.timekeeper._uptime", lambda: clock.now)
    return clock


@pytest.fixture
def open_bench(tmp_path):
    benches = []

    def open_bench(directory=tmp_path / "site", **options):
        benches.append(Bench(directory, **options))
        return benches[-1]

    yield open_bench
    for bench in benches:
        bench.close()


@pytest.fixture
def bench(open_bench):
    return open_bench()
