from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay import limits
from relay.codec.bundle import Bundle, Columns, Header
from relay.insight.meters import add_latencies, percentiles
from relay.insight.statistics import STATISTICS_FILE, Passing, Statistics, load_statistics, save_statistics
from relay.limits import DAY, HOUR, MINUTE
from relay.queue.entries import Entry

START = 1_800_000_000.0


def entry(group, sealed, sizes=(100,), absent=()):
    names = [b"name %d" % index for index in range(len(sizes))]
    columns = Columns(group, names, list(sizes), [sealed] * len(sizes), bytes(16 * len(sizes)))
    return Entry(
        Bundle(b"", absent=absent, header=Header(b"", 0, 0, sealed, b"", columns)), b"n", b"o", b"", []
    )


class Site:
    def __init__(self, group="wx.data"):
        self.statistics, self.group, self.alarms = Statistics(START), group, []

    def play(self, times):
        for time in times:
            if self.is_quiet_at(time):
                self.alarms.append(time)
            self.statistics.count([Passing.of(entry(self.group, START + time), START + time)])
        return self

    def is_quiet_at(self, time):
        self.statistics.uptime = time
        return any(self.statistics.is_quiet(each, urgent=False) for each in self.statistics.groups.values())

    def described(self, time):
        return self.statistics.describe(self.statistics.groups[b"n", self.group], START + time)


def steady(start, end, mean, seed=0):
    random = Random(seed)
    while (start := start + random.expovariate(1 / mean)) < end:
        yield start


def storms(now, seed):
    random = Random(seed)
    while now < 90 * DAY:
        now += random.expovariate(1 / (2 * DAY))
        yield from steady(now, now := now + random.uniform(HOUR, 12 * HOUR), 10 * MINUTE, seed)


def runs(days, every, lasting):
    for number in range(int(days * DAY / every)):
        start = number * every + Random(number).uniform(0, 20 * MINUTE)
        yield from steady(start, start + lasting, 60, number)


def test_a_steady_group_that_stops_is_quiet_until_it_resumes_or_retires():
    site = Site().play(steady(0, 26 * HOUR, 15))
    assert not site.alarms
    assert not site.is_quiet_at(26 * HOUR + 8 * MINUTE)
    assert site.is_quiet_at(26 * HOUR + 12 * MINUTE)
    assert not site.is_quiet_at(9 * DAY)
    assert not site.play([27 * HOUR]).is_quiet_at(27 * HOUR + MINUTE)


@pytest.mark.parametrize(("every", "lasting"), [(HOUR, 600), (6 * HOUR, 90 * MINUTE), (DAY, 12 * HOUR)])
def test_runs_and_nights_raise_no_alarm_but_their_end_does(every, lasting):
    site = Site().play(runs(8, every, lasting))
    assert not site.alarms
    assert site.is_quiet_at(8 * DAY + 4 * every)


@pytest.mark.parametrize("seed", range(4))
def test_what_follows_the_weather_raises_no_alarm_whatever_its_name(seed):
    assert not Site("wx.text.tor").play(storms(0, seed)).alarms


@pytest.mark.parametrize("seed", range(7, 10))
def test_warnings_raise_no_alarm_even_after_an_outbreak(seed):
    times = [*steady(0, 3 * DAY, 5 * MINUTE, seed), *storms(3 * DAY, seed)]
    assert not Site("wx.text.warnings").play(times).alarms


def test_one_outage_is_not_learnt_as_normal():
    site = Site().play([*steady(0, 2 * DAY, 20), *steady(2.5 * DAY, 5 * DAY, 20)])
    assert len(site.alarms) == 1
    assert site.is_quiet_at(5 * DAY + 20 * MINUTE)


def test_what_is_normal_survives_a_restart(tmp_path):
    site = Site().play(steady(0, 26 * HOUR, 15))
    save_statistics(tmp_path, msgspec.msgpack.encode(site.statistics))
    before, site.statistics = site.described(26 * HOUR), load_statistics(tmp_path, 0.0)
    assert site.described(26 * HOUR) == before
    assert site.is_quiet_at(27 * HOUR)
    (tmp_path / STATISTICS_FILE).write_bytes(b"\x81damaged")
    assert load_statistics(tmp_path, 5.0) == Statistics(5.0)


def test_rates_and_the_hourly_mean():
    site = Site().play(range(0, 30 * 3600, 5))
    group = site.described(30 * HOUR)
    assert (group.products, group.bytes) == (21_600, 2_160_000)
    assert (group.product_rate, group.byte_rate) == pytest.approx((0.2, 20), rel=0.05)
    assert (group.hourly_products, group.hourly_bytes) == pytest.approx((720, 72_000), rel=0.01)
    assert site.described(30 * HOUR + 2 * MINUTE).product_rate == 0
    points = site.statistics.hour.points(START, START + 30 * HOUR + 60)
    assert len(points) == 360
    assert (points[0].product_rate, points[-1].product_rate) == (0.2, 0)


def test_a_backlog_counts_for_the_time_in_which_it_was_made():
    site = Site()
    for second in range(0, 3600, 10):
        site.statistics.count([Passing.of(entry(site.group, START - second), START)])
    assert site.described(1).hourly_products == pytest.approx(360, rel=0.01)


def test_products_that_were_not_taken_are_not_counted():
    site = Site()
    site.statistics.count([Passing.of(entry(site.group, START, (1, 20, 300), absent=[1]), START)])
    group = site.described(1)
    assert (group.products, group.bytes, group.samples) == (2, 301, ["name 2", "name 0"])


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "STATISTICS_GROUPS", 20)
    statistics, sizes = Statistics(START), []
    for step in range(12_000):
        statistics.uptime = step * 300.0
        for group in ("steady", f"passing{step}"):
            statistics.count([Passing.of(entry(group, START + step * 300), START + step * 300)])
        if step in (5_999, 11_999):
            sizes.append(len(msgspec.msgpack.encode(statistics)))
    assert sizes[1] < 1.02 * sizes[0]
    assert statistics.groups[b"n", "steady"].meter.products == 12_000


@given(st.lists(st.floats(0.001, 1e5), min_size=1, max_size=200))
def test_percentiles_are_within_a_tenth(ages):
    histogram = {}
    for age in ages:
        add_latencies(histogram, [-age], 0.0)
    found = percentiles(histogram)
    for share, estimate in ((0.5, found.p50), (0.9, found.p90), (0.99, found.p99)):
        exact = next(age for rank, age in enumerate(sorted(ages), 1) if rank >= share * len(ages))
        assert estimate == pytest.approx(exact, rel=0.1)
