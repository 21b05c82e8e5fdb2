"""No byte that is sent to a member tells of a product that it may not read."""

import pytest

from relay import Publisher, limits
from relay.codec import cbor
from relay.peer import messages
from relay.peer.connection import Connection
from relay.peer.finished import tag_of
from relay.peer.messages import Fetch, Frame, Have, Offer, Push
from relay.queue.entries import Query
from relay.ranges import ENDLESS
from relay.trust.network import Network
from sims.site import address_of, describe
from tests.cli.harness import wait_for_count, wait_for_link
from tests.cli.inline import relay
from tests.conftest import checked_sandbox
from tests.peer.conftest import Mesh
from tests.promises.scene import seal

GROUP = "secret.canary-group"
SMALL, LARGE = (
    ("canary-small", b"canary".ljust(70_001)),
    ("canary-large", b"canary".ljust(limits.CHUNK_BYTES + 7)),
)
MISSED = describe(GROUP, "canary-missed", b"")[0]
WANT = "*\nsecret.* not-name=canary-filter"


class Watched(Mesh):
    """A hub and its pool's other member, with an outsider on every side that may read only `open.*`."""

    def __init__(self, is_reader):
        super().__init__()
        self.overheard = []
        self.change = self._overhear
        pool = (address_of("hub"), address_of("mate"))
        self.origin = self.site("origin")
        self.hub = self.site("hub", WANT, peers=["origin"], pool=pool)
        self.mate = self.site("mate", "* on-demand", peers=[], pool=pool)
        self.origin.publish(GROUP, [("canary-backlog", b"canary")])
        peers, rights = ["origin", "hub", "mate"], {"read": "open.*", "publish": "open.*"}
        self.outsider = self.site("outsider", peers=peers, rights=rights, is_reader=is_reader)
        self.run(1)

    def _overhear(self, sender, receiver, frame):
        if receiver == "outsider":
            self.overheard.append(frame)
        return frame

    def carry_on(self):
        """All that honest members do with a group: publish, fetch, finish, lose, resume."""
        for product in (SMALL, LARGE):
            self.origin.publish(GROUP, [product])
            self.origin.publish("open.obs", [(f"public {len(product[1])}", b"")])
            self.run(1)
        queries = [Query(describe(GROUP, *SMALL)[0]), Query(MISSED), Query(b"", GROUP, b"canary-missed")]
        for site in (self.hub, self.mate):
            for query in queries:
                site.tell(lambda node, query=query: node.fetcher.fetch(query, lambda _: None))
        self.hub.tell(lambda node: node.pool.finish([(self.tag, [1, 2])]))
        self.run(2)
        self.hub.crash()
        self.origin.publish(GROUP, [("canary-lost", b"canary")])
        self.origin.store.overwrite()
        self.hub.start()
        self.run(8)

    @property
    def tag(self):
        return tag_of(self.hub.own.network, (self.origin.own.site, GROUP))

    def answers_to(self, *requests):
        """What the outsider is told in return, less the link's own chatter."""
        self.overheard.clear()

        def send(node):
            for link in node.context.links.values():
                link._control += [each if isinstance(each, Frame) else Frame(each) for each in requests]
                link.wake()

        self.outsider.tell(send)
        self.run(4)
        chatter = (messages.Ping, messages.Pong, messages.Presences, messages.Ack, Have)
        return [frame.message for frame in self.overheard if not isinstance(frame.message, chatter)]


@pytest.mark.parametrize("is_reader", [False, True], ids=["site", "reader"])
def test_nothing_that_an_outsider_is_sent_holds_a_canary(is_reader):
    mesh = Watched(is_reader)
    mesh.carry_on()
    assert len(mesh.names(mesh.outsider)) == 2 and mesh.hub.refusals
    ids = [describe(GROUP, *product)[0] for product in (SMALL, LARGE)]
    sizes = [cbor.dumps(len(body)) for _, body in (SMALL, LARGE)]
    for frame in mesh.overheard:
        sent = frame.start() + bytes(frame.body)
        assert not [each for each in (b"canary", MISSED, mesh.tag, *ids, *sizes) if each in sent], (
            frame.message
        )
    marks = [
        frame.message.mark for frame in mesh.overheard if type(frame.message) is Have and frame.message.mark
    ]
    assert marks and all(position > 2**32 for _, position in marks), "a place in a queue counts what is in it"


def probes(mesh, group, digest):
    origin, everything = mesh.origin.own.site, [1, ENDLESS]
    forged = seal(Network(mesh.outsider.key, mesh.origin.own), group, [("a", b"")], 2**32)
    return [
        Have([Offer(origin, group, everything, False)]),
        messages.Want(origin, group, everything),
        messages.GetChunks(group, digest, [0]),
        messages.Holding(digest, [0, 1]),
        Fetch(b"1" * 16, Query(digest), 3),
        Fetch(b"2" * 16, Query(b"", group, LARGE[0].encode()), 3),
        Push(0, forged.seal, [], mesh.origin.own.stamp),
    ]


def test_a_right_guess_is_answered_as_a_wrong_one_is():
    mesh = Watched(is_reader=False)
    mesh.carry_on()
    guesses = [(GROUP, describe(GROUP, *LARGE)[0]), ("secret.nothing", bytes(16))]
    right, wrong = (
        sorted(
            repr(each).replace(group, "").replace(repr(digest), "")
            for each in mesh.answers_to(*probes(mesh, group, digest))
        )
        for group, digest in guesses
    )
    assert right == wrong != []


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A real hub with a secret, a real outsider, and a visitor's invitation with the outsider's rights."""
    with checked_sandbox(tmp_path_factory.mktemp("secrecy")) as sandbox:
        hub, sandbox.outsider = sandbox.site("hub"), sandbox.site("outsider")
        sandbox.outsider.join(hub.invite("outsider", "open.*"))
        sandbox.invitations = {read: str(hub.invite("visitor", read)) for read in ("open.*", "*")}
        sandbox.start()
        wait_for_link(sandbox.outsider, "hub")
        with Publisher(hub.directory) as publisher:
            sandbox.secret = publisher.publish(GROUP, *SMALL).id
            publisher.publish("open.obs", "public", b"")
        wait_for_count(1, sandbox.outsider)
        sandbox.hub = hub
        yield sandbox


def said(*words, **options):
    done = relay(*words, ok=None, **options)
    return done.stdout.decode() + done.said


@pytest.mark.parametrize("command", [("groups",), ("groups", "--json"), ("groups", "secret"), ("doctor",)])
def test_no_listing_that_a_visitor_is_sent_holds_a_canary(real, command, monkeypatch):
    heard, receive = [], Connection.receive

    async def overhear(connection, limit):
        frames = await receive(connection, limit)
        heard.extend(frame.start() + bytes(frame.body) for frame in frames)
        return frames

    def visit(*words, **options):
        heard.clear()
        return said(*command, *words, **options).encode() + b"".join(heard)

    monkeypatch.setattr(Connection, "receive", overhear)
    assert b"canary-small" in visit("--invitation", real.invitations["*"])
    for told in (visit("--invitation", real.invitations["open.*"]), visit(site=real.outsider)):
        assert b"open.obs" in told and b"canary" not in told


def test_an_outsiders_trace_shows_nothing_of_a_secret(real):
    assert "hub > outsider" in said("trace", "public", site=real.outsider)
    for guess in (real.secret, SMALL[0], "canary"):
        assert GROUP in said("trace", guess, site=real.hub)
        assert "has not seen" in said("trace", guess, site=real.outsider)
