"""What a link is sent, and in what portions."""

from relay import limits
from relay.peer.messages import Have, Part, Ping, Push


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
