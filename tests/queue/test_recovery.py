import os
import re
import sqlite3
from contextlib import closing
from random import Random

import pytest

from relay import limits
from relay.errors import Reason, RelayError
from relay.queue import publishing
from relay.queue.recovery import Checkpoint, unapplied_records
from relay.queue.ring import Ring
from relay.queue.streams import count_products
from relay.ranges import Ranges
from tests.queue.harness import GROUP, HERE, content, flip, offset_of

PRODUCTS = [(name, name.encode() * 20) for name in "abc"]


def publish_each(bench):
    return [(bench.publish(product), bench.ring.head)[1] for product in PRODUCTS]


def overwrite(directory, position, data):
    with (directory / "queue").open("r+b") as file:
        os.pwrite(file.fileno(), data, offset_of(position))


def recovered(directory, checkpoint):
    reports = []
    with closing(Ring(directory / "queue", writable=True)) as ring:
        ends = [
            record.end for record in unapplied_records(ring, checkpoint, lambda *said: reports.append(said))
        ]
        return ends, ring.head, len(reports)


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_clean_restart_changes_nothing(open_bench, clock):
    bench = open_bench()
    bench.fill(60)
    before = bench.shelf.mark, bench.offered(), bench.queue.log.summary()
    bench.close()
    bench = open_bench()
    assert (bench.shelf.mark, bench.offered(), bench.queue.log.summary()) == before
    assert not bench.reports


@pytest.mark.parametrize("count", [0, 1, 25, 41, 130])
def test_a_kill_loses_nothing(open_bench, count):
    bench = open_bench()
    bench.fill(count)
    bench.shelf.remember("note", b"k", "kept", promptly=True)
    after = open_bench(bench.crashed())
    assert after.offered() == after.names() == bench.names()
    assert after.ring.ordinal == count
    assert after.shelf.recall("note") == {b"k": "kept"}
    assert all(after.publish((str(n), content(n))).duplicates for n in range(count))
    assert not after.reports


def test_a_cut_at_every_offset_keeps_the_whole_records_before_it(bench):
    ends, directory = publish_each(bench), bench.crashed()
    for cut in reversed(range(ends[-1])):
        overwrite(directory, cut, b"\xa5")
        whole = [end for end in ends if end <= cut]
        found, head, reports = recovered(directory, Checkpoint(bench.ring.marker))
        assert (found, head, reports) == (whole, max(whole, default=0), 0)


def test_a_flipped_bit_at_every_offset_costs_one_synced_record(bench):
    ends = publish_each(bench)
    bench.ring.sync()
    directory = bench.crashed()
    for position in range(8, ends[0]):
        flip(directory / "queue", offset_of(ends[0] + position), 1 << position % 8)
        assert recovered(directory, Checkpoint(bench.ring.marker)) == ([ends[0], ends[2]], ends[2], 1)
        flip(directory / "queue", offset_of(ends[0] + position), 1 << position % 8)


@pytest.mark.parametrize("kept", range(3))
def test_the_history_never_claims_what_a_power_cut_took(open_bench, kept):
    bench = open_bench()
    bench.fill(50)
    bench.queue.checkpoint()
    ends, directory = publish_each(bench), bench.crashed()
    overwrite(directory, ends[kept] - 5, bytes(5))
    after = open_bench(directory)
    assert after.publish(*PRODUCTS).duplicates == list(range(kept))
    assert after.contents()[-3:] == PRODUCTS


def test_records_beyond_a_tear_do_not_come_back_after_a_second_crash(open_bench):
    bench = open_bench()
    ends, directory = publish_each(bench), bench.crashed()
    overwrite(directory, ends[0] - 1, b"\0")
    bench = open_bench(directory)
    bench.publish(("z", b"z" * 20))
    assert bench.ring.head == ends[0]
    assert open_bench(bench.crashed()).names() == ["z"]


def test_a_crash_begins_an_epoch_so_that_numbers_and_marks_stay_true(open_bench):
    bench = open_bench()
    ends, directory = publish_each(bench), bench.crashed()
    mark, unused = bench.shelf.mark, publishing.next_numbers(bench.shelf, GROUP)[0]
    overwrite(directory, ends[1] - 1, b"\0")
    after = open_bench(directory)
    first, skipped = publishing.next_numbers(after.shelf, GROUP)
    assert first > unused and first - skipped == unused - 2
    assert count_products(Ranges.span(first - skipped, first + 4)) == 4
    after.fill(2)
    assert after.shelf.position_of(mark) == ends[0]
    assert after.shelf.position_of(after.shelf.mark) == after.ring.head
    assert after.shelf.position_of((12345, 0)) is None


def test_damage_found_while_serving_is_reported_and_passed_over(bench):
    ends = publish_each(bench)
    flip(bench.directory / "queue", offset_of(ends[0] + 30))
    assert bench.offered() == bench.names() == ["a", "c"]
    bench.tidy()
    assert bench.reasons == {Reason.DAMAGED}


HARM = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "noise": lambda path: path.write_bytes(Random(0).randbytes(20_000)),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_lost_state_is_rebuilt_and_what_is_owed_is_kept(open_bench, harm):
    bench = open_bench()
    bench.peer(away=True)
    names = bench.fill(60)
    unused = publishing.next_numbers(bench.shelf, GROUP)[0]
    bench.close()
    HARM[harm](bench.directory / "state.db")
    bench = open_bench()
    bench.tidy()
    assert bench.reasons == {Reason.DAMAGED}
    assert bench.offered() == names
    assert count_products(bench.shelf.stream((HERE.own.site, GROUP)).seen) == 60
    assert bench.publish(("0", content(0))).duplicates
    assert publishing.next_numbers(bench.shelf, GROUP)[0] > unused


@pytest.mark.parametrize("inside", [b"indexed_from", GROUP.encode(), b"CREATE TABLE"])
def test_a_flipped_bit_in_the_state_is_noticed(open_bench, inside):
    bench = open_bench()
    publish_each(bench)
    bench.close()
    path = bench.directory / "state.db"
    for found in re.finditer(inside, path.read_bytes()):
        flip(path, found.start())
    bench = open_bench()
    assert bench.reasons == {Reason.DAMAGED}
    assert bench.offered() == ["a", "b", "c"]
    assert (bench.directory / "damaged-state.db").exists()


@pytest.mark.parametrize("harm", ["deleted", "emptied", "noise"])
def test_a_lost_queue_continues_at_the_same_place_with_its_spool(open_bench, harm):
    bench = open_bench()
    bench.peer(away=True)
    names, (epoch, head) = bench.fill(60), bench.shelf.mark
    bench.close()
    HARM[harm](bench.directory / "queue")
    bench = open_bench()
    assert bench.reasons == {Reason.DAMAGED}
    assert bench.ring.head == head and bench.shelf.mark[0] > epoch
    kept = bench.offered()
    assert kept == names[: len(kept)] and len(kept) > 20
    assert bench.fill(1, 60) == bench.names()[len(kept) :]


def test_the_spool_alone_is_enough_to_go_on_from(open_bench):
    bench = open_bench()
    bench.peer(away=True)
    names = bench.fill(60)
    bench.close()
    for name in ("queue", "state.db"):
        (bench.directory / name).unlink()
    bench = open_bench()
    kept = bench.offered()
    assert kept == names[: len(kept)] and len(kept) > 20
    more = bench.fill(60, 60)
    assert bench.offered() == bench.names() == kept + more


@pytest.mark.parametrize("harm", HARM)
def test_a_lost_history_is_rebuilt(open_bench, harm):
    bench = open_bench()
    bench.fill(5)
    bench.close()
    for path in bench.directory.glob("history-*"):
        HARM[harm](path)
    bench = open_bench()
    assert [bench.publish(("new", b"")).duplicates for _ in range(2)] == [[], [0]]
    assert len(bench.offered()) == 6
    assert bench.publish(("0", content(0))).duplicates and bench.reasons == {Reason.DAMAGED}


def test_a_newer_queue_is_refused_untouched(open_bench):
    bench = open_bench()
    bench.close()
    flip(bench.directory / "queue", 8, 0x03)
    before = snapshot(bench.directory)
    with pytest.raises(RelayError, match="format 2, from a newer relay"):
        open_bench()
    assert snapshot(bench.directory) == before


def test_a_newer_state_is_refused_untouched(open_bench):
    bench = open_bench()
    bench.close()
    with closing(sqlite3.connect(bench.directory / "state.db")) as database, database:
        database.execute("insert into _sqlite_migrations (migration_set, name) values ('relay', 'later')")
    before = snapshot(bench.directory)
    with pytest.raises(RelayError, match="newer relay"):
        open_bench()
    assert snapshot(bench.directory) == before


def test_what_overflows_the_index_is_spooled_and_still_offered(open_bench, monkeypatch):
    monkeypatch.setattr(limits, "INDEXED_BUNDLES", 5)
    bench = open_bench()
    bench.peer(away=True)
    names = bench.fill(10)
    bench.tidy()
    assert bench.offered() == open_bench(bench.crashed()).offered() == names


def test_a_lost_record_does_not_show_through_the_one_that_overhangs_it(open_bench):
    bench = open_bench()
    bench.fill(39)
    bench.queue.checkpoint()
    end = bench.ring.head
    bench.fill(2, 39)
    directory = bench.crashed()
    overwrite(directory, end + 30, b"\xa5")
    bench = open_bench(directory)
    bench.publish(("overhanging", bytes(200_000)))
    assert bench.queue.log.seek(end + 1) is None
