from unittest.mock import patch

import pytest

from relay import limits
from relay.queue.entries import Query
from relay.queue.shelf import Shelf
from relay.ranges import ENDLESS, Ranges
from tests.queue.harness import GROUP, THERE, chunks_of, content

KEY = THERE.own.site, GROUP


def served(shelf, newest_first=False):
    start, end, names = 0, ENDLESS, []
    while start < end and (found := shelf.locate(KEY, start, end, newest_first)):
        names += [name.decode() for name in shelf.copies(KEY, found)[0].bundle.columns.names]
        start, end = (start, found.start) if newest_first else (found.end, end)
    return names


def test_a_stream_is_served_across_the_join_in_either_direction(desk):
    names = desk.bench.fill(5, own=False)
    desk.keep()
    desk.turn_the_queue()
    names += desk.bench.fill(3, start=5, own=False)
    assert served(desk.bench.shelf) == names
    assert served(desk.bench.shelf, newest_first=True) == names[::-1]


def test_what_an_origin_lost_is_served_before_the_bundle_that_spans_it(desk):
    names = desk.bench.fill(2, own=False)
    desk.keep()
    desk.turn_the_queue()
    entry = desk.bench.entry(("new epoch", b""))
    entry.bundle = THERE.seal(entry.bundle.columns, b"", 2**32, 2**32 - 2, 0.0)
    desk.bench.shelf.commit(entry)
    assert served(desk.bench.shelf) == [*names, "new epoch"]


def test_a_forgotten_stream_is_offered_from_a_time_and_only_to_its_network(desk, clock):
    desk.bench.fill(2, own=False)
    clock.now += 10
    since = clock.now
    desk.bench.relay(("ahead", b"x"), first=5)
    late = desk.bench.entry(("late", b"y"), first=4)
    late.late = True
    desk.bench.shelf.commit(late)
    desk.keep()
    desk.turn_the_queue()
    clock.now += limits.STREAM_MEMORY + 1
    desk.bench.tidy()

    shelf, other = desk.bench.shelf, Shelf(desk.bench.queue, THERE.id)
    assert KEY not in shelf.streams and shelf.has_stream(KEY)
    assert shelf.archived_since(shelf.position_at(since)) == {KEY: Ranges.span(4, 6)}
    assert served(shelf) == ["0", "1", "late", "ahead"]
    query = Query(b"", GROUP, b"ahead")
    assert shelf.search(query, lambda _: True)[0].bundle.first == 5
    assert not (other.has_stream(KEY) or other.archived_since(0) or served(other))
    assert not (other.search(query, lambda _: True) or shelf.search(query, lambda _: False))


def test_chunks_are_served_only_under_their_own_group_and_network(desk):
    data = content(1, 600_000)
    digest = desk.bench.relay(("large", data)).bundle.columns.digests
    desk.keep()
    desk.turn_the_queue()
    shelf = desk.bench.shelf
    assert served(shelf) == ["large"]
    assert [shelf.chunk(GROUP, digest, number) for number in range(3)] == chunks_of(data)
    assert not shelf.chunk("wx.other", digest, 0)
    assert not Shelf(desk.bench.queue, THERE.id).chunk(GROUP, digest, 0)


def test_bodies_that_came_late_are_joined_to_their_archived_bundle(desk):
    first, second = (desk.bench.entry(("a", b"1"), ("b", b"2"), first=1) for _ in range(2))
    first.bundle, first.lacking = first.bundle.without([1]), [1]
    second.bundle, second.late = second.bundle.without([0]), True
    desk.bench.shelf.commit(first)
    desk.keep()
    desk.turn_the_queue()
    desk.bench.shelf.commit(second)
    copies = desk.bench.shelf.copies(KEY, desk.bench.shelf.locate(KEY, 1, 3, False))
    assert [bytes(copy.bundle.bodies) for copy in copies] == [b"1", b"2"]


def test_relaying_never_asks_the_archive(desk):
    with patch.object(desk.archive, "_rows", lambda *_: pytest.fail("SQLite was asked")):
        for number in range(60):
            bundle, shelf = desk.bench.relay((str(number), content(number))).bundle, desk.bench.shelf
            assert shelf.copies(KEY, shelf.locate(KEY, bundle.start, bundle.end, False))
