import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from relay import limits
from relay.archive.keeper import keeping
from relay.archive.setup import Policy
from relay.errors import Reason, RelayError
from relay.site.config import parse_config
from relay.subscriptions.patterns import parse_patterns
from tests.pqact.acting import add_migration
from tests.queue.harness import content, flip, missed


def sql(desk, statement):
    with closing(sqlite3.connect(desk.directory / "index.db")) as index:
        return index.execute(statement).fetchall()


def fill_hours(desk, clock, hours):
    names = []
    for hour in range(hours):
        names += desk.bench.fill(3, start=3 * hour)
        clock.now += limits.HOUR
    desk.keep()
    return names


def test_chosen_groups_go_into_hourly_partitions(desk, clock):
    desk.bench.fill(2, group="other")
    assert fill_hours(desk, clock, 3) == desk.names()
    assert [path.name[:11] for path in desk.partitions()] == ["20270115T08", "20270115T09", "20270115T10"]


@pytest.mark.parametrize("kept", [0, 0.3, 1])
def test_a_crash_before_the_commit_neither_loses_nor_repeats(desk, clock, kept):
    names = desk.bench.fill(2)
    with desk.keeper() as keeper:
        keeper.sync()
        synced = desk.partitions()[0].stat().st_size
    names += desk.bench.fill(3, start=2)
    with desk.keeper():
        pass
    with desk.partitions()[-1].open("r+b") as file:
        file.truncate(int(kept * synced))
    with desk.partitions()[0].open("ab") as file:
        file.write(desk.partitions()[-1].read_bytes())
    desk.keep()
    (desk.directory / "index.db").unlink()
    desk.keep()
    assert desk.names() == names
    assert desk.archive.summary()["products"] == len(names)


def test_expiry_by_age_leaves_nothing_behind(desk, clock):
    desk.bench.publish(("large", content(0, 600_000)), group="wx.large")
    names = fill_hours(desk, clock, 3)
    desk.keep(max_age=2.5 * limits.HOUR)
    assert desk.names() == names[3:]
    assert sql(desk, "select count(*) from keys") == [(12,)]
    desk.partitions()[0].unlink()
    desk.keep(max_age=60)
    assert not desk.partitions()
    assert not any(sql(desk, f"select * from {table}") for table in ("keys", "entries", "chunks", "streams"))
    desk.keep()
    assert desk.names() == []


def test_expiry_by_size_keeps_the_newest(desk):
    names = desk.bench.fill(36)
    desk.keep(max_bytes=1_000_000)
    assert 700_000 < sum(path.stat().st_size for path in desk.partitions()) < 1_000_000
    assert desk.names() == names[-len(desk.names()) :]


def test_a_damaged_index_is_rebuilt_and_a_damaged_record_is_skipped(desk, clock):
    desk.bench.publish(("large", content(0, 600_000)))
    names = fill_hours(desk, clock, 2)
    desk.turn_the_queue()
    desk.archive.close()
    (desk.directory / "index.db").write_bytes(b"rubbish" * 1000)
    assert desk.names() == []
    assert Reason.DAMAGED in desk.bench.reasons
    with pytest.raises(RelayError, match="will be rebuilt"):
        desk.keep()
    flip(desk.partitions()[1], 20)
    desk.keep()
    assert desk.names() == ["large", *names[:3], *names[4:]]
    assert next(desk.products()).data == content(0, 600_000)


def test_it_knows_where_it_is_complete(desk):
    def is_complete(start, groups):
        return desk.archive.is_complete(start, desk.bench.ring.head, parse_patterns(groups))

    desk.bench.fill(2)
    desk.keep("wx.*")
    widened = desk.bench.ring.head
    desk.bench.fill(2, start=2)
    desk.keep("*")
    assert is_complete(0, "wx.text") and is_complete(widened, "*") and not is_complete(0, "*")
    desk.turn_the_queue()
    desk.keep("*")
    assert is_complete(desk.bench.ring.seek(0).position, "*") and not is_complete(widened, "wx.text")


def test_an_index_from_a_newer_relay_is_left_alone(desk):
    desk.keep()
    sql(desk, "pragma user_version = 2")
    add_migration(desk.directory / "index.db")
    with pytest.raises(RelayError, match="newer relay"):
        desk.keep()
    desk.archive.close()
    assert (desk.names(), desk.bench.reasons) == ([], {Reason.VERSION})


def test_an_archive_that_overlaps_another_queue_is_refused(desk, open_bench, tmp_path):
    desk.bench.fill(2)
    desk.keep()
    other = open_bench(tmp_path / "other")
    other.fill(1)
    shutil.copytree(desk.directory, other.directory / "archive")
    with (
        pytest.raises(RelayError, match="another queue"),
        keeping(other.directory, Policy(parse_patterns("*"))),
    ):
        pass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[archive]\ngroups = "wx.*"', ":1: The archive has no limit"),
        ('[archive]\nmax_age = "8m"', ":2: max_age: '8m' would delete"),
        ("[archive]\nmax_age = 30", ':2: .*like max_age = "30d"'),
        ('[archive]\nmax_size = "1KB"', ":2: max_size: An archive needs at least"),
        ('[archive]\nmax_age = "1d"\ngroups = "!wx.*"', ":3: .*selects nothing"),
        ('[archive]\nmax_ag = "1d"', "Did you mean max_age"),
        ('max_age = "1d"', "Move it below the line .archive."),
        ("archive = true", "archive is a table"),
    ],
)
def test_mistakes_in_the_table_name_their_line_and_fix(tmp_path, text, message):
    with pytest.raises(RelayError, match=message):
        parse_config(text, tmp_path / "relay.toml")


def test_a_clock_that_is_set_forward_expires_nothing_early(desk, clock, monkeypatch):
    desk.bench.fill(3)
    desk.keep(max_age=limits.HOUR)
    desk.turn_the_queue()
    kept = len([*desk.products()])
    monkeypatch.setattr("time.time", lambda: clock.now + limits.DAY)
    desk.keep(max_age=limits.HOUR)
    assert len([*desk.products()]) == kept
    clock.now += 2 * limits.HOUR
    desk.keep(max_age=limits.HOUR)
    assert len([*desk.products()]) == kept - 3


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_lost_partition_is_asked_for_again_and_reported_once(desk, clock, harm):
    fill_hours(desk, clock, 2)
    desk.turn_the_queue()
    harm(desk.partitions()[0])
    desk.keep()
    desk.bench.tidy()
    assert missed(desk.bench) == 3 and Reason.DAMAGED in desk.bench.reasons
    desk.bench.reports.clear()
    desk.keep()
    desk.bench.tidy()
    assert not desk.bench.reports


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_reader_leaves_one_notice_for_a_lost_partition(desk, clock, harm):
    names = fill_hours(desk, clock, 2)
    desk.turn_the_queue()
    harm(desk.partitions()[0])
    assert desk.names() == names[3:]
    notices = desk.bench.directory / "damaged-notices"
    assert len([*notices.iterdir()]) == 1
    desk.bench.queue.repairs.advance(clock.now, seconds=60)
    assert missed(desk.bench) == 3 and not any(notices.iterdir())
