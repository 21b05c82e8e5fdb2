"""What gateways ask of a cursor."""

import gc
import os
import time
from contextlib import closing

from relay import Publisher, subscribe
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
