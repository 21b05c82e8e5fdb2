from itertools import permutations, product

import pytest

from relay import limits
from relay.codec.records import pack
from relay.errors import Reason, Refusal, RelayError
from relay.trust.keys import Key, Purpose, is_signed
from relay.trust.network import Network, Revocation, revoke
from relay.trust.passes import Grant, Pass, Role
from tests.queue.harness import describe
from tests.trust.members import LATER, NOW, founded, invite, joined


def reason(action, *arguments):
    try:
        action(*arguments)
    except Refusal as refusal:
        return refusal.reason
    return None


def sealed(origin, group="wx.text", now=NOW):
    return origin.seal(describe([("name", b"body")], group), b"body", 1, 0, now)


@pytest.fixture
def root():
    return founded()


def test_any_member_accepts_any_other(root):
    a, b = joined(root, "a"), joined(joined(root, "hub"), "b", read="wx.*,!wx.radar.*", publish="")
    member = a.read(b.own.chain)
    assert (member.name, member.key, member.network_name) == ("b", b.key.public, "root")
    assert member.may_read("wx.text") and not member.may_read("wx.radar.ktlx")
    assert not member.may_publish("wx.text")


def test_strangers_and_bare_invitations_are_not_members(root):
    assert reason(root.read, joined(founded()).own.chain) == Reason.STRANGER
    assert reason(root.read, invite(root).ticket.chain) == Reason.STRANGER


def test_a_change_to_any_byte_of_a_chain_is_refused(root):
    chain = joined(root).own.chain
    for place, signed in enumerate(chain):
        for index in range(len(signed)):
            changed = signed[:index] + bytes([signed[index] ^ 1]) + signed[index + 1 :]
            assert reason(root.read, (*chain[:place], changed, *chain[place + 1 :]))


def test_grants_cannot_be_rearranged_or_borrowed(root):
    a, b = joined(root).own.chain, joined(root).own.chain
    for chain in [*list(permutations(a))[1:], a[1:], a[::2], (*a[:2], b[2]), (*a, a[2])]:
        assert reason(Pass, chain) == Reason.STRANGER


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"read": "wx.*,sat.*"}, "may not read sat"),
        ({"publish": "wx.*"}, "may not publish wx"),
        ({"may_export": True}, "may not export"),
        ({"now": LATER + 1}, "pass expired"),
        ({"name": "a\nb"}, "cannot name a site"),
        ({"read": "wx.a," * 1000}, "Use wildcards"),
    ],
)
def test_inviting_beyond_ones_rights_is_explained(root, terms, said):
    with pytest.raises(RelayError, match=said):
        invite(joined(root, read="wx.*", publish="wx.local.*"), **terms)


def test_a_grant_that_claims_more_gets_no_more(root):
    hub, secret = joined(root, read="wx.*", publish="wx.local.*"), Key()
    ticket = hub.own.extended(hub.key, Grant(Role.INVITATION, b"", secret.public, "greedy", NOW, read="*,x"))
    member = root.read(ticket.extended(secret, Grant(Role.MEMBER, b"", Key().public, "greedy", NOW)).chain)
    assert member.may_read("wx.a") and not member.may_read("x")
    assert member.may_publish("wx.local.a") and not member.may_publish("wx.a")
    assert (member.expires, member.may_export) == (LATER, False)


def test_only_those_who_may_invite_do(root):
    leaf = joined(root, may_invite=False)
    with pytest.raises(RelayError, match="may not invite"):
        invite(leaf)
    for role in Role:
        assert reason(leaf.own.extended, leaf.key, Grant(role, b"", Key().public, "guest", NOW))


def test_a_guest_cannot_choose_its_name(root):
    invitation = invite(root)
    assert reason(
        invitation.ticket.extended, invitation.key, Grant(Role.MEMBER, b"", Key().public, "root", NOW)
    )


def test_no_invitation_is_given_that_is_too_deep_to_accept(root):
    for _ in range((limits.CHAIN_PASSES - 1) // 2):
        root = joined(root)
    with pytest.raises(RelayError, match="too many invitations"):
        invite(root)


def test_signatures_hold_for_one_purpose_and_one_network():
    key, uses = Key(), list(product(Purpose, [b"1" * 12, b"2" * 12]))
    for made, checked in product(uses, repeat=2):
        assert is_signed(key.sign(*made, b"message"), key.public, *checked) == (made == checked)
    assert not is_signed(b"", key.public, *uses[0])


def test_a_seal_needs_a_known_pass_the_right_and_standing(root):
    origin = joined(root, publish="wx.*")
    assert reason(root.verify, sealed(origin), NOW) == Reason.STRANGER
    assert root.learn(origin.own) and not root.learn(origin.own)
    assert reason(root.verify, sealed(origin), NOW) is None
    assert reason(root.verify, sealed(origin, "sat.g19"), NOW) == Reason.NO_RIGHT
    assert reason(root.verify, sealed(Network(Key(), origin.own)), NOW) == Reason.TAMPERED
    assert reason(root.verify, sealed(origin), LATER + 1) == Reason.EXPIRED
    assert reason(root.verify, sealed(origin, now=LATER + 1), 0) == Reason.EXPIRED
    root.learn_revocation(revoke(root.key, origin.own))
    assert reason(root.verify, sealed(origin), 0) == Reason.REVOKED


def test_a_seal_does_not_cross_to_another_network_of_the_same_site(root):
    here = joined(root)
    there = joined(founded(), key=here.key)
    root.learn(here.own)
    there.own = here.own
    assert reason(root.verify, sealed(there), NOW) == Reason.TAMPERED


def test_only_ancestors_revoke_and_descendants_fall(root):
    hub, sibling = joined(root, "hub"), joined(root, "sibling")
    target = joined(hub, "target")
    child = joined(target, "child")
    everyone = [root, hub, sibling, target, child]
    for member in everyone:
        signed, witness = revoke(member.key, target.own), Network(sibling.key, sibling.own)
        assert bool(signed) == (member in (root, hub))
        if signed:
            assert witness.learn_revocation(signed).name == "target"
            assert witness.learn_revocation(signed) is None
            assert [each for each in everyone if witness.is_revoked(each.own)] == [target, child]


def test_forged_revocations_are_refused(root):
    invitation, key = invite(root), Key()
    target, other = invitation.accept(key), founded()
    for signer, by in product([key, invitation.key, joined(root).key], range(-3, 5)):
        signed = signer.sign(Purpose.REVOCATION, root.id, pack(Revocation(target.chain, by)))
        assert reason(root.learn_revocation, signed) == Reason.NO_RIGHT
    assert reason(root.learn_revocation, revoke(other.key, joined(other).own)) == Reason.NO_RIGHT
    assert not root.revocations


def test_revoking_an_invitation_strikes_every_key_that_used_it(root):
    invitation = invite(root)
    root.learn_revocation(revoke(root.key, invitation.ticket))
    assert reason(root.check_standing, invitation.accept(Key()), NOW) == Reason.REVOKED
    assert reason(root.check_standing, joined(root).own, NOW) is None


def test_a_renewed_member_can_revoke_those_it_invited_before(root):
    hub = joined(root, "hub")
    guest, renewed = joined(hub), joined(root, "hub", key=hub.key)
    assert root.learn_revocation(revoke(renewed.key, guest.own)).id == guest.own.id
