"""The guards against liars do not mistake honest members for them."""

import pytest

from relay import limits
from relay.errors import Reason


def test_a_group_that_waits_long_for_its_turn_on_a_thin_link_is_not_given_up(mesh):
    origin = mesh.site("origin")
    for number in range(100):
        origin.publish(f"wx.{number}", [("a", bytes(30_000))])
    leaf = mesh.site("leaf", peers=["origin"], mbits=0.064)
    assert mesh.run_until(lambda: len(mesh.names(leaf)) == 100, 1000, 10) > 10 * limits.PROMISE_WAIT
    assert not leaf.refusals


def test_two_sources_that_share_a_thin_link_do_not_send_everything_many_times(mesh):
    origin = mesh.site("origin")
    mesh.site("other", peers=["origin"], ms=20)
    for number in range(10):
        origin.publish(f"wx.{number}", [("a", bytes(600_000))])
    mesh.run(3)
    leaf = mesh.site("leaf", peers=["origin", "other"], mbits=1)
    assert mesh.run_until(lambda: len(mesh.names(leaf)) == 10, 300, 5)
    assert mesh.body_bytes(receiver="leaf") < 2 * 10 * 600_000


def miss_three(mesh, leaf, origin, *holders):
    mesh.stream(origin, "other", 1, every=5)
    leaf.crash()
    mesh.stream(origin, "wx", 3)
    for each in (origin, *holders):
        each.store.overwrite()


@pytest.mark.parametrize("is_reader", [False, True], ids=["site", "reader"])
def test_a_loss_is_a_gap_when_one_source_missed_it_too(mesh, is_reader):
    origin = mesh.site("origin")
    steady, absent = (mesh.site(name, peers=["origin"]) for name in ("steady", "absent"))
    leaf = mesh.site("leaf", peers=["steady", "absent"], is_reader=is_reader)
    mesh.run(5)
    absent.crash()
    miss_three(mesh, leaf, origin, steady)
    for each in (absent, leaf, leaf):
        each.crash()
        each.start()
        mesh.run(10)
    assert leaf.refusals == {Reason.GAP: 3}


def test_an_origins_own_word_for_a_loss_needs_no_witness(mesh):
    origin = mesh.site("origin")
    leaf = mesh.site("leaf", peers=["origin", "newcomer"])
    miss_three(mesh, leaf, origin)
    mesh.site("newcomer", peers=["origin"])
    leaf.start()
    mesh.run(10)
    assert leaf.refusals == {Reason.GAP: 3}


def test_groups_that_are_forgotten_make_room_for_new_ones(mesh, monkeypatch):
    monkeypatch.setattr(limits, "STREAMS", 40)
    leaf, origin = mesh.site("leaf"), mesh.site("origin", peers=["leaf"])
    mesh.run(1)
    for number in range(80):
        mesh.stream(origin, f"storm.{number}", 1, size=1)
        for each in (origin, leaf):
            each.store.streams.pop((origin.own.site, f"storm.{number - 15}"), None)
    assert not leaf.refusals and len(leaf.store.log) == 80
