from contextlib import closing

import pytest

from relay.consumer import Products
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.subscriptions.parsing import parse_subscription


def subscribe(desk, patterns="wx.*", name=None):
    cursor = Cursor(Site(desk.bench.directory), parse_subscription(patterns), 0, name=name, follow=False)
    return Products(cursor, follow=False)


def test_the_queue_may_turn_under_a_reader(desk):
    names = desk.bench.fill(5)
    desk.keep()
    desk.turn_the_queue()
    desk.keep()
    names += desk.bench.fill(5, start=5)
    seen = []
    for product in subscribe(desk):
        seen.append((product.name, product.data[:9].strip().decode()))
        desk.keep()
        desk.bench.fill(15, start=desk.bench.ring.ordinal, group="passing")
    assert seen == [(name, name) for name in names]


def test_a_place_within_an_archived_bundle_is_resumed(desk):
    desk.bench.publish(("a", b"1"), ("b", b"2"), ("c", b"3"))
    desk.keep()
    desk.turn_the_queue()
    with closing(subscribe(desk, name="mine")) as products:
        assert next(products).name == "a"
    assert [product.name for product in subscribe(desk, name="mine")] == ["b", "c"]


@pytest.mark.parametrize(("patterns", "gaps"), [("wx.text", 0), ("wx.*,other", 1)])
def test_falling_behind_is_a_gap_only_for_groups_that_are_not_archived(desk, caplog, patterns, gaps):
    desk.bench.fill(1)
    assert len(list(subscribe(desk, patterns, "mine"))) == 1
    names = []
    for number in range(1, 61, 20):
        names += desk.bench.fill(10, start=number)
        desk.bench.fill(10, start=number, group="passing")
        desk.keep()
    assert [product.name for product in subscribe(desk, patterns, "mine")] == names
    assert caplog.text.count("only those that were archived") == len(caplog.records) == gaps
