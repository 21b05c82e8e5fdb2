"""What is kept stays within its bound, under a load that would exceed it."""

import shutil
from contextlib import closing

import pytest

from relay import limits
from relay.errors import Reason
from relay.site.publisher import Publisher
from tests.promises.limits.small_site import new_site, stored
from tests.promises.limits.tables import BOUNDS
from tests.queue.conftest import small_limits  # noqa: F401
from tests.queue.harness import Bench


@pytest.mark.parametrize("bound", BOUNDS, ids=lambda each: each.name)
def test_a_bound(bound, tmp_path, monkeypatch):
    def kept(directory):
        directory.mkdir()
        monkeypatch.setenv("RELAY_SITE", str(directory / "default-site"))
        return bound.load(directory)

    unhindered = kept(tmp_path / "usual")
    monkeypatch.setattr(limits, bound.name, bound.lowered)
    assert kept(tmp_path / "lowered") <= bound.lowered + bound.slack < unhindered


def test_a_publisher_gathers_only_so_many_groups_and_bytes(tmp_path):
    groups = [f"wx.{number}" for number in range(2 * limits.OPEN_BATCHES)]
    with Publisher((site := new_site(tmp_path, "5MB")).directory) as publisher, publisher._lock:
        for number, group in enumerate(groups + ["wx"] * 8):
            publisher.send(group, str(number), bytes(200_000 if group == "wx" else 1))
            assert len(publisher._open) <= limits.OPEN_BATCHES
            assert all(batch.weight <= limits.BUNDLE_BYTES for batch in publisher._open.values())
    assert len(list(stored(site))) == len(groups) + 8


def test_a_slow_consumer_leaves_the_reserve_of_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISK_RESERVE", 2 * shutil.disk_usage(tmp_path).total)
    with closing(Bench(tmp_path)) as bench:
        bench.consumer()
        bench.fill(60, own=False)
        assert not bench.spooled() and bench.reasons == {Reason.SPOOL_FULL}
