from relay import limits
from relay.errors import Reason
from relay.peer.messages import Push
from sims.site import FIRST_MOMENT


def pair(mesh, want="*", *, start=True, mbits=100, **details):
    origin = mesh.site("origin", mbits=mbits)
    if not start:
        return origin, lambda: mesh.site("leaf", want, peers=["origin"], **details)
    leaf = mesh.site("leaf", want, peers=["origin"], **details)
    mesh.run(1)
    return origin, leaf


def test_the_sender_filters_by_group_and_name(mesh):
    origin, leaf = pair(mesh, 'wx.* name="^keep"')
    origin.publish("wx.a", [("keep-1", bytes(100)), ("drop", bytes(5000)), ("keep-2", bytes(100))])
    origin.publish("wx.a", [("drop-large", bytes(10**6))])
    origin.publish("other", [("keep-3", bytes(5000))])
    mesh.run(3)
    assert mesh.names(leaf) == ["keep-1", "keep-2"]
    assert mesh.body_bytes() == 200 and not leaf.refusals


def test_a_congested_receiver_stops_the_sender_and_loses_nothing(mesh):
    origin, leaf = pair(mesh, mbits=1000, is_reader=True)
    leaf.store.is_congested = True
    names = mesh.stream(origin, "wx", 200, size=250_000, every=0)
    mesh.run(2 * limits.PROMISE_WAIT)
    assert mesh.body_bytes() <= limits.CREDIT_BYTES + limits.MIB
    leaf.store.is_congested = False
    mesh.run(4)
    assert mesh.names(leaf) == names and not leaf.refusals


def test_a_sender_that_ignores_credit_is_refused(mesh):
    origin, leaf = pair(mesh, mbits=1000)
    leaf.store.is_congested = True
    origin.node.context.links[leaf.own.site].credit = 10**12
    mesh.stream(origin, "wx", 200, size=250_000, every=0)
    mesh.run(1)
    assert leaf.refusals[Reason.OVER_LIMIT]


def test_max_age_leaves_old_products_at_the_sender(mesh):
    origin, leaf = pair(mesh, "* max-age=1m")
    origin.publish("wx", [("old", bytes(5000))], FIRST_MOMENT - 100)
    origin.publish("wx", [("new", bytes(100))])
    mesh.run(2)
    assert mesh.names(leaf) == ["new"] and mesh.body_bytes() == 100
    assert leaf.refusals == {Reason.TOO_OLD: 1}


def test_a_rate_cap_holds(mesh):
    origin, leaf = pair(mesh, rate_caps={"origin": 100_000})
    names = mesh.stream(origin, "wx", 50, size=20_000, every=0)
    mesh.run(5)
    assert 450_000 < mesh.body_bytes() < 550_000
    mesh.run(6)
    assert mesh.names(leaf) == names and not leaf.refusals


def test_newest_first_sends_the_latest_at_once_and_fills_in_behind(mesh):
    origin, join = pair(mesh, "* newest-first", start=False)
    backlog = mesh.stream(origin, "wx", 100, size=100_000, every=0)
    leaf = join()
    mesh.run(0.2)
    origin.publish("wx", [("live", b"x")])
    assert mesh.run_until(lambda: "live" in mesh.names(leaf), 0.05)
    mesh.run(2)
    assert [name for name in mesh.names(leaf) if name != "live"] == backlog[::-1]
    assert [each.name for each in mesh.got(leaf) if not each.late] == [backlog[-1], "live"]


def test_an_urgent_product_overtakes_a_backlog(mesh):
    origin, join = pair(mesh, "*\nwarnings urgent", start=False)
    for group in range(20):
        mesh.stream(origin, f"bulk.{group}", 2, size=200_000 * (1 + group % 2 * 9), every=0)
    leaf = join()
    mesh.run(0.5)
    origin.publish("warnings", [("tornado", bytes(2000))])
    assert mesh.run_until(lambda: mesh.names(leaf, "warnings"), 0.02)
    assert len(mesh.names(leaf)) < 30


def test_groups_share_a_link_while_catching_up(mesh):
    origin, join = pair(mesh, start=False)
    mesh.stream(origin, "long", 300, size=100_000, every=0)
    short = mesh.stream(origin, "short", 20, size=100_000, every=0)
    leaf = join()
    mesh.run(0.5)
    assert mesh.names(leaf, "short") == short and len(mesh.names(leaf, "long")) < 50
    origin.publish("live", [("now", bytes(2000))])
    assert mesh.run_until(lambda: mesh.names(leaf, "live"), 0.02)


def test_a_restart_resumes_where_it_stopped(mesh):
    origin, leaf = pair(mesh)
    before = mesh.stream(origin, "wx", 5, every=2, prefix="before")
    leaf.crash()
    mesh.run(0.1)
    mesh.frames.clear()
    during = mesh.stream(origin, "wx", 5, prefix="during")
    leaf.start()
    mesh.run(1)
    assert mesh.names(leaf) == before + during and len(mesh.sent(Push)) == 5
