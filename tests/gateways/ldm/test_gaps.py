"""When a feed that does not resume with its last product is taken to have lost some."""

import time
from unittest.mock import Mock

import pytest

from relay.errors import Reason
from relay.gateways.ldm.marks import Mark
from relay.gateways.ldm.protocol.messages import Info, Spec
from relay.gateways.ldm.upstream import Family, Feed, Source, Upstream
from relay.subscriptions.feedtypes import ANY, EXP


def product(number):
    return Info(time.time(), bytes([number]) * 16, b"origin", EXP, number, b"name", 0)


def is_refused(feed):
    pass


def is_behind(feed):
    feed.pause()
    assert not feed.wants(product(1)) and feed.wants(product(2))
    feed.take(product(2), b"")


def is_idle(feed):
    feed.pause()


@pytest.mark.parametrize(("meanwhile", "is_gap"), [(is_refused, True), (is_behind, True), (is_idle, False)])
def test_only_the_upstreams_word_shows_that_a_feed_is_idle(monkeypatch, meanwhile, is_gap):
    now, report = 1_800_000_000.0, Mock()
    monkeypatch.setattr(time, "time", lambda: now)
    mark = Mark(0.0, product(1).signature, idle_at=now)
    upstream = Upstream(Source("host", 388, (Spec(ANY),)), Family(Mock), mark, 3600.0, report)
    now += 200
    meanwhile(feed := Feed(upstream))
    feed.finish()
    now += 200
    assert Feed(upstream).wants(product(9))
    assert [call.args[0] for call in report.call_args_list] == [Reason.GAP] * is_gap
