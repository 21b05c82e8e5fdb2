"""What gateways ask of a cursor."""

import gc
import os
import select
import time
from contextlib import closing

from relay import Publisher, subscribe
from relay.demo.sandbox import wait_until
from relay.local.cursor import Cursor
from relay.subscriptions.parsing import parse_subscription


def publish(hub, group, names):
    with Publisher(hub.directory) as publisher:
        for name in names:
            publisher.publish(group, name, name.encode())


def next_name(cursor):
    cursor.refill()
    return cursor.unfinished.popleft().name


def test_a_held_place_is_returned_to_and_resumed_from(hub, group):
    publish(hub, group, "abc")
    with closing(Cursor(hub.site, parse_subscription(group), 0, name=group)) as cursor:
        assert next_name(cursor) == "a"
        for _ in range(2):
            cursor.rewind()
            cursor.held_at = cursor.place
            assert [next_name(cursor), next_name(cursor)] == ["b", "c"]
    with closing(Cursor(hub.site, parse_subscription(group), 0, name=group)) as cursor:
        assert next_name(cursor) == "b"


def test_a_follower_is_woken_after_a_lull_and_not_for_each_bundle_of_a_rush(hub, group):
    with closing(Cursor(hub.site, parse_subscription(group), 0, gather=7)) as cursor:
        for name in "ab":
            publish(hub, group, name)
            assert next_name(cursor) == name
            assert cursor.idle() == (None, 7)
        descriptor = wait_until(lambda: cursor.refill() or cursor.idle()[0], "a lull")
        publish(hub, group, "c")
        assert select.select([descriptor], [], [], 20)[0]
        assert next_name(cursor) == "c"


def test_a_closed_cursor_keeps_files_open_only_for_its_products(hub, group):
    publish(hub, group, "a")
    with Publisher(hub.directory) as publisher:
        publisher.publish(group, "large", bytes(1_000_000))
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    with subscribe(group, site=hub.directory, since="all") as products:
        kept = [next(products), next(products)]
    assert [each.data for each in kept] == [b"a", bytes(1_000_000)]
    kept.clear()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_follower_misses_nothing_when_the_clock_is_set_back(hub, group, monkeypatch):
    before_the_step = time.time() + 5 * 3600
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: before_the_step)
        cursor = Cursor(hub.site, parse_subscription(group), before_the_step)
    with closing(cursor):
        publish(hub, group, "a")
        assert next_name(cursor) == "a"
