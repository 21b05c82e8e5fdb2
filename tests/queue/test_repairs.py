import errno
import os
import shutil
from contextlib import closing
from random import Random

import pytest

from relay import limits
from relay.errors import Reason
from relay.queue.damage import Suspicion, tell_writer
from relay.queue.ring import Ring
from relay.queue.ringfile import PAGE, create_ring
from tests.queue.harness import CAPACITY, content, flip, missed, offset_of


def fail(*_):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def test_a_damaged_product_is_missed_and_can_be_inserted_again(open_bench):
    bench = open_bench()
    bench.fill(3)
    flip(bench.directory / "queue", offset_of(75_000))
    assert bench.offered() == ["0", "2"]
    bench.tidy()
    bench.close()
    bench = open_bench()
    assert missed(bench) == 1
    assert [bench.publish((str(n), content(n))).duplicates for n in (2, 1)] == [[0], []]


def test_no_flipped_bit_in_the_first_page_loses_a_product(open_bench):
    bench, random = open_bench(), Random(0)
    names = bench.fill(6)
    for offset in [0, 16, 18, 24, *range(64, 112, 8), 66, 73, 74, 82]:
        bench.close()
        flip(bench.directory / "queue", offset, 1 << random.randrange(8))
        bench = open_bench()
        assert bench.offered() == names, offset


def test_a_queue_that_is_cut_short_keeps_what_is_left(open_bench):
    bench = open_bench()
    names = bench.fill(10)
    bench.close()
    os.truncate(bench.directory / "queue", PAGE + bench.queue.current.position // 2 + 1000)
    bench = open_bench()
    assert bench.offered() == names[:5] and missed(bench) == 5


def test_a_queue_that_is_deleted_while_in_use_loses_nothing(open_bench):
    bench = open_bench()
    names = bench.fill(10)
    (bench.directory / "queue").unlink()
    bench.close()
    assert open_bench().offered() == names


def test_an_unreadable_sector_costs_one_record(bench, monkeypatch):
    bench.fill(3)
    bad, pread = offset_of(75_000), os.pread
    monkeypatch.setattr(os, "pread", lambda fd, n, at: fail() if at <= bad < at + n else pread(fd, n, at))
    assert bench.offered() == ["0", "2"]


def test_what_a_failed_sync_covered_is_written_again(bench, monkeypatch):
    bench.fill(2)
    with monkeypatch.context() as failing, pytest.raises(OSError):
        failing.setattr(os, "fdatasync", fail)
        bench.ring.sync()
    written = []
    monkeypatch.setattr("relay.queue.ring.write_at", lambda _, __, data: written.append(data))
    bench.ring.sync()
    assert sum(map(len, written)) == bench.ring.head == bench.ring.synced


def test_forgetting_a_peer_says_what_it_was_owed(clock, bench):
    bench.peer(away=True)
    bench.fill(60)
    clock.now += limits.PEER_MEMORY + 1
    bench.tidy()
    [(reason, detail, count)] = bench.reports
    assert (reason, count) == (Reason.GAP, 60) and "peer has been away" in detail


def test_the_draft_of_a_queue_does_not_outlast_a_crash(open_bench, tmp_path, monkeypatch):
    (directory := tmp_path / "site").mkdir()
    with monkeypatch.context() as dying, pytest.raises(OSError):
        dying.setattr(os, "replace", fail)
        dying.setattr(os, "unlink", lambda path: os.stat(path) and fail())
        create_ring(directory / "queue", CAPACITY)
    [draft] = directory.iterdir()
    open_bench()
    assert not draft.exists()


def test_an_idle_reader_does_not_keep_the_disk_of_the_file_before_a_resize(bench):
    bench.fill(3)
    with closing(Ring(bench.ring.path)) as idle, bench.ring.path.open("rb") as old:
        bench.queue.resize(2 * CAPACITY)
        while bench.queue.resizer.move or os.fstat(old.fileno()).st_size > PAGE:
            bench.queue.maintain()
        assert idle.read(0)


def test_old_records_that_a_power_cut_spoils_are_not_damage(open_bench, bench):
    names = bench.fill(60)
    bench.queue.checkpoint()
    cut, oldest = bench.crashed(), bench.ring.seek(0)
    flip(cut / "queue", offset_of(oldest.end + 20_000))  # A page of a write that was never synced.
    after = open_bench(cut)
    left = after.offered()
    after.tidy()
    assert left == names[-len(left) :] and len(left) > 30
    assert not after.reports and not missed(after)


def test_damage_to_an_old_record_that_is_waited_for_still_counts_after_a_crash(open_bench, bench):
    bench.consumer()
    bench.fill(60)
    bench.queue.checkpoint()
    cut = bench.crashed()
    shutil.rmtree(cut / "spool")
    flip(cut / "queue", offset_of(bench.ring.seek(0).position + 20_000))
    after = open_bench(cut)
    after.tidy()
    assert missed(after) == 1


def test_a_notice_that_cannot_be_read_holds_nothing_up(open_bench):
    bench = open_bench()
    (bench.directory / "damaged-notices" / "at-1").mkdir(parents=True)
    tell_writer(bench.directory, "news")
    bench.tidy()
    bench.close()
    assert bench.reports == [(Reason.DAMAGED, "news", 1)] and not open_bench().reports


def test_a_notice_that_a_full_disk_left_empty_is_reported_and_cleared(bench):
    tell_writer(bench.directory, "")
    [notice] = (bench.directory / "damaged-notices").iterdir()
    os.utime(notice, (0, 0))
    bench.tidy()
    assert bench.reasons == {Reason.DAMAGED} and not notice.exists()


def test_a_heap_of_notices_is_taken_a_little_at_a_time(bench):
    for position in range(50):
        tell_writer(bench.directory, Suspicion(position, position + 1))
    bench.queue.repairs.advance(0, seconds=0)
    assert len([*(bench.directory / "damaged-notices").iterdir()]) >= 49


def test_a_site_that_is_moved_while_in_use_is_not_opened_again_where_it_was(bench):
    bench.directory.rename(moved := bench.directory.with_name("moved"))
    needs_reopening = bench.queue.needs_reopening
    moved.rename(bench.directory)
    assert not needs_reopening
