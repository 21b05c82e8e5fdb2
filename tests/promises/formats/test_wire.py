"""What earlier versions sent is still understood."""

import json
import lzma
from pathlib import Path

import pytest

from relay.errors import Reason
from relay.peer import messages
from relay.peer.messages import Frame, State
from relay.trust.keys import Key
from relay.trust.passes import read_pass
from sims.world import World
from tests.promises.formats.traffic import KINDS, WANT, decoded, got, plain

RECORDINGS = [
    json.loads(lzma.decompress(path.read_bytes())) for path in sorted(Path(__file__).parent.glob("*/wire.*"))
]


def revived(world, name, recording):
    site, facts = world.add(name, WANT, peers=["listener"] * (name == "dialler")), recording["sites"][name]
    site.key = Key(bytes.fromhex(facts["key"]))
    site.own = read_pass(tuple(map(bytes.fromhex, facts["chain"])))
    return site


@pytest.mark.parametrize("recording", RECORDINGS)
def test_each_field_of_each_message_means_what_it_did(recording):
    for frame, fields in recording["samples"]:
        assert fields.items() <= plain(decoded(frame).message).items()


def test_the_newest_recording_has_every_message():
    assert [fields["kind"] for _, fields in RECORDINGS[-1]["samples"]] == [kind.__name__ for kind in KINDS]


@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize(("name", "other"), [("dialler", "listener"), ("listener", "dialler")])
def test_a_recorded_peer_is_linked_to_and_its_products_are_taken(recording, name, other):
    world = World()
    site, peer = revived(world, name, recording), revived(world, other, recording)
    frames = [(sender, moment, decoded(frame)) for sender, moment, frame in recording["frames"]]
    world.run(frames[0][1])
    site.start()
    node = site.node
    link = node.dialled("listener:7388", peer.key.public) if name == "dialler" else node.accepted("dialler:1")
    for sender, moment, frame in frames:
        world.timeline.run_until(moment)
        if sender == other:
            site.tell(lambda _, frame=frame: node.receive(link, frame))
            node.grant_credit(link)
        elif isinstance(frame.message, messages.Welcome):
            link.expects = frame.message.challenge
    assert link.state is State.WITH_SITE
    assert not site.reports
    assert got(site) == recording["sites"][name]["got"] != []


def test_a_newer_peer_is_told_which_end_to_upgrade():
    site = World().add("site", peers=[])
    site.start()
    link = site.node.accepted("newer:1")
    site.node.receive(link, Frame(messages.Hello(messages.VERSION + 1, site.own.network)))
    ((bye, _),) = site.node.take(link)
    assert (bye.reason, link.state) == (Reason.VERSION, State.CLOSED)
    assert "upgrade the older one" in bye.detail
