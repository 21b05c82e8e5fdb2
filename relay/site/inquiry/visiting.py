"""Calling at a site to look, with a site's own pass or an invitation. Its side is in `peer/visits.py`."""

import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import NamedTuple

import trio

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.peer import messages
from relay.peer.connection import BROKEN, Connection, explain
from relay.peer.handshake import proof_for
from relay.peer.messages import EXPECTED, Frame, Listed, State
from relay.peer.presence import Member, read_member
from relay.site.config import Config
from relay.site.credentials import Credentials
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import Reach, parse_patterns
from relay.subscriptions.subscription import Subscription
from relay.trust.certificates import dialler_context, listener_key
from relay.trust.invitations import Invitation
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import Pass
from relay.words import parse_address

_PINGS = 3
_PAGES_AHEAD = 2
_FILLERS = [32 * limits.KIB << 2 * power for power in range(5)] + [16 * limits.MIB]
_TIMED_ENOUGH = 0.25


class Caller(NamedTuple):
    """A member of one network, with the addresses that it was given."""

    network: Network
    subscription: Subscription
    addresses: Sequence[str]
    spares: Sequence[str] = ()
    """Where else to try, if none of those answers."""

    @classmethod
    def invited(cls, invitation: Invitation) -> Caller:
        key = Key()
        network = Network(key, invitation.accept(key))
        return cls(network, parse_subscription("*"), invitation.addresses)


def callers_of(config: Config, credentials: Credentials) -> list[Caller]:
    def caller(own: Pass) -> Caller:
        part = config.membership(own.network, is_own=own is credentials.own)
        addresses = list(dict.fromkeys(part.peers + part.seeds))
        return Caller(Network(credentials.key, own), part.subscription, addresses)

    return list(map(caller, credentials.active))


class Failure(Exception):
    """`step` is dns, connection, identity, rights or, once it has been admitted, talk."""

    def __init__(self, step: str, cause: str, error: BaseException) -> None:
        super().__init__(cause)
        self.step = step
        self.error = error
        self.reason = error.reason if isinstance(error, Refusal) else None


class Visit:
    host: Pass
    terms: messages.Admitted
    _connection: Connection

    def __init__(self, network: Network, address: str) -> None:
        self.address = address
        self.step = "dns"
        self.resolved: list[str] = []
        self._network = network
        self._frames: deque[Frame] = deque()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Raises Failure, which says how far it got."""
        host, port = parse_address(self.address)
        try:
            with trio.fail_after(limits.VISIT_WAIT) as scope:
                found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                self.resolved = list(dict.fromkeys(str(each[4][0]) for each in found))
                self.step, scope.relative_deadline = "connection", limits.VISIT_WAIT
                stream = await trio.open_tcp_stream(host, port)
                with closing(Connection(stream, dialler_context(), dialled=True)) as self._connection:
                    self.step, scope.relative_deadline = "identity", limits.VISIT_WAIT
                    last_moment = trio.current_time() + 0.9 * limits.HANDSHAKE_WAIT
                    await self._introduce_itself()
                    self.step, scope.deadline = "talk", last_moment
                    yield
        except (*BROKEN, UnicodeError, trio.TooSlowError, RelayError) as error:
            cause = error.detail if isinstance(error, Refusal) else explain(error)
            raise Failure(self.step, cause, error) from None

    async def _introduce_itself(self) -> None:
        network = self._network
        await self._connection.handshake()
        key = listener_key(self._connection.tls)
        welcome = await self._ask(messages.Hello(messages.VERSION, network.id), messages.Welcome)
        self.host = network.read(welcome.chain)
        signed = proof_for(network, key, welcome)
        if self.host.key == network.own.key:
            raise Refusal(Reason.REDUNDANT, "that is this site itself, or a copy of it")
        network.check_standing(self.host, time.time())
        self.step = "rights"
        visit = messages.Visit(network.own.chain, signed, welcome.challenge, is_site=False)
        self.terms = await self._ask(visit, messages.Admitted)

    async def _send(self, *requests: messages.Message) -> None:
        await self._connection.send(list(map(Frame, requests)))

    async def _next(self) -> messages.Message:
        while not self._frames:
            self._frames.extend(await self._connection.receive(limits.FRAME_BYTES))
        message = self._frames.popleft().message
        if isinstance(message, messages.Bye):
            raise Refusal(message.known_reason, message.detail)
        if type(message) not in EXPECTED[State.VISITING]:
            raise Refusal(Reason.MALFORMED, f"it sent {type(message).__name__} out of turn")
        return message

    async def _await[M: messages.Message](self, kind: type[M]) -> M:
        while not isinstance(message := await self._next(), kind):
            pass
        return message

    async def _ask[M: messages.Message](self, request: messages.Message, kind: type[M]) -> M:
        await self._send(request)
        return await self._await(kind)

    @property
    def carried(self) -> Reach:
        return (parse_patterns(self.terms.carries), *self.host.read)

    async def ping(self) -> tuple[float, float]:
        """The round trip, and how far its clock is ahead."""
        samples = []
        for _ in range(_PINGS):
            pong = await self._ask(messages.Ping(started := trio.current_time()), messages.Pong)
            round_trip = trio.current_time() - started
            samples.append((round_trip, pong.wall - (time.time() - round_trip / 2)))
        return min(samples)

    async def groups(self) -> AsyncIterator[Listed]:
        for _ in range(limits.STATISTICS_GROUPS // messages.LISTING_ROWS // _PAGES_AHEAD + 1):
            await self._send(*[messages.Browse()] * _PAGES_AHEAD)
            pages = [(await self._await(messages.Listing)).groups for _ in range(_PAGES_AHEAD)]
            for page in pages:
                for group in page:
                    yield group
            if len(pages[-1]) < messages.LISTING_ROWS:
                return

    async def members(self) -> list[Member]:
        """Those that have been heard from lately."""
        await self._send(messages.Roster([]), messages.Ping(0.0))
        heard: list[messages.Heard] = []
        while isinstance(message := await self._next(), messages.Presences):
            heard += message.heard
        patience = 3 * max(limits.PRESENCE_INTERVAL, len(heard) / limits.PRESENCES_PER_SECOND)
        members = (read_member(each.signed) for each in heard if each.age < patience)
        return [
            each for each in members if each.member.network == self._network.id and not each.presence.leaving
        ]

    async def throughput(self, round_trip: float) -> float:
        """Bytes a second. It asks for more until that takes a moment, so a thin link is not held up."""
        for size in _FILLERS:
            requests = [messages.GetFiller(min(size, limits.MIB))] * max(1, size // limits.MIB)
            started = trio.current_time()
            await self._send(*requests)
            for _ in requests:
                await self._await(messages.Filler)
            elapsed = trio.current_time() - started
            if (spent := max(elapsed - round_trip, elapsed / 2)) > _TIMED_ENOUGH + round_trip:
                break
        return size / spent
