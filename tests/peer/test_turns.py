"""Subscriptions and fetches get a share of a site's time, and those who ask take turns."""

from dataclasses import replace

import pytest

from relay import limits
from relay.errors import Reason
from relay.peer.messages import Fetch, NotFound, Subscribe
from relay.queue.entries import Query
from relay.subscriptions.parsing import parse_subscription
from sims.site import describe

COST = 0.1


class Stopwatch:
    """Each job seems to take `COST`, since it is read before and after."""

    readings = 0

    def __call__(self):
        self.readings += 1
        return self.readings * COST

    @property
    def spent(self):
        return self.readings / 2 * COST


@pytest.fixture
def hub(mesh):
    hub = mesh.site("hub")
    hub.node.context.stopwatch = Stopwatch()
    return hub


def say(site, *messages):
    site.tell(lambda node: [link.send(each) for link in node.context.links.values() for each in messages])


def fetches(count):
    return [Fetch(number.to_bytes(16), Query(b"", "wx", b"none"), 0) for number in range(count)]


@pytest.mark.parametrize(
    "flood", [fetches(50), [Subscribe("*", None, 0.0, 0)] * 4], ids=["fetch", "subscribe"]
)
def test_a_flood_takes_only_a_share_of_the_time_and_others_are_served(mesh, hub, flood):
    hub.publish("wx", [("old", b"")])
    flooder = mesh.site("flooder", peers=["hub"], is_reader=True)
    mesh.run(1)
    say(flooder, *flood * 4)
    reader, found = mesh.site("reader", "other", peers=["hub"], is_reader=True), []
    mesh.run(0.5)
    hub.publish("other", [("new", b"")])
    reader.tell(lambda node: node.fetcher.fetch(Query(describe("wx", "old", b"")[0]), found.append))
    mesh.run(0.5)
    assert mesh.names(reader, "other") == ["new"] and found[0].held
    assert hub.node.context.stopwatch.spent <= 2 * limits.SEARCH_SHARE


def test_fetches_past_the_ceiling_are_told_to_try_again(mesh, hub):
    flooder = mesh.site("flooder", peers=["hub"], is_reader=True)
    mesh.run(1)
    say(flooder, *fetches(2 * limits.FETCHES + 10))
    mesh.run(0.1)
    assert 0 < sum(each.busy for each in mesh.sent(NotFound)) == hub.refusals[Reason.FULL] < 10


def test_subscriptions_past_the_ceiling_end_the_link(mesh, hub):
    flooder = mesh.site("flooder", peers=["hub"], is_reader=True)
    mesh.run(1)
    say(flooder, *[Subscribe("*", None, 0.0, 0)] * 32)
    mesh.run(0.1)
    assert "subscriptions waiting" in hub.reports[0][1]


def test_readers_that_wait_their_turn_miss_nothing_and_keep_the_order(mesh, hub):
    now = hub.node.context.clock.wall
    readers = [mesh.site(f"reader{each}", peers=["hub"], is_reader=True, since=now) for each in range(20)]
    names = mesh.stream(hub, "wx", 60, size=1, every=0.1)
    assert all(mesh.names(each) == names and not each.refusals for each in readers)


def test_of_subscriptions_that_wait_together_the_last_holds(mesh, hub):
    reader = mesh.site("reader", "a", peers=["hub"], is_reader=True)
    before = mesh.stream(hub, "wx", 3, every=0.3, prefix="before")
    for text in ("b", "c", "wx", "d", "wx,e"):
        settings = replace(reader.settings, subscription=parse_subscription(text))
        reader.tell(lambda node, settings=settings: node.reconfigure(settings))
    after = mesh.stream(hub, "wx", 20, every=0.1)
    assert mesh.names(reader) == before + after and not reader.refusals


def test_after_a_restart_nothing_is_pushed_ahead_of_a_backlog_that_waits_its_turn(mesh, hub):
    before = mesh.stream(hub, "wx", 3, prefix="before")
    hub.crash()
    hub.start()
    hub.node.context.stopwatch = Stopwatch()
    readers = [mesh.site(f"reader{each}", peers=["hub"], is_reader=True) for each in range(5)]
    mesh.run(0.1)
    after = mesh.stream(hub, "wx", 15, every=0.1)
    assert all(mesh.names(each) == before + after for each in readers)
