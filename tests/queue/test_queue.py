import subprocess
import sys
from contextlib import closing
from random import Random

import pytest

from relay import limits
from relay.errors import Refusal, RelayError
from relay.queue.entries import Query
from relay.queue.log import Log
from relay.queue.shelf import Shelf
from tests.queue.harness import (
    CAPACITY,
    ELSEWHERE,
    GROUP,
    HERE,
    THERE,
    chunks_of,
    content,
    describe,
    products_in,
)

LARGE = content(7, 3 * limits.CHUNK_BYTES + 5)


def test_products_come_back_as_they_went_in(bench):
    products = [("empty", b""), ("", b"nameless"), ("a/b\nc", bytes(range(256)))]
    bench.publish(*products)
    bench.publish(("large", LARGE))
    assert bench.contents() == [*products, ("large", LARGE)]
    assert bench.queue.log.summary()["products"] == 4


def test_the_newest_products_survive_wrapping(bench):
    random = Random(1)
    products = [(str(n), content(n, random.choice([0, 10, 4096, 70_000, 262_144]))) for n in range(150)]
    for product in products:
        bench.publish(product)
    held = bench.contents()
    assert held == products[-len(held) :]
    assert 0.8 * CAPACITY < sum(len(data) for _, data in held) < CAPACITY < bench.ring.head / 4
    assert not bench.spooled()


def test_a_queue_inside_a_product_is_not_mistaken_for_records(bench):
    bench.publish(("a", b"a"))
    bench.publish(("copy", (bench.directory / "queue").read_bytes()[:8192]))
    second = bench.queue.log.seek(1)
    assert bench.queue.log.seek(second.position + 1) is None


def test_look_up_by_id(bench):
    old = bench.publish(("old", b"1")).ids
    bench.fill(45)
    ids = bench.publish(("a", b"1"), ("b", b"2")).ids
    large = bench.publish(("large", LARGE)).ids
    with closing(Log(bench.directory)) as log:
        assert log.product(ids[16:]).data == b"2"
        assert log.product(large).data == LARGE
        assert log.product(old) is log.product(bytes(16)) is None


def test_a_product_that_is_overwritten_before_it_is_read_says_so(bench):
    product = bench.queue.log.product(bench.publish(("a", b"1")).ids)
    bench.fill(45)
    with pytest.raises(RelayError, match="overwritten"):
        product.data  # noqa: B018


def test_a_large_product_is_gone_once_its_first_chunk_is(bench):
    product_id = bench.publish(("large", LARGE)).ids
    bench.fill(26)
    assert bench.queue.log.product(product_id) is None
    assert "large" not in bench.offered()


@pytest.mark.parametrize("step", [0, -500, 500])
def test_look_up_by_time_misses_nothing_when_the_clock_steps(clock, bench, step):
    for number in range(100):
        clock.now += 10 + step * (number == 80)
        bench.fill(1, number)
    log = bench.queue.log
    records = list(log.records(0, bench.ring.head))
    for moment in [0, *(record.received + nudge for record in records for nudge in (0, 1))]:
        first = next((record for record in records if record.received >= moment), None)
        assert log.seek(log.position_at(moment)) == first


def test_look_up_by_name_gives_the_newest_whatever_the_order_of_arrival(bench):
    bench.relay(("latest", b"third"), first=3, created=300.0)
    bench.relay(("latest", b"second"), origin=ELSEWHERE, created=200.0)
    bench.relay(("latest", b"first"), first=1, created=100.0)

    def found(may_read=True, **when):
        match = bench.shelf.search(Query(group=GROUP, name=b"latest", **when), lambda _: may_read)
        return match and match[0].bundle.body(match[1])

    assert [found(), found(time=250), found(time=100)] == [b"third", b"second", b"first"]
    assert found(time=99) is found(after=300) is found(may_read=False) is None


def test_chunks_are_served_while_unfinished_and_after_a_restart(open_bench):
    bench, columns, chunks = open_bench(), describe([("large", LARGE)]), chunks_of(LARGE)
    bench.shelf.put_chunk(columns, 2, chunks[2])
    bench = open_bench(bench.crashed())
    assert list(bench.shelf.chunks_held(columns)) == [2]
    assert bench.shelf.chunk(GROUP, columns.digests, 2) == chunks[2]
    assert bench.names() == []
    bench.relay(("large", LARGE))
    assert [bench.shelf.chunk(GROUP, columns.digests, n) for n in range(5)] == [*chunks, None]
    assert bench.shelf.chunk("other", columns.digests, 0) is None


def test_two_copies_that_were_assembled_together_share_their_chunks(bench):
    bench.relay(("large", LARGE), key=b"1")
    bench.shelf.commit(bench.entry(("large", LARGE), key=b"2", origin=ELSEWHERE))
    assert bench.contents() == [("large", LARGE)] * 2


def test_a_large_product_without_its_chunks_is_refused(bench):
    with pytest.raises(Refusal):
        bench.shelf.commit(bench.entry(("large", LARGE)))


def test_a_product_of_two_networks_is_shown_once_and_offered_to_both(bench):
    other = Shelf(bench.queue, THERE.id)
    product_id = bench.relay(("a", b"1")).bundle.id(0)
    entry = bench.entry(("a", b"1"), ("b", b"2"), origin=ELSEWHERE, shelf=other)
    assert not other.search(Query(product_id), bool)
    other.commit(entry)
    assert bench.names() == ["a", "b"]
    assert other.search(Query(product_id), bool)[0].network == THERE.id
    assert not bench.shelf.search(Query(entry.bundle.id(1)), bool)


def test_a_notice_from_two_networks_is_shown_once(bench):
    for shelf in (bench.shelf, Shelf(bench.queue, THERE.id)):
        entry = bench.entry(("a", b"1"), shelf=shelf)
        entry.bundle, entry.listed = entry.bundle.without([0]), [0]
        shelf.commit(entry)
    assert [product.on_demand for product in products_in(bench.queue.log)] == [True]


def test_a_stream_outlasts_the_wait_for_its_first_bundle(bench):
    stream = bench.shelf.stream((THERE.own.site, GROUP))
    bench.tidy()
    bench.relay(("a", b"1"))
    assert stream.next == 2


def test_quiet_streams_are_forgotten_but_own_numbers_are_never_used_again(clock, bench):
    bench.publish(("a", b"1"), group="quiet")
    bench.relay(("a", b"1"), group="quiet")
    bench.relay(("a", b"1"), group="passing.fad")
    following = bench.shelf.stream((HERE.own.site, "quiet")).next
    bench.fill(45)
    clock.now += limits.STREAM_MEMORY + 1
    bench.tidy()
    bench.tidy()
    assert (THERE.own.site, "quiet") not in bench.shelf.streams
    assert "passing" not in bench.queue.index.hierarchies and "quiet" in bench.queue.index.hierarchies
    assert bench.shelf.stream((HERE.own.site, "quiet")).next == following


def test_callbacks_wait_for_a_checkpoint(bench):
    called = []
    bench.publish(("a", b"1"))
    bench.shelf.when_durable(lambda: called.append(bench.ring.synced))
    assert not called
    bench.queue.checkpoint()
    assert called == [bench.ring.head]


READER = """
import sys
from pathlib import Path
from relay.queue.entries import Entry
from relay.queue.log import Log

log, position, previous, gaps = Log(Path(sys.argv[1])), 0, -1, 0
print(flush=True)
sys.stdin.readline()
while True:
    for record in log.records(position, log.ring.head):
        position = record.end
        if whole := log.read(record.position):
            name = Entry.load(whole).bundle.columns.names[0]
            if name == b"end":
                sys.exit(print(gaps))
            assert int(name) > previous and whole.body == b"%9d " % int(name) * 5000
            gaps += int(name) > previous + 1
            previous = int(name)
"""


def test_a_reader_in_another_process_is_overtaken_and_never_misled(bench):
    command = [sys.executable, "-c", READER, bench.directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            bench.fill(50)
            reader.stdin.close()
            bench.fill(1000, 50)
            bench.publish(("end", b""))
            assert int(reader.stdout.read()) >= 1
        finally:
            reader.kill()
