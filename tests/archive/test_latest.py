from random import Random
from unittest.mock import patch

import pytest

from relay import limits
from relay.archive.index import Index
from relay.archive.store import Store
from relay.errors import RelayError
from relay.site.config import parse_config
from relay.subscriptions.patterns import parse_patterns
from tests.queue.harness import content

POLICY = {"max_age": limits.HOUR, "latest": parse_patterns("wx.plant")}


def update(desk, random, state, large=False):
    names = random.sample(range(30), 1 if large else random.randint(1, 6))
    products = [(f"n{name}", content(random.randrange(10**8), 300_000 if large else 100)) for name in names]
    desk.bench.relay(*products, group="wx.plant")
    state |= products


def held(desk):
    return [(product.name, product.data) for product in desk.products()]


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_newest_of_each_name_outlives_expiry(desk, clock, seed):
    random, state = Random(seed), {}
    for hour in range(6):
        desk.bench.relay((f"other {hour}", b"x"), group="wx.other")
        for _ in range(5):
            update(desk, random, state, large=random.random() < 0.1)
        clock.now += 2 * limits.HOUR
        desk.keep(**POLICY)
        desk.turn_the_queue()
        assert sorted(held(desk)) == sorted(state.items())
        assert len(desk.partitions()) == 1
    (desk.directory / "index.db").unlink()
    desk.keep(**POLICY)
    assert len(desk.archive.newest_in(parse_patterns("*"))) > 5
    assert sorted(held(desk)) == sorted(state.items())


@pytest.mark.parametrize("dies_in", [(Index, "empty"), (Store, "adopt"), (Index, "drop")])
def test_a_crash_during_expiry_loses_none_of_them(desk, clock, dies_in):
    random, state = Random(0), {}
    for crashes in (False, True):
        for _ in range(5):
            update(desk, random, state)
        clock.now += 2 * limits.HOUR
        if crashes:
            with (
                pytest.raises(KeyboardInterrupt),
                desk.keeper(**POLICY) as keeper,
                patch.object(*dies_in, side_effect=KeyboardInterrupt),
            ):
                keeper.expire()
        desk.keep(**POLICY)
    assert sorted(held(desk)) == sorted(state.items())
    assert len(desk.partitions()) == 1


def test_names_that_never_repeat_stay_within_max_size(desk, caplog):
    for start in range(0, 120, 20):
        desk.bench.fill(20, start=start, group="wx.plant")
        desk.keep(max_bytes=2_000_000, latest=POLICY["latest"])
    assert sum(path.stat().st_size for path in desk.partitions()) < 2_000_000
    assert desk.names() == [str(number) for number in range(120 - len(desk.names()), 120)]
    assert "Raise max_size" in caplog.text


def test_latest_needs_no_other_setting_and_must_be_archived(tmp_path):
    policy = parse_config('[archive]\nlatest = "plant.*"', tmp_path / "relay.toml").setups["archive"]
    assert (policy.groups.text, policy.max_age) == ("plant.*", limits.HOUR)
    with pytest.raises(RelayError, match=r"relay.toml:2: .* Add them to groups"):
        parse_config(
            '[archive]\nlatest = "plant.*"\ngroups = "wx.*"\nmax_age = "1d"', tmp_path / "relay.toml"
        )
