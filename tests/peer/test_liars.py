"""Single guards against a misbehaving member. tests/promises/test_bad_peers.py has the lies in general."""

import pytest
from msgspec.structs import replace

from relay import limits
from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.messages import Frame, Have, Offer, Presences
from relay.peer.presence import seniority_of
from relay.queue.entries import Query
from relay.queue.holds import Hold
from relay.ranges import ENDLESS
from relay.trust.keys import Key
from relay.trust.network import Network, revoke
from sims.site import describe
from tests.promises.lies.lie import Lie
from tests.promises.lies.supplying import OfferingEverything
from tests.promises.scene import Scene, seal
from tests.queue.harness import chunks_of

LARGE = bytes(limits.CHUNK_BYTES + 1)


@pytest.fixture
def scene():
    return Scene(0)


def as_liar(scene):
    return Network(scene.liar.key, scene.liar.own)


def fetched(mesh, site, query):
    found = []
    site.tell(lambda node: node.fetcher.fetch(query, found.append))
    mesh.run_until(lambda: found, limits.FETCH_WAIT, step=0.1)
    return found[0] and found[0].entry.bundle.columns.names[found[0].place].decode()


def squat(mesh, site, product_id, body=b"!", **changes):
    network = Network(site.key, site.own)
    bundle = seal(network, "own.squat", [("squatter", body)], 1, **changes or {"ids": product_id})
    entry = site.node.context.entry(bundle, site.own, b"")
    for number, chunk in enumerate(chunks_of(body) if bundle.large else ()):
        site.store.put_chunk(bundle.columns, number, chunk)
    site.tell(lambda node: (site.store.commit(entry), node.sender.forward(entry)))
    mesh.run(1)


@pytest.mark.parametrize("body", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("want", ["other", "own.*", "own.* on-demand", "own.*\nwx on-demand"])
def test_a_fetch_by_id_prefers_the_content_that_gives_it(mesh, want, body):
    origin, liar = mesh.site("origin", "wx", ms=20), mesh.site("liar", "own.*", peers=[])
    leaf = mesh.site("leaf", want, peers=["origin", "liar"])
    origin.publish("wx", [("honest", body)])
    mesh.run(1)
    squat(mesh, liar, product_id := describe("wx", "honest", body)[0], body)
    assert fetched(mesh, leaf, Query(product_id)) == "honest"


@pytest.mark.parametrize("body", [b"small", LARGE], ids=["small", "large"])
def test_an_id_that_was_made_from_a_key_is_still_fetched_past_a_frozen_peer(mesh, body):
    origin, _ = mesh.site("origin"), mesh.site("middle", "other", peers=["origin"])
    frozen, leaf = mesh.site("frozen", peers=[]), mesh.site("leaf", "other", peers=["middle", "frozen"])
    squat(mesh, origin, b"k" * 16, body)
    mesh.freeze(frozen)
    assert fetched(mesh, leaf, Query(b"k" * 16)) == "squatter"


def test_a_fetch_goes_around_a_peer_that_answers_and_sends_no_chunks(mesh):
    origin = mesh.site("origin", ms=20)
    mesh.site("liar", peers=["origin"])
    leaf = mesh.site("leaf", "other", peers=["origin", "liar"])
    origin.publish("wx", [("honest", LARGE)])
    mesh.run(3)
    mesh.change = lambda name, _, frame: None if name == "liar" and frame.body else frame
    assert fetched(mesh, leaf, Query(describe("wx", "honest", LARGE)[0])) == "honest"


def test_a_wrong_size_cannot_be_sealed_over_anothers_chunks(scene):
    scene.push(seal(as_liar(scene), "own.a", [("a", LARGE)], 1, sizes=[len(LARGE) + 1]))
    scene.run(1)
    assert scene.reasons() == {Reason.TAMPERED}


def test_made_up_offers_do_not_keep_honest_peers_from_being_acknowledged(scene):
    scene.play([OfferingEverything], 4)
    published = scene.origin.store.mark[1]
    scene.play([OfferingEverything], 20)
    assert scene.origin.store.holds[scene.relay.own.network + scene.relay.own.site].position >= published


def test_a_false_gap_names_its_teller_and_hides_no_real_one(mesh):
    origin, middle = mesh.site("origin"), mesh.site("middle", peers=["origin"])
    leaf = mesh.site("leaf", peers=["middle"])
    mesh.stream(origin, "wx", 1, every=4)
    lie = Have([Offer(origin.own.site, "wx", [2**32, 2**32 + 100], False)])
    middle.tell(lambda node: node.context.links[leaf.own.site].send(lie))
    mesh.run(2)
    assert leaf.reports[0][1].endswith("by the word of middle")
    mesh.stream(origin, "wx", 1, every=1, prefix="next")
    leaf.crash()
    mesh.stream(origin, "wx", 3, every=0.1, prefix="lost")
    middle.store.overwrite()
    leaf.start()
    mesh.run(5)
    assert "no peer holds 3 products" in leaf.reports[-1][1]


def test_offers_past_the_ceiling_end_the_link(scene, monkeypatch):
    assert limits.OPEN_RANGES > limits.STREAMS
    monkeypatch.setattr(limits, "OPEN_RANGES", 100)
    scene.say(Have([Offer(bytes(12), f"wx.{each}", list(range(40)), False) for each in range(10)]))
    scene.run(0.1)
    assert "ranges at once" in scene.leaf.reports[0][1]


def test_bundles_that_can_never_be_stored_end_the_link(scene, monkeypatch):
    monkeypatch.setattr(limits, "PEER_WAITING_BYTES", 20_000)
    for each in range(10):
        scene.push(seal(as_liar(scene), f"own.{each}", [("a", LARGE)], 1))
    scene.run(0.1)
    assert "cannot be stored yet" in scene.leaf.reports[0][1] and not scene.leaf.node.receiver.waiting_bytes


def test_a_peer_that_asks_and_does_not_read_is_cut_off_at_once(scene, monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_FRAMES", 500)
    scene.say(*[messages.Want(bytes(12), "wx", list(range(1000)))] * 10)
    scene.run(0.1)
    assert "does not read" in scene.leaf.reports[0][1]


def test_a_pass_too_large_to_pass_on_is_refused(scene):
    with pytest.raises(Refusal, match="over-limit"):
        scene.invited_by(scene.liar, "fat", Key(), read="\N{IDEOGRAPHIC SPACE}" * limits.RIGHTS_LENGTH)


def test_floods_leave_room_for_the_honest(monkeypatch):
    monkeypatch.setattr(limits, "REVOCATIONS", 20)
    scene = Scene(0)
    for _ in range(30):
        scene.say(messages.Revoked([revoke(scene.liar.key, scene.invited_by(scene.liar, "ghost", Key()))]))
    scene.run(1)
    guest = scene.invited_by(scene.relay, "guest", Key())
    scene.relay.tell(lambda node: node.standing.revoke([revoke(scene.relay.key, guest)]))
    scene.run(1)
    assert all(site.node.context.network.is_revoked(guest) for site in scene.honest)


def test_revoking_a_pass_that_names_anothers_key_drops_nothing_that_is_owed_to_it(scene):
    decoy = scene.invited_by(scene.liar, "decoy", scene.leaf.key)
    scene.leaf.crash()
    scene.run(1)
    scene.say(messages.Introduce(decoy.chain), messages.Revoked([revoke(scene.liar.key, decoy)]))
    scene.run(1)
    assert scene.relay.node.context.network.is_revoked(decoy)
    assert decoy.network + scene.leaf.own.site in scene.relay.store.holds


def test_a_member_cannot_make_itself_senior(scene):
    assert seniority_of(scene.invited_by(scene.liar, "elder", Key())) > seniority_of(scene.leaf.own)


def test_a_site_that_is_called_lost_again_and_again_stays_alive(scene):
    lie, victim, verdicts = Lie(scene), scene.origin.own.site, []
    for _ in range(20):
        lost = [(victim, scene.leaf.node.directory.members[victim].presence.serial)]
        scene.say(Presences([lie.presence(scene.liar.key, scene.liar.own, lost=lost)]))
        scene.run(0.1)
        verdicts.append(scene.leaf.node.directory.is_alive(victim))
        scene.run(0.9)
    assert not verdicts[0] and all(verdicts[10:])


def test_a_presence_cannot_be_passed_off_as_stale(scene):
    class Ageing(Lie, listed=False):
        def change(self, frame):
            if type(frame.message) is not Presences:
                return frame
            return Frame(Presences([replace(each, age=limits.DAY) for each in frame.message.heard]))

    scene.lies = [Ageing(scene)]
    scene.origin.tell(lambda node: node.directory.announce())
    scene.run(2)
    assert scene.leaf.node.directory.is_alive(scene.origin.own.site)


def test_sites_that_all_lack_a_body_do_not_pass_its_header_round_for_ever(scene):
    scene.push(seal(as_liar(scene), "own.a", [("a", b"1"), ("b", b"2")], 1).without([0]))
    scene.run(20)
    assert [len(site.store.log) for site in scene.honest] == [1] * 4


def test_an_inviter_stops_keeping_for_an_invitee_that_links_elsewhere(mesh):
    inviter, _ = mesh.site("inviter"), mesh.site("other", peers=["inviter"])
    ticket = mesh.add("invitee", peers=["other"]).own.invitations[-1]
    inviter.store.hold(ticket, Hold("invitee", inviter.own.network, 0, own_only=True))
    mesh.run(2 * limits.INVITEE_WAIT)
    assert inviter.store.holds[ticket].position == 0
    mesh.sites["invitee"].start()
    mesh.run(limits.INVITEE_WAIT + 1)
    assert inviter.store.holds[ticket].position == ENDLESS


@pytest.fixture
def retired(mesh):
    """A site has published, and its key has then been revoked with a cut-off."""
    root, old = mesh.site("root"), mesh.site("old", peers=["root"])
    mesh.site("away", peers=["root"])
    mesh.site("lister", "* on-demand", peers=["root"])
    mesh.run(1)
    mesh.sites["away"].crash()
    old.publish("wx", [("before", b"1")])
    old.publish("wx", [("large", LARGE)])
    mesh.run(1)
    root.tell(lambda node: node.standing.revoke([revoke(root.key, old.own, node.context.clock.wall)]))
    mesh.run(1)
    return old


def test_what_a_retired_key_sealed_is_still_served(mesh, retired):
    mesh.sites["away"].start()
    mesh.site("reader", peers=["root"], is_reader=True, latest=True)
    retired.publish("wx", [("after", b"2")])
    mesh.run(5)
    assert [mesh.names(mesh.sites[each]) for each in ("root", "away", "reader")] == [["before", "large"]] * 3
    assert fetched(mesh, mesh.sites["lister"], Query(describe("wx", "before", b"1")[0])) == "before"
    assert mesh.peers_of(retired) == []


def test_a_plain_revocation_overrides_a_cut_off(mesh, retired):
    root = mesh.sites["root"]
    root.tell(lambda node: node.standing.revoke([revoke(root.key, retired.own)]))
    root.crash()
    root.start()
    mesh.sites["away"].start()
    mesh.run(5)
    assert mesh.names(mesh.sites["away"]) == []
