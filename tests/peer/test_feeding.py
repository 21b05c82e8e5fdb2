"""What a link is sent, and in what portions."""

import errno

from relay import limits
from relay.peer.messages import Bye, Have, Part, Ping, Push


def test_a_mark_does_not_overtake_a_product_that_it_covers(mesh):
    origin = mesh.site("origin")
    mesh.site("leaf", peers=["origin"])
    mesh.run(1)
    mesh.frames.clear()
    origin.publish("wx", [("warning", b"tornado")])
    origin.tell(lambda node: [feed.send_mark() for feed in node.sender.feeds.values()])
    mesh.run(0.1)
    assert [type(each) for each in mesh.sent(Push | Have, "origin")] == [Push, Have]


def test_parts_grow_on_a_quick_link_that_is_never_busy_for_long(mesh):
    origin = mesh.site("origin", mbits=10_000)
    leaf = mesh.site("leaf", peers=["origin"], mbits=10_000)
    mesh.run(1)
    mesh.stream(origin, "wx", 10, size=200_000, prefix="first")
    mesh.frames.clear()
    names = mesh.stream(origin, "wx", 10, size=200_000)
    assert mesh.names(leaf)[10:] == names
    assert not mesh.sent(Part)


def test_a_reader_is_left_in_peace_by_what_it_does_not_take(mesh):
    origin = mesh.site("origin")
    reader = mesh.site("reader", "wx.text", peers=["origin"], is_reader=True)
    mesh.run(1)
    mesh.frames.clear()
    mesh.stream(origin, "wx.radar", 20, every=limits.HEARTBEAT)
    assert not mesh.sent(Have, "origin") and not mesh.sent(Ping, "reader")
    names = mesh.stream(origin, "wx.text", 1, every=2 * limits.HEARTBEAT)
    assert mesh.names(reader) == names
    assert any(each.mark for each in mesh.sent(Have, "origin"))


def test_a_reader_stays_linked_while_pings_and_marks_wait_behind_its_products(mesh):
    origin = mesh.site("origin")
    reader = mesh.site("reader", peers=["origin"], is_reader=True)
    mesh.run(1)
    mesh.change = lambda sender, _, frame: (
        None if sender == "origin" and isinstance(frame.message, Ping | Have) else frame
    )
    names = mesh.stream(origin, "wx", int(2 * limits.SILENCE), every=1)
    assert not mesh.sent(Bye)
    assert mesh.names(reader) == names


def test_an_idle_reader_finds_out_when_a_relieved_link_has_drained(mesh):
    mesh.site("origin")
    reader = mesh.site("reader", peers=["origin"], is_reader=True, ms=10)
    mesh.run(1)
    (source,) = reader.node.receiver.suppliers
    for _ in range(2):
        reader.tell(lambda _: source.relieve())
        mesh.run(0.001)
    mesh.run(2 * limits.HEARTBEAT)
    assert not source.is_draining


def test_a_backlog_that_cannot_be_read_ends_the_link_with_the_cause_and_comes_later(mesh, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    origin = mesh.site("origin")
    names = mesh.stream(origin, "wx", 3)
    with monkeypatch.context() as patch:
        patch.setattr(origin.node.sender.store, "copies", fail)
        leaf = mesh.site("leaf", peers=["origin"])
        mesh.run(1)
    assert mesh.sent(Bye, "origin")[0] == Bye("disk", "cannot read products: Too many open files")
    mesh.run(60)
    assert mesh.names(leaf) == names
