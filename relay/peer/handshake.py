"""Proving who is at each end of a TLS connection.

The listener's certificate has the key that its pass certifies. The dialler signs that key, a challenge
and its own pass, so its proof is of no use on any other connection.
"""

from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.messages import State
from relay.trust.keys import Purpose, is_signed, message_of
from relay.trust.network import Network
from relay.trust.passes import Chain


def proof_for(network: Network, certificate_key: bytes, welcome: messages.Welcome) -> bytes:
    if network.read(welcome.chain).key != certificate_key:
        raise Refusal(Reason.IMPOSTOR, "the listener's certificate does not match its pass")
    return network.key.sign(Purpose.LINK, network.id, certificate_key + welcome.challenge + network.own.id)


class Handshake:
    def __init__(self, context: Context, *, is_site: bool) -> None:
        self._context = context
        self._is_site = is_site
        self._instance = context.random.randbytes(16)

    def begin(self, link: Link, certificate_key: bytes) -> None:
        link.expects = certificate_key
        link.send(messages.Hello(messages.VERSION, self._context.network.id))

    def on_hello(self, link: Link, message: messages.Hello) -> None:
        network = self._context.network
        if message.version != messages.VERSION:
            versions = f"the dialler speaks version {message.version} and the listener {messages.VERSION}"
            raise Refusal(Reason.VERSION, f"{versions}; upgrade the older one")
        if message.network != network.id:
            raise Refusal(
                Reason.STRANGER, "the two sites share no network; one needs an invitation to the other's"
            )
        link.expects, link.state = self._context.random.randbytes(16), State.WELCOMED
        link.send(messages.Welcome(network.own.chain, link.expects, self._instance))

    def on_welcome(self, link: Link, message: messages.Welcome) -> None:
        network = self._context.network
        signed = proof_for(network, link.expects, message)
        self._identify(link, message.chain, message.instance)
        link.state = State.PROVED
        link.send(messages.Proof(network.own.chain, signed, self._instance, self._is_site))

    def check_proof(self, link: Link, message: messages.Proof) -> None:
        network = self._context.network
        peer = network.read(message.chain)
        if message_of(message.signed) != network.own.key + link.expects + peer.id or not is_signed(
            message.signed, peer.key, Purpose.LINK, network.id
        ):
            raise Refusal(Reason.IMPOSTOR, f"the dialler does not hold the key of {peer.name}")
        self._identify(link, message.chain, message.instance)

    def _identify(self, link: Link, chain: Chain, instance: bytes) -> None:
        network = self._context.network
        link.peer, link.instance = network.read(chain), instance
        link.site, link.label = link.peer.site, f"{link.peer.name} ({link.address})"
        network.check_standing(link.peer, self._context.clock.wall)
        if link.peer.key == network.own.key:
            raise Refusal(
                Reason.IMPOSTOR, "both ends have the same key: a site has dialled itself, or a copy"
            )
