import pytest

from relay import limits
from relay.errors import Reason
from relay.peer.messages import Fetch
from relay.queue.entries import Query

MB = 1_000_000


def chain(mesh, hops, want="*", **details):
    sites = [mesh.site("origin", **details)]
    for hop in range(hops):
        sites.append(mesh.site(f"hop-{hop}", want, peers=[sites[-1].name], **details))
    mesh.run(1)
    return sites


def fetch(mesh, site, query):
    answers = []
    site.tell(lambda node: node.fetcher.fetch(query, answers.append))
    mesh.run_until(lambda: answers, 2 * limits.FETCH_WAIT, step=0.01)
    return answers[0]


def test_chunks_come_from_several_holders_at_once(mesh):
    origin = mesh.site("origin")
    for name in ("one", "two"):
        mesh.site(name, peers=["origin"], mbits=100)
    origin.publish("wx", [("big", bytes(20 * MB))])
    mesh.run(3)
    mesh.frames.clear()
    leaf = mesh.site("leaf", peers=["one", "two"])
    assert mesh.run_until(lambda: mesh.names(leaf), 1.1)
    assert mesh.body_bytes(receiver="leaf") == 20 * MB


def test_a_product_is_forwarded_before_it_is_whole(mesh):
    sites = chain(mesh, 4, mbits=100)
    sites[0].publish("wx", [("big", bytes(20 * MB))])
    assert mesh.run_until(lambda: mesh.names(sites[-1]), 6.4 / 3)


@pytest.mark.parametrize("who", [0, 1])
def test_a_broken_transfer_resumes(mesh, who):
    sites = chain(mesh, 1, mbits=100)
    sites[0].publish("wx", [("big", bytes(10 * MB))])
    mesh.run(0.5)
    sites[who].crash()
    mesh.run(1)
    sites[who].start()
    mesh.run(4)
    assert mesh.names(sites[1]) == ["big"]
    assert mesh.body_bytes() < 10 * MB + 2 * limits.CHUNK_BYTES


def test_a_holder_that_freezes_halfway_is_replaced(mesh):
    origin, near, _, leaf = mesh.diamond(mbits=100)
    origin.publish("wx", [("big", bytes(10 * MB))])
    mesh.run(0.3)
    mesh.freeze(near)
    assert mesh.run_until(lambda: mesh.names(leaf), 2)


def test_a_second_origins_copy_of_a_product_in_transit_is_no_gap(mesh):
    first, second = mesh.site("first"), mesh.site("second")
    mesh.site("middle", peers=["first", "second"])
    leaf = mesh.site("leaf", peers=["middle"], mbits=10)
    mesh.run(5)
    for origin in (first, second):
        origin.publish("wx", [("big", bytes(5 * MB))])
        mesh.run(0.02)
    mesh.run(6)
    assert mesh.names(leaf) == ["big"] and not leaf.refusals


def test_a_product_too_big_for_a_queue_is_reported_and_holds_up_nothing(mesh):
    origin, small, beyond = chain(mesh, 2)
    small.store.largest = MB
    origin.publish("wx", [("big", bytes(2 * MB))])
    origin.publish("wx", [("next", b"x")])
    mesh.run(5)
    assert mesh.names(small) == mesh.names(beyond) == ["next"]
    assert small.refusals == {Reason.TOO_BIG: 1} and beyond.refusals == {Reason.GAP: 1}
    assert mesh.body_bytes() == 2


def test_a_small_queue_on_the_best_route_does_not_starve_the_sites_behind_it(mesh):
    origin, near, _, leaf = mesh.diamond()
    near.store.largest = MB
    mesh.stream(origin, "wx", 5)
    origin.publish("wx", [("big", bytes(2 * MB))])
    mesh.run(2)
    assert mesh.names(leaf)[-1] == "big" and not leaf.refusals


@pytest.mark.parametrize("size", [5000, 2 * MB])
def test_on_demand_lists_a_product_and_fetches_it_over_many_hops(mesh, size):
    origin, *relays, leaf = chain(mesh, limits.BLIND_FETCH_HOPS + 2, "* on-demand>1KB")
    origin.publish("wx", [("tiny", b"x")])
    origin.publish("wx", [("wanted", bytes(size))])
    mesh.run(2)
    assert [(each.name, each.held) for each in mesh.got(leaf)] == [("tiny", True), ("wanted", False)]
    query = Query(origin.store.log[-1].entry.bundle.id(0))
    assert fetch(mesh, leaf, query).held
    mesh.frames.clear()
    assert fetch(mesh, relays[1], query).held and not mesh.body_bytes()
    assert mesh.names(relays[1]) == ["tiny", "wanted"]


def test_a_fetch_by_name_and_time_recovers_a_missed_product(mesh):
    origin, _, leaf = chain(mesh, 2, "other")
    origin.publish("wx", [("latest.png", b"old")], 1000.0)
    origin.publish("wx", [("latest.png", b"new")], 2000.0)
    match = fetch(mesh, leaf, Query(group="wx", name=b"latest.png", time=1500.0))
    assert bytes(match.entry.bundle.bodies) == b"old"


def test_a_fetch_for_what_nobody_has_fails_promptly(mesh):
    *_, leaf = mesh.diamond()
    assert fetch(mesh, leaf, Query(b"x" * 16)) is None
    assert mesh.timeline.now < 2


def test_a_fetch_goes_around_a_frozen_peer(mesh):
    origin, near, _, leaf = mesh.diamond("* on-demand")
    origin.publish("wx", [("wanted", bytes(MB))])
    mesh.run(1)
    mesh.freeze(near)
    assert fetch(mesh, leaf, Query(origin.store.log[-1].entry.bundle.id(0))).held
    assert mesh.timeline.now < 3


def test_a_fetch_does_not_tell_a_name_to_a_peer_that_may_only_publish(mesh):
    hub = mesh.site("hub")
    mesh.site("sensor", peers=["hub"], rights={"read": "other", "publish": "secret"})
    mesh.run(1)
    assert mesh.peers_of(hub) and fetch(mesh, hub, Query(group="secret", name=b"plan")) is None
    assert not mesh.sent(Fetch)
