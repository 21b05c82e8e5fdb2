import pytest

from relay.errors import Reason
from relay.peer.messages import Push, Route, Want


def last_path(site):
    return site.store.log[-1].entry.via


def test_each_relay_stamps_the_path_and_nothing_is_pushed_back_along_it(mesh):
    origin, _ = mesh.site("origin"), mesh.site("middle", peers=["origin"])
    leaf = mesh.site("leaf", peers=["middle"])
    mesh.run(1)
    mesh.stream(origin, "wx", 1, every=1)
    assert last_path(leaf) == ["origin", "middle", "leaf"]
    assert len(mesh.sent(Push)) == 2


def test_a_duplicate_demotes_the_slower_link_for_the_whole_origin(mesh):
    origin, _, _, leaf = mesh.diamond()
    mesh.stream(origin, "wx.a", 10)
    mesh.frames.clear()
    names = mesh.stream(origin, "wx.b", 20)
    assert mesh.names(leaf, "wx.b") == names
    assert len(mesh.sent(Push, "near", "leaf")) == 20
    assert not mesh.sent(Push, "far", "leaf") and not mesh.sent(Want)


@pytest.mark.parametrize("size", [1000, 600_000])
@pytest.mark.parametrize("failure", ["killed", "frozen"])
def test_the_next_link_takes_over_within_a_second(mesh, failure, size):
    origin, near, _, leaf = mesh.diamond()
    before = mesh.stream(origin, "wx", 10, size=size, prefix="before")
    near.crash() if failure == "killed" else mesh.freeze(near)
    during = mesh.stream(origin, "wx", 45, size=size, prefix="during")
    mesh.run(0.1)
    assert mesh.names(leaf) == before + during
    assert not any(each.late for each in mesh.got(leaf))
    assert last_path(leaf) == ["origin", "far", "leaf"]


def test_a_frozen_peer_is_dropped_and_catches_up_when_it_thaws(mesh):
    origin, near, _, leaf = mesh.diamond()
    mesh.freeze(near)
    names = mesh.stream(origin, "wx", 15, every=1)
    assert mesh.peers_of(leaf) == ["far"] and leaf.refusals[Reason.SILENT]
    mesh.thaw(near)
    mesh.run(15)
    assert mesh.names(near) == names and mesh.peers_of(leaf) == ["far", "near"]


def test_a_detour_ends_when_the_better_link_recovers(mesh):
    origin, near, _, leaf = mesh.diamond()
    mesh.stream(origin, "wx", 10, prefix="before")
    mesh.freeze(near)
    mesh.stream(origin, "wx", 50, prefix="during")
    mesh.thaw(near)
    mesh.stream(origin, "wx", 100, prefix="after")
    assert last_path(leaf) == ["origin", "near", "leaf"]


def test_small_subscribers_do_not_make_routes_flap(mesh):
    origin = mesh.site("origin")
    mesh.site("trunk", peers=["origin"], ms=10)
    small = [f"small-{n}" for n in range(4)]
    for number, name in enumerate(small):
        mesh.site(name, f"wx.{number % 2}", peers=["origin"], ms=1 + number)
    leaf = mesh.site("leaf", peers=["trunk", *small])
    mesh.run(1)
    for turn in range(80):
        if turn == 20:
            mesh.frames.clear()
        for group in range(4):
            origin.publish(f"wx.{group}", [(f"{turn}.{group}", bytes(1000))])
        mesh.run(0.05)
    mesh.run(1)
    assert len(mesh.names(leaf)) == 320
    assert not mesh.sent(Route) and not mesh.sent(Want)
    assert len(mesh.sent(Push, receiver="leaf")) == 240


def test_two_origins_of_one_product_deliver_it_once(mesh):
    first, second = mesh.site("first"), mesh.site("second")
    mesh.site("middle", peers=["first", "second"])
    leaf = mesh.site("leaf", peers=["middle"])
    mesh.run(1)
    first.publish("wx", [("a", bytes(1000)), ("b", bytes(1000))])
    second.publish("wx", [("b", bytes(1000)), ("c", bytes(1000))])
    mesh.run(3)
    assert sorted(mesh.names(leaf)) == sorted(mesh.names(first)) == ["a", "b", "c"]
    assert mesh.body_bytes("middle", "leaf") == 3000 and not leaf.refusals


def test_one_subscription_fills_a_100_ms_path(mesh):
    origin = mesh.site("origin", ms=25, mbits=400)
    for size, count in ((100_000, 600), (20_000_000, 3)):
        group = f"size{size}"
        mesh.stream(origin, group, count, size=size, every=0)
        leaf = mesh.site(f"leaf{size}", group, peers=["origin"], ms=25, mbits=400)
        mesh.run_until(lambda: mesh.body_bytes(), 2)
        took = mesh.run_until(lambda leaf=leaf, count=count: len(leaf.store.log) == count, 10, step=0.01)
        assert size * count / took > 0.8 * 50e6
        mesh.frames.clear()
