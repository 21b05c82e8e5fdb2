import time

import pytest
from msgspec.structs import replace

from relay import limits
from relay.queue import publishing
from relay.queue.ids import Seen
from relay.queue.shelf import Shelf
from tests.queue.harness import ELSEWHERE, GROUP, THERE, content, describe

ON, OFF = ("switch", b"on"), ("switch", b"off")
LARGE_ON, LARGE_OFF = (("switch", content(n, limits.CHUNK_BYTES + 1)) for n in range(2))


def test_the_same_thing_again_is_a_duplicate_even_after_it_left_the_queue(bench):
    first = bench.publish(ON)
    bench.fill(45)
    assert bench.publish(ON) == (first.ids, [0])


def test_the_same_bytes_under_a_new_name_or_group_are_new(bench):
    bench.publish(ON)
    assert not bench.publish(("other", b"on")).duplicates
    assert not bench.publish(ON, group="other").duplicates


def test_duplicates_are_cut_out_of_a_bundle(bench):
    bench.publish(("b", b"22"))
    assert bench.publish(("a", b"1"), ("b", b"22"), ("c", b"333"), ("a", b"1")).duplicates == [1, 3]
    assert bench.contents() == [("b", b"22"), ("a", b"1"), ("c", b"333")]
    bench.shelf.entry(bench.queue.log.seek(1).position).bundle.check_bodies()


@pytest.mark.parametrize(("on", "off"), [(ON, OFF), (LARGE_ON, LARGE_OFF)], ids=["small", "large"])
def test_on_off_on_delivers_each_change(bench, on, off):
    verdicts = [bench.publish(each) for each in (on, off, on, off, on)]
    assert len({verdict.ids for verdict in verdicts}) == 5
    assert bench.publish(on) == (verdicts[-1].ids, [0])
    assert bench.contents() == [on, off, on, off, on]


def test_ids_do_not_depend_on_batching_or_crashes(open_bench, tmp_path):
    together = open_bench().publish(ON, OFF, ON, ON, OFF)
    bench, ids = open_bench(tmp_path / "apart"), b""
    for product in (ON, OFF, ON, ON, OFF):
        ids += bench.publish(product).ids
        bench = open_bench(bench.crashed())
    assert together == (ids, [3])


def test_a_key_stands_for_name_and_content(bench):
    bench.publish(ON, key=b"k")
    bench.publish(OFF)
    assert bench.publish(ON, key=b"k").duplicates == bench.publish(("x", b"y"), key=b"k").duplicates == [0]


@pytest.mark.parametrize(("on", "off"), [(ON, OFF), (LARGE_ON, LARGE_OFF)], ids=["small", "large"])
def test_a_site_that_ingests_the_same_broadcast_late_adds_nothing(bench, on, off):
    bench.publish(("earlier", b""))
    bench.relay(on)
    bench.relay(off)
    assert bench.publish(on).duplicates == bench.publish(off).duplicates == [0]
    assert not bench.publish(on).duplicates


def test_only_another_origins_recent_copy_is_a_relayed_duplicate(clock, bench):
    def duplicates(origin, shelf=bench.shelf, **options):
        entry = bench.entry(("new", b""), ON, origin=origin, **options)
        return shelf.duplicates(Seen.PRODUCT, entry.origin, entry.bundle)

    bench.relay(ON)
    assert duplicates(ELSEWHERE) == duplicates(THERE, first=5 << 32) == {1}
    assert duplicates(THERE) == duplicates(ELSEWHERE, Shelf(bench.queue, THERE.id)) == set()
    clock.now += limits.DUPLICATE_WINDOW + 1
    assert duplicates(ELSEWHERE) == set()


def test_an_id_claimed_in_one_group_does_not_suppress_another(bench):
    genuine, forged = bench.entry(ON), bench.entry(ON, group="other", origin=ELSEWHERE)
    forged.bundle.columns.ids = genuine.bundle.id(0)
    bench.shelf.commit(forged)
    assert not bench.shelf.duplicates(Seen.PRODUCT, genuine.origin, genuine.bundle)


def test_a_request_is_recognised_after_a_crash(open_bench):
    bench = open_bench()
    bench.publish(ON, batch=b"1" * 16)
    shelf = open_bench(bench.crashed()).shelf
    assert publishing.was_published(shelf, GROUP, b"1" * 16)
    assert not publishing.was_published(shelf, GROUP, b"2" * 16)


@pytest.mark.parametrize(("key", "squatter_is_first"), [(None, False), (None, True), (b"key", False)])
def test_an_id_that_is_claimed_in_another_group_still_leads_to_its_own_product(bench, key, squatter_is_first):
    real = bench.entry(("warning", b"take cover"), key=key)
    claim = replace(
        describe([("warning", b"all clear"), ("padding", b"")], group="other"),
        ids=real.bundle.id(0) + bytes(16),
    )
    claim.digests = claim.ids
    bundle = ELSEWHERE.seal(claim, b"all clear", 1, 0, time.time())
    squatter = replace(real, bundle=bundle, origin=ELSEWHERE.own.site)
    for entry in (squatter, real) if squatter_is_first else (real, squatter):
        bench.shelf.commit(entry)
    assert bench.queue.log.product(real.bundle.id(0)).data == b"take cover"
