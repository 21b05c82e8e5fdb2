from dataclasses import replace

import pytest
from msgspec.structs import replace as altered

from relay.errors import Reason
from relay.peer.messages import Chunk, Frame, Have, Hello, Push, Subscribe, Want
from relay.trust.keys import Key
from relay.trust.network import revoke
from relay.trust.passes import found_network, read_pass
from sims.site import FIRST_MOMENT


def assert_refused(mesh, listener, dialler, reason):
    mesh.run(1)
    assert mesh.peers_of(listener) == mesh.peers_of(dialler) == []
    assert listener.refusals[reason] and dialler.refusals[reason]


def revoke_at(issuer, target):
    issuer.tell(lambda node: node.standing.revoke([revoke(issuer.key, target.own)]))


def test_members_link(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"])
    mesh.run(1)
    assert (mesh.peers_of(hub), mesh.peers_of(guest)) == (["guest"], ["hub"])
    assert not hub.refusals and not guest.refusals


def test_a_stranger_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.add("guest", peers=["hub"])
    guest.own = found_network(guest.key, "guest", FIRST_MOMENT)
    guest.start()
    assert_refused(mesh, hub, guest, Reason.STRANGER)


def test_a_revoked_member_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"])
    revoke_at(hub, guest)
    assert_refused(mesh, hub, guest, Reason.REVOKED)


def test_a_revocation_floods_and_ends_links(mesh):
    hub, _ = mesh.site("hub"), mesh.site("middle", peers=["hub"])
    guest = mesh.site("guest", peers=["middle"])
    mesh.run(1)
    revoke_at(hub, guest)
    mesh.run(1)
    assert mesh.peers_of(guest) == [] and guest.refusals[Reason.REVOKED]


def test_an_expired_member_is_refused(mesh):
    hub = mesh.site("hub")
    mesh.run(10)
    guest = mesh.site("guest", peers=["hub"], rights={"expires": FIRST_MOMENT + 5})
    assert_refused(mesh, hub, guest, Reason.EXPIRED)


def test_a_dialler_without_the_key_of_its_pass_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.add("guest", peers=["hub"], is_reader=True)
    guest.key = Key(b"x" * 32)
    guest.start()
    assert_refused(mesh, hub, guest, Reason.IMPOSTOR)


def test_a_listener_whose_certificate_is_not_its_own_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"])
    hub.key = Key(b"x" * 32)
    assert_refused(mesh, hub, guest, Reason.IMPOSTOR)


def test_another_version_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"])
    mesh.change = lambda _, __, frame: (
        Frame(altered(frame.message, version=99)) if isinstance(frame.message, Hello) else frame
    )
    assert_refused(mesh, hub, guest, Reason.VERSION)


def test_a_message_before_the_handshake_is_refused(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"])
    mesh.change = lambda _, __, frame: (
        Frame(Subscribe("*", None, 0, 0)) if isinstance(frame.message, Hello) else frame
    )
    assert_refused(mesh, hub, guest, Reason.MALFORMED)


def damage_body(frame):
    return frame._replace(body=b"!" + bytes(frame.body[1:])) if frame.body else frame


def damage_seal(frame):
    return frame._replace(message=altered(frame.message, seal=bytes(64) + frame.message.seal[64:]))


@pytest.mark.parametrize(
    ("kind", "damage", "size"),
    [(Push, damage_body, 100), (Push, damage_seal, 100), (Chunk, damage_body, 10**6)],
)
def test_a_tampered_copy_is_refused_and_does_not_shadow_the_good_one(mesh, kind, damage, size):
    origin, _, _, leaf = mesh.diamond()
    mesh.change = lambda sender, _, frame: (
        damage(frame) if sender == "near" and isinstance(frame.message, kind) else frame
    )
    origin.publish("wx", [("a", bytes(size))])
    mesh.run(2)
    assert leaf.refusals[Reason.TAMPERED]
    assert mesh.names(leaf) == ["a"]
    assert b"!" not in bytes(leaf.store.log[0].entry.bundle.bodies)


def test_a_product_outside_its_origins_rights_goes_nowhere(mesh):
    hub = mesh.site("hub")
    guest = mesh.site("guest", peers=["hub"], rights={"publish": "local.*"})
    mesh.run(1)
    guest.publish("wx.warnings", [("forged", b"x")])
    guest.publish("local.obs", [("honest", b"x")])
    mesh.run(5)
    assert mesh.names(hub) == ["honest"]
    assert hub.refusals == {Reason.NO_RIGHT: 1}


def test_nothing_is_told_of_a_group_that_a_peer_may_not_read(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", peers=["hub"], rights={"read": "open.*"})
    hub.publish("secret.a", [("before", b"x")])
    mesh.run(1)
    hub.publish("secret.a", [("after", b"x")])
    guest.tell(lambda node: node.context.links[hub.own.site].send(Want(hub.own.site, "secret.a", [0, 2**40])))
    mesh.run(3)
    assert not mesh.sent(Push) and not any(have.offers for have in mesh.sent(Have))


def test_a_forged_stamp_cannot_cut_a_site_off(mesh):
    origin, _ = mesh.site("origin"), mesh.site("middle", peers=["origin"])
    leaf = mesh.site("leaf", peers=["middle"])
    mesh.run(1)

    def forge(sender, _, frame):
        if sender == "origin" and isinstance(frame.message, Push):
            return frame._replace(message=altered(frame.message, path=frame.message.path + leaf.own.stamp))
        return frame

    mesh.change = forge
    names = mesh.stream(origin, "wx", 3)
    mesh.run(1)
    assert mesh.names(leaf) == names


def test_a_wider_subscription_takes_effect_on_open_links(mesh):
    hub, guest = mesh.site("hub"), mesh.site("guest", "a", peers=["hub"])
    mesh.run(1)
    hub.publish("b", [("old", b"x")])
    guest.tell(lambda node: node.reconfigure(replace(guest.settings, subscription=hub.settings.subscription)))
    mesh.run(1)
    hub.publish("b", [("new", b"x")])
    mesh.run(1)
    assert mesh.names(guest) == ["old", "new"]


def test_a_renewal_floods_and_waits_for_a_holder_that_is_away(mesh):
    root = mesh.site("root")
    middle = mesh.site("middle", peers=["root"])
    far = mesh.site("far", peers=["middle"], rights={"expires": FIRST_MOMENT + 20})
    mesh.run(1)
    far.crash()
    ticket = read_pass(far.own.chain[:-1]).renewed(root.key, far.own.expires + 1000)
    root.tell(lambda node: node.standing.renew([ticket.chain]))
    mesh.run(30)
    middle.crash()
    middle.start()
    far.start()
    mesh.run(5)
    assert mesh.stream(far, "wx", 3) == mesh.names(root)
    assert far.node.context.network.own.expires == ticket.expires
