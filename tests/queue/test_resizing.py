from contextlib import closing
from random import Random

import pytest

from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.queue.log import Log
from tests.queue.harness import CAPACITY, content, flip, offset_of, products_in


def finish(bench):
    wait_until(lambda: bench.queue.maintain() or not bench.queue.resizer.move, "the resize", interval=0.001)


def resize(bench, capacity):
    bench.queue.resize(capacity)
    finish(bench)
    assert bench.ring.capacity == capacity


def test_growing_keeps_a_wrapped_queue_and_then_holds_more(bench):
    bench.fill(100)
    before = bench.contents()
    resize(bench, 3 * CAPACITY)
    assert bench.contents() == before
    more = bench.fill(70, start=100)
    assert bench.names() == [name for name, _ in before] + more
    assert bench.publish(("99", content(99))).duplicates == [0]
    assert not bench.reports


def test_shrinking_keeps_the_newest_and_spools_what_is_owed(open_bench):
    bench = open_bench(capacity=4 * CAPACITY)
    bench.peer(groups="owed", away=True)
    owed, spare = bench.fill(20, group="owed"), bench.fill(100, start=20)
    resize(bench, CAPACITY)
    assert bench.offered(group="owed") == owed
    assert bench.names()[:20] == owed
    assert bench.names()[20:] == spare[-len(bench.names()[20:]) :]
    assert 35 < len(bench.names()[20:]) <= 40


def test_a_reader_follows_it_to_the_new_file(bench):
    names = bench.fill(10)
    with closing(Log(bench.directory)) as log:
        resize(bench, 2 * CAPACITY)
        names += bench.fill(50, start=10)
        assert [product.name for product in products_in(log)] == names


def test_damage_is_passed_over(bench):
    bench.fill(3)
    damaged = bench.ring.head
    bench.fill(3, start=3)
    flip(bench.directory / "queue", offset_of(damaged) + 20)
    resize(bench, 2 * CAPACITY)
    assert bench.names() == ["0", "1", "2", "4", "5"]


def test_a_size_that_does_not_fit_changes_nothing(bench):
    names = bench.fill(3)
    with pytest.raises(RelayError, match="does not fit"):
        bench.queue.resize(10**16)
    assert (bench.names(), bench.queue.resizer.move) == (names, None)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_owed_is_lost_to_resizes_and_crashes_at_any_moment(open_bench, seed):
    random, bench, names = Random(seed), open_bench(), []
    bench.peer(away=True)
    bench.queue.checkpoint()
    for _ in range(8):
        bench.queue.resize(random.randint(CAPACITY, 3 * CAPACITY))
        names += bench.fill(random.randrange(50), start=len(names))
        if random.random() < 0.7:
            finish(bench)
        names += bench.fill(random.randrange(5), start=len(names))
        if random.random() < 0.4:
            bench = open_bench(bench.crashed())
            assert not (bench.directory / "queue.resizing").exists()
    assert bench.offered() == names
    assert bench.contents() == [(name, content(int(name))) for name in names]
