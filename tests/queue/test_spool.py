import errno
import os
import shutil
from contextlib import closing
from random import Random
from types import SimpleNamespace

import pytest

from relay import limits
from relay.errors import Reason
from relay.queue import spool
from relay.queue.log import Log
from tests.queue.harness import CAPACITY, GROUP, THERE, chunks_of, content, describe, flip, products_in

LARGE = content(7, 3 * limits.CHUNK_BYTES + 5)


def numbered(names):
    return [(name, content(int(name))) for name in names]


def size_of(paths):
    return sum(path.stat().st_size for path in paths)


def test_what_a_peer_is_owed_waits_until_it_is_taken(open_bench):
    bench = open_bench(spool=8 * CAPACITY)
    bench.peer(away=True)
    names = bench.fill(100)
    halfway = bench.ring.head
    names += bench.fill(100, 100)
    bench.tidy()
    assert bench.contents() == numbered(names) and bench.offered() == names
    assert not bench.spooled("lagging")
    bench.peer(position=halfway)
    bench.tidy()
    assert 75 < int(bench.offered()[0]) <= 100
    bench.peer(position=bench.ring.head)
    bench.tidy()
    assert not bench.spooled() and not bench.reports


def test_only_own_products_that_a_peer_wants_are_owed(bench):
    bench.peer(groups=GROUP, away=True)
    bench.fill(5, own=False)
    bench.fill(5, 5, group="unwanted")
    names = bench.fill(50, 10)
    assert bench.names() == names


@pytest.mark.parametrize(("unfiltered", "is_owed"), [("*", False), ("none", True)])
def test_one_peer_that_takes_everything_settles_the_debt(bench, unfiltered, is_owed):
    bench.peer("away", away=True)
    bench.peer("quick", position=10**9, unfiltered=unfiltered)
    bench.fill(50)
    assert bool(bench.spooled()) == is_owed


def test_a_slow_consumer_loses_nothing_of_a_burst(bench):
    bench.consumer(groups=GROUP)
    bench.fill(5, 1000, own=False, group="unwanted")
    names = bench.fill(200, own=False)
    assert bench.contents() == numbered(names) and bench.offered(THERE) == names
    assert not bench.spooled("owed")


def test_a_consumer_that_stays_away_is_given_up(clock, bench):
    bench.consumer(until=clock.now + 10)
    bench.fill(50)
    assert bench.spooled()
    clock.now += 11
    bench.tidy()
    assert not bench.spooled() and not bench.shelf.holds


def test_a_reader_follows_records_into_the_spool(bench):
    bench.consumer()
    names = bench.fill(3)
    with closing(Log(bench.directory)) as log:
        products = list(products_in(log))
        for turn in (1, 2):
            names += bench.fill(50, 100 * turn)
            assert [product.name for product in products_in(log)] == names
        assert products[0].data == content(0)


def test_a_newcomer_gets_what_was_passed_over_but_is_still_in_the_ring(bench):
    bench.consumer(groups="other")
    for number in range(45):
        bench.publish((str(number), content(number, 25_000)), group="other")
        bench.publish((str(number), content(number, 25_000)))
    names = bench.offered()
    bench.consumer("newcomer")
    names += bench.fill(50, 100)
    assert bench.offered() == names


def test_partitions_are_hourly(clock, bench):
    bench.consumer()
    for hour in range(3):
        bench.fill(2, 2 * hour)
        clock.now += limits.HOUR
    bench.fill(45, 6)
    assert [path.name[:11] for path in bench.spooled()] == [f"20270115T{hour:02}" for hour in (8, 9, 10, 11)]


@pytest.mark.parametrize("own", [True, False])
def test_chunks_stay_as_long_as_their_product(open_bench, own):
    bench = open_bench(spool=3 * CAPACITY)
    bench.peer(away=own)
    (bench.publish if own else bench.relay)(("large", LARGE))
    bench.peer(away=own, position=bench.ring.head - 1000)
    bench.fill(50)
    bench.tidy()
    bench = open_bench(bench.crashed())
    bench.tidy()
    assert bench.contents()[0] == ("large", LARGE)
    bench.peer(position=bench.ring.head)
    bench.tidy()
    assert not bench.spooled()


def test_an_owed_large_product_outlasts_the_history(open_bench):
    bench = open_bench(spool=3 * CAPACITY)
    bench.peer(away=True)
    bench.publish(("large", LARGE))
    for turn in range(20):
        bench.relay(*((f"{turn} {n}", bytes(200)) for n in range(500)))
    bench.tidy()
    assert bench.offered() == ["large"]
    digest = describe([("large", LARGE)]).digests
    assert [bench.shelf.chunk(GROUP, digest, n) for n in range(4)] == chunks_of(LARGE)


def test_an_unfinished_product_keeps_its_chunks_for_a_while(clock, bench):
    columns = describe([("large", LARGE)])
    bench.shelf.put_chunk(columns, 0, chunks_of(LARGE)[0])
    bench.fill(50)
    bench.tidy()
    assert list(bench.shelf.chunks_held(columns)) == [0]
    clock.now += limits.UNFINISHED_LIFETIME + 1
    bench.tidy()
    assert not bench.shelf.chunks_held(columns) and not bench.spooled()


@pytest.mark.parametrize("ceiling", [0, CAPACITY])
def test_at_the_ceiling_inserts_stop_and_nothing_owed_is_dropped(open_bench, ceiling):
    bench, names = open_bench(spool=ceiling), []
    bench.peer(away=True)
    while not bench.queue.overflow.is_full:
        names += bench.fill(1, len(names))
    bench.fill(50, own=False, group="other")
    bench.tidy()
    assert bench.offered() == names and len(names) > 35
    bench.peer(position=bench.ring.head)
    bench.tidy()
    assert not bench.queue.overflow.is_full


def test_past_the_ceiling_the_slow_consumer_gets_a_named_gap(open_bench):
    bench = open_bench(spool=CAPACITY)
    bench.consumer("sloth")
    names = bench.fill(150)
    held = bench.names()
    assert held == names[-len(held) :] and len(held) > 60
    assert size_of(bench.spooled()) <= CAPACITY and not bench.queue.overflow.is_full
    assert bench.reasons == {Reason.SPOOL_FULL} and "sloth" in bench.reports[0][1]


def test_a_slow_consumer_does_not_keep_inserts_failing(open_bench):
    bench = open_bench(spool=CAPACITY)
    bench.peer(away=True)
    bench.consumer()
    bench.fill(90)
    assert bench.queue.overflow.is_full
    bench.peer(position=bench.ring.head)
    bench.tidy()
    assert not bench.queue.overflow.is_full and bench.spooled()


def test_slow_consumers_leave_the_last_of_the_disk_alone(bench, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=-1))
    bench.consumer()
    bench.fill(60)
    assert not bench.spooled() and bench.reasons == {Reason.SPOOL_FULL}


@pytest.mark.parametrize("seed", range(3))
def test_everything_needed_survives_crashes_and_restarts(open_bench, seed):
    random, bench, names = Random(seed), open_bench(spool=10 * CAPACITY), []
    bench.peer(away=True)
    bench.consumer()
    bench.queue.checkpoint()
    for _ in range(6):
        for _ in range(5):
            names += bench.fill(random.randrange(10), len(names), own=random.random() < 0.5)
        if random.random() < 0.5:
            bench.tidy()
        if random.random() < 0.3:
            bench.close()
            bench = open_bench(bench.directory)
        else:
            bench = open_bench(bench.crashed(), spool=10 * CAPACITY)
    assert bench.contents() == numbered(names)
    assert sorted(bench.offered() + bench.offered(THERE), key=int) == names


@pytest.mark.parametrize("harm", ["cut", "zeroed"])
def test_a_copy_torn_by_a_power_cut_is_made_again(open_bench, harm):
    bench = open_bench()
    bench.peer(away=True)
    names = bench.fill(40)
    directory = bench.crashed()
    [path] = directory.glob("spool/owed/*")
    size = path.stat().st_size
    os.truncate(path, size - 70_000)
    if harm == "zeroed":
        os.truncate(path, size)
    bench = open_bench(directory)
    names += bench.fill(50, 40)
    assert bench.contents() == numbered(names)
    assert open_bench(bench.crashed()).offered() == names


def test_damage_in_a_segment_costs_one_record(open_bench):
    bench = open_bench()
    bench.peer(away=True)
    names = bench.fill(60)
    flip(bench.spooled()[0], 30)
    assert bench.offered() == bench.names() == names[1:]
    bench = open_bench(bench.crashed())
    assert bench.offered() == names[1:] and bench.reasons == {Reason.DAMAGED}


def test_strange_files_in_the_spool_are_left_alone(open_bench):
    bench = open_bench()
    bench.close()
    paths = [bench.directory / "spool/owed" / name for name in ("my-notes.v1", f"20270101T00-{0:016}.v2")]
    paths[0].parent.mkdir(parents=True)
    for path in paths:
        path.write_text("?")
    open_bench().tidy()
    assert all(path.exists() for path in paths)


def test_a_full_disk_refuses_inserts_and_loses_none_that_were_acknowledged(open_bench, monkeypatch):
    bench, names, write_at = open_bench(), [], spool.write_at

    def write_within_a_megabyte(descriptor, offset, *pieces):
        data, room = b"".join(pieces), max(0, 10**6 - offset)
        write_at(descriptor, offset, data[:room])
        if len(data) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    bench.peer(away=True)
    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(spool, "write_at", write_within_a_megabyte)
        try:
            while True:
                names += bench.fill(1, len(names))
        finally:
            bench.shelf.remember("note", b"", bytes(60_000), promptly=True)
            bench.tidy()
    assert bench.reasons == {Reason.DISK}
    assert open_bench(bench.crashed()).contents() == numbered(names)
    names += bench.fill(50, len(names))
    assert bench.contents() == numbered(names)


def test_sites_that_filter_are_each_owed_their_part(bench):
    bench.peer("away", away=True, unfiltered="none")
    bench.peer("quick", position=10**9, unfiltered="none")
    bench.fill(50)
    assert bench.spooled()
