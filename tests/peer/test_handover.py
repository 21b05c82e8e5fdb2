"""Bundles that a gateway hands in, beside those that links bring."""

from relay.errors import Reason
from relay.local import control
from relay.peer.messages import Push
from relay.site.handover import Handover, chain_of
from relay.trust.passes import read_pass


def sealed_at(mesh, origin, names):
    """Requests for what an origin publishes, as its link to a witness shows them."""
    pushes = []

    def record(sender, receiver, frame):
        if isinstance(frame.message, Push) and (sender, receiver) == (origin.name, "witness"):
            pushes.append(frame)
        return frame

    mesh.change = record
    for name in names:
        origin.publish("wx.a", [(name, b"data")])
        mesh.run(0.1)
    chain = list(origin.node.context.network.own.chain)
    return [(control.Sealed(chain, each.message.seal, [], b"", 5.0), each.body) for each in pushes]


def hand(site, handover, request):
    replies = []
    site.tell(lambda _: replies.append(handover.take(*request)))
    return replies[0]


def handover_at(site):
    return Handover({site.node.context.network.id: site.node})


def test_a_link_fills_the_hole_that_a_gateway_leaves(mesh):
    origin, _ = mesh.site("origin"), mesh.site("witness", peers=["origin"])
    far = mesh.site("far", peers=["witness"])
    mesh.run(1)
    mesh.freeze(far)
    first, _, third = sealed_at(mesh, origin, "abc")
    handover = handover_at(far)
    assert handover.take(*first).complete
    assert handover.take(*third).waiting
    mesh.thaw(far)
    mesh.run(4)
    assert hand(far, handover, third).complete
    assert [(each.name, each.late) for each in mesh.got(far)] == [("a", False), ("b", False), ("c", False)]


def test_a_seal_that_was_good_is_still_checked_for_content_and_expiry(mesh):
    witness = mesh.site("witness")
    origin = mesh.site("origin", peers=["witness"], rights={"expires": witness.node.context.clock.wall + 20})
    far = mesh.site("far")
    mesh.run(1)
    [(request, body)] = sealed_at(mesh, origin, "a")
    handover = handover_at(far)
    asking = control.Sealed(request.chain, request.seal, [], b"", None)
    assert not hand(far, handover, (asking, b"")).stored
    assert hand(far, handover, (request, b"fake")).reason is Reason.TAMPERED
    mesh.run(30)
    for each in (handover, handover_at(far)):
        assert hand(far, each, (request, body)).reason is Reason.EXPIRED
    assert mesh.names(far) == []


def test_a_renewal_crosses_a_gateway_though_the_origin_is_away(mesh):
    witness = mesh.site("witness")
    origin = mesh.site("origin", peers=["witness"], rights={"expires": witness.node.context.clock.wall + 20})
    far = mesh.site("far")
    mesh.run(1)
    [(request, body)] = sealed_at(mesh, origin, "a")
    origin.crash()
    ticket = read_pass(origin.own.chain[:-1]).renewed(witness.key, origin.own.expires + 1000)
    witness.tell(lambda node: node.standing.renew([ticket.chain]))
    mesh.run(30)
    network = origin.own.network
    request.chain = list(chain_of({network: witness.node}, control.PassOf(network, origin.own.id)))
    assert hand(far, handover_at(far), (request, body)).stored
