import errno
from dataclasses import replace

from relay import limits
from relay.errors import Reason
from relay.peer.messages import Push, Want


def drop_one_push(mesh, sender):
    dropped = []

    def change(one, _, frame):
        if one == sender and isinstance(frame.message, Push) and not dropped:
            dropped.append(frame)
            return None
        return frame

    mesh.change = change


def test_products_wait_for_an_earlier_one_that_takes_another_route(mesh):
    origin, _, _, leaf = mesh.diamond()
    before = mesh.stream(origin, "wx", 5, prefix="before")
    drop_one_push(mesh, "near")
    after = mesh.stream(origin, "wx", 5, every=0.001, prefix="after")
    mesh.run(1)
    assert mesh.names(leaf) == before + after
    assert not any(each.late for each in mesh.got(leaf)) and not leaf.refusals


def test_small_products_wait_for_a_large_one_of_their_group_only(mesh):
    origin, _, _, leaf = mesh.diamond()
    origin.publish("wx", [("large", bytes(5_000_000))])
    origin.publish("wx", [("small", b"x")])
    origin.publish("other", [("unrelated", b"x")])
    mesh.run(2)
    assert mesh.names(leaf) == ["unrelated", "large", "small"]


def test_the_first_products_of_a_stream_are_in_order_too(mesh):
    origin, near, _, leaf = mesh.diamond()
    mesh.stream(origin, "other", 5)
    mesh.freeze(near)
    names = mesh.stream(origin, "wx", 20)
    mesh.run(1)
    assert mesh.names(leaf, "wx") == names


def test_a_request_that_goes_unanswered_is_repeated(mesh):
    origin = mesh.site("origin")
    names = mesh.stream(origin, "wx", 3)
    mesh.change = lambda _, __, frame: (
        None if isinstance(frame.message, Want) and mesh.timeline.now < 1 else frame
    )
    leaf = mesh.site("leaf", peers=["origin"])
    mesh.run(15)
    assert mesh.names(leaf) == names and not leaf.refusals


def leaf_with_a_gap(mesh):
    origin = mesh.site("origin")
    keeper, leaf = mesh.site("keeper", peers=["origin"]), mesh.site("leaf", peers=["origin"])
    mesh.stream(origin, "wx", 2, every=5, prefix="before")
    leaf.crash()
    mesh.stream(origin, "wx", 7, prefix="lost")
    origin.store.overwrite()
    mesh.stream(origin, "wx", 2, prefix="after")
    leaf.start()
    mesh.run(5)
    return keeper, leaf


def test_what_nobody_holds_is_reported_as_a_gap_with_its_count(mesh):
    _, leaf = leaf_with_a_gap(mesh)
    assert mesh.names(leaf) == ["before0", "before1", "after0", "after1"]
    assert leaf.refusals == {Reason.GAP: 7}
    assert "7 products that origin published to wx between" in leaf.reports[0][1]


def test_a_gap_is_filled_late_from_a_new_peer(mesh):
    _, leaf = leaf_with_a_gap(mesh)
    leaf.tell(lambda node: node.reconfigure(replace(leaf.settings, pinned=("origin:7388", "keeper:7388"))))
    mesh.run(3)
    assert [each.name for each in mesh.got(leaf) if each.late] == [f"lost{n}" for n in range(7)]
    assert not any(stream.missed for stream in leaf.store.streams.values())


def test_a_filtered_peer_that_links_first_causes_no_gap(mesh):
    origin = mesh.site("origin", ms=50)
    mesh.site("filtered", 'wx name="[02468]$"', peers=["origin"])
    names = mesh.stream(origin, "wx", 10, every=0.2)
    leaf = mesh.site("leaf", peers=["filtered", "origin"])
    mesh.run(2)
    assert mesh.names(leaf) == names and not leaf.refusals


def test_an_origin_that_loses_power_starts_a_new_epoch_and_repeats_nothing(mesh):
    origin, leaf = mesh.site("origin"), mesh.site("leaf", peers=["origin"])
    mesh.run(1)
    mesh.stream(origin, "wx", 2, every=0.1)
    origin.publish("wx", [("unsynced", b"x")])
    mesh.run(0.01)
    origin.crash(lost_power=True)
    origin.start()
    origin.publish("wx", [("next", b"x")])
    mesh.run(5)
    assert mesh.names(leaf) == mesh.names(origin) == ["p0", "p1", "unsynced", "next"]
    newcomer = mesh.site("newcomer", "* newest-first", peers=["leaf"])
    mesh.run(5)
    assert mesh.names(newcomer) == ["next", "unsynced", "p1", "p0"] and not newcomer.refusals
    assert Reason.GAP not in leaf.refusals


def test_a_site_that_has_lost_its_peers_does_not_give_up_on_a_hole(mesh):
    origin, leaf = mesh.site("origin"), mesh.site("leaf", peers=["origin"])
    mesh.run(1)
    origin.publish("wx", [("first", b"x")])
    origin.publish("wx", [("large", bytes(20_000_000))])
    origin.publish("wx", [("last", b"x")])
    mesh.run(0.05)
    origin.crash()
    mesh.run(5)
    origin.start()
    mesh.run(5)
    assert mesh.names(leaf) == ["first", "large", "last"] and Reason.GAP not in leaf.refusals


def test_a_full_disk_only_delays_products_that_waited_behind_a_hole(mesh, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    origin = mesh.site("origin")
    leaf = mesh.site("leaf", peers=["origin"])
    names = mesh.stream(origin, "wx", 2, every=1, prefix="before")
    drop_one_push(mesh, "origin")
    with monkeypatch.context() as full:
        full.setattr(leaf.store, "commit", fail)
        names += mesh.stream(origin, "wx", 3, prefix="after")
        mesh.run(5)
    mesh.run(10)
    assert mesh.names(leaf) == names and leaf.refusals[Reason.DISK]


def test_a_narrow_peer_does_not_shorten_what_a_new_source_is_asked_for(mesh, monkeypatch):
    monkeypatch.setattr(limits, "NEWCOMER_BACKLOG", 2)
    origin = mesh.site("origin")
    mesh.site("narrow", "other", peers=["origin"])
    leaf = mesh.site("leaf", peers=["narrow"])
    names = mesh.stream(origin, "wx", 3, every=1)
    mesh.stream(origin, "other", 10, every=1)
    leaf.node.reconfigure(replace(leaf.node.context.settings, pinned=("origin:7388",)))
    mesh.run(3)
    assert mesh.names(leaf, "wx") == names
