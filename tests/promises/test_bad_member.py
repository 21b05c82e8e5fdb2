"""A mock member misbehaves over real links to two real daemons."""

import time
from contextlib import AsyncExitStack, closing

import trio

import relay as api
from relay.demo.sandbox import wait_until
from relay.peer import messages
from relay.peer.connection import Connection
from relay.peer.messages import Frame, Have, Offer, Push
from relay.ranges import ENDLESS
from relay.site.credentials import load_credentials
from relay.trust.certificates import dialler_context, listener_key
from relay.trust.keys import Key, Purpose
from relay.trust.network import Network
from relay.words import parse_address
from sims.site import describe
from tests.cli.harness import held, wait_for_link
from tests.promises.scene import seal

UNWANTED = "sat.image", "image", b"honest"


class Mock:
    """It subscribes to everything, keeps its link alive, and sends nothing that it is asked for."""

    def __init__(self, network, connection):
        self.network, self.connection, self.heard = network, connection, []

    async def say(self, *said):
        await self.connection.send([each if isinstance(each, Frame) else Frame(each) for each in said])

    async def push(self, bundle):
        await self.say(Frame(Push(0, bundle.seal, [], self.network.own.stamp), bundle.bodies))

    async def until(self, kind):
        while not (found := [each.message for each in self.heard if type(each.message) is kind]):
            frames = await self.connection.receive(2**21)
            self.heard += [Frame(each.message, bytes(each.body)) for each in frames]
        return found[0]

    async def link(self):
        own = self.network.own
        await self.connection.handshake()
        await self.say(messages.Hello(messages.VERSION, own.network))
        challenge = listener_key(self.connection.tls) + (await self.until(messages.Welcome)).challenge
        proof = self.network.key.sign(Purpose.LINK, own.network, challenge + own.id)
        await self.say(messages.Proof(own.chain, proof, bytes(16), is_site=True))
        await self.until(messages.Credit)
        await self.say(messages.Subscribe("*", None, 3600.0, 0), messages.Credit(2**30), messages.Start())

    async def linger(self):
        while True:
            await self.say(messages.Ping(0.0))
            await trio.sleep(0.5)


def publish_and_check(origin, leaf):
    products = [("wx.warn", f"warning {each}", b"take cover") for each in range(3)]
    with api.Publisher(origin.directory) as publisher:
        for product in (*products, UNWANTED, ("secret.canary", "canary", b"canary")):
            publisher.publish(*product)
    wait_until(lambda: len(held(leaf, "wx.*,secret.*")) == 4, "the honest products")
    assert held(leaf, "wx.*") == products
    wait_until(lambda: held(leaf, "own.squat"), "the squatter's product")
    assert api.fetch(describe(*UNWANTED)[0].hex(), site=leaf.directory).data == b"honest"
    wait_until(lambda: {"tampered", "broken-promise"} <= leaf.status()["refusals"].keys(), "the reasons")
    assert "no-right" in origin.status()["refusals"]


async def misbehave(network, origin, leaf):
    async with AsyncExitStack() as stack:
        mocks = []
        for site in (origin, leaf):
            stream = await trio.open_tcp_stream(*parse_address(site.address))
            connection = stack.enter_context(closing(Connection(stream, dialler_context(), dialled=True)))
            mocks.append(Mock(network, connection))
            await mocks[-1].link()
        at_origin, at_leaf, now = *mocks, time.time()
        await at_origin.push(seal(network, "wx.warn", [("hoax", b"!")], 1, now))
        await at_origin.push(seal(network, "own.squat", [("mine", b"!")], 1, now, ids=describe(*UNWANTED)[0]))
        await at_origin.push(
            seal(network, "own.false", [("a", b"!"), ("odd", b"!")], 1, now, digests=bytes(32))
        )
        everything = Offer(load_credentials(origin.site).own.site, "wx.warn", [1, ENDLESS], False)
        await at_leaf.say(Have([everything], opening=True))
        await at_leaf.until(messages.Want)
        async with trio.open_nursery() as nursery:
            for mock in mocks:
                nursery.start_soon(mock.linger)
            await trio.to_thread.run_sync(publish_and_check, origin, leaf)
            nursery.cancel_scope.cancel()
        for mock in mocks:
            await mock.say(messages.Hello(messages.VERSION, network.id))
            assert (await mock.until(messages.Bye)).reason == "malformed"
            assert not any(b"canary" in each.start() + each.body for each in mock.heard)
        assert any(b"take cover" in each.body for each in at_origin.heard)


def test_honest_products_get_past_a_member_that_lies_to_real_sites(sandbox):
    origin, leaf, key = sandbox.site("origin"), sandbox.site("leaf"), Key()
    leaf.join(origin.invite("leaf"), "wx.* urgent\nown.* not-name=odd\nsecret.* name=canary")
    network = Network(key, origin.invite("liar", read="wx.*,own.*", publish="own.*").accept(key))
    sandbox.start()
    wait_for_link(leaf, "origin")
    trio.run(misbehave, network, origin, leaf)
    assert "refused origin" not in leaf.log_file.read_text()
