"""The gateway's port: who may connect, and driving each connection's session."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_network

import trio

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.nntp.importer import Importer
from relay.gateways.nntp.library import Library
from relay.gateways.nntp.reading import Reading
from relay.gateways.nntp.session import GREETING, Arrival, Session, Step
from relay.gateways.nntp.setup import Origin, Peer, Setup
from relay.gateways.nntp.staging import History
from relay.gateways.nntp.wire import reply
from relay.local.ports import is_own_user
from relay.local.standing import Standing
from relay.peer.lobby import Lobby
from relay.reports import Report
from relay.words import format_address, plain_address

type Address = IPv4Address | IPv6Address

_BURST_BYTES = 256 * limits.KIB
_BURST_PIECES = 512
_FED_BYTES = 4 * limits.MIB  # Several bundles, since one that comes whole need not be staged on disk.
_ASKED_BYTES = 16 * limits.KIB
_TURN = 0.002  # Waiting in trio costs more than a small answer, so a busy caller is read again at once.
_BUSY_TICK, _IDLE_TICK = 0.05, 1.0


class Listener:
    def __init__(
        self, setup: Setup, importer: Importer, history: History, library: Library, report: Report
    ) -> None:
        self.setup = setup
        self.importer = importer
        self.history = history
        self.library = library
        self.report = report
        self.connections: set[_Connection] = set()
        self.newsreaders = Lobby(limits.NNTP_READERS)
        self._standings: dict[tuple[str, str], Standing] = {}
        self._resolved: dict[str, list[Origin]] = {}
        self._turn = trio.StrictFIFOLock()
        self._staged = trio.Event()

    def peers_at(self, address: Address) -> list[Peer]:
        def has(origin: Origin) -> bool:
            return (
                any(map(has, self._resolved.get(origin, ())))
                if isinstance(origin, str)
                else address in origin
            )

        return [peer for peer in self.setup.peers if peer.feeds_us and any(map(has, peer.connects_from))]

    async def resolve(self) -> None:
        """A name that cannot be looked up keeps the addresses that it had."""
        origins = {origin for peer in self.setup.peers if peer.feeds_us for origin in peer.connects_from}
        async with trio.open_nursery() as nursery:
            for host in (origin for origin in origins if isinstance(origin, str)):
                nursery.start_soon(self._look_up, host)

    async def _look_up(self, host: str) -> None:
        try:
            found = await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            self._resolved[host] = [ip_network(plain_address(str(each[4][0]))) for each in found]
        except (OSError, UnicodeError) as error:
            self.report(Reason.STRANGER, f"cannot look up the peer {host}: {error}", 1)

    def standing(self, peer: Peer) -> Standing:
        key = peer.name, format_address(*peer.address)
        if key not in self._standings:
            self._standings[key] = Standing(*key, "upstream")
            self._standings[key].become("down", "it has not connected")
        return self._standings[key]

    async def serve(self, stream: socket.socket, host: str) -> None:
        with stream, suppress(OSError):
            connection = _Connection(self, stream, plain_address(host))
            if refusal := self._objection(connection):
                connection.report(refusal.reason, refusal.detail, 1)
                code = 400 if refusal.reason is Reason.FULL else 502
                await connection.send([reply(code, refusal.detail.encode())])
                return
            self.connections.add(connection)
            if not connection.peers:
                self.newsreaders.enter(connection.end, str(connection.address))
            try:
                await connection.run()
            finally:
                self.connections.remove(connection)
                self.newsreaders.leave(connection.end)
                if (peer := connection.fed_as) and all(each.fed_as != peer for each in self.connections):
                    self.standing(peer).become("down", "it has closed its connections")

    def _objection(self, new: _Connection) -> Refusal | None:
        if not (new.peers or self.setup.newsreaders.text or new.is_own_user):
            return Refusal(Reason.STRANGER, "this caller may neither feed nor read here")
        by_address = Counter(each.address for each in self.connections)
        if by_address[new.address] >= (most := limits.NNTP_ADDRESS_CONNECTIONS):
            return Refusal(Reason.FULL, f"there are too many connections: one address may have {most}")
        if not new.peers and self.newsreaders.is_full_of(str(new.address)):
            most = len(self.newsreaders)
            return Refusal(Reason.FULL, f"there are too many connections: newsreaders may have {most}")
        return None

    async def admit(self, arrivals: Sequence[Arrival]) -> list[Refusal | None]:
        async with self._turn:
            verdicts = await trio.to_thread.run_sync(
                self.importer.admit, arrivals, self.setup, abandon_on_cancel=True
            )
        self._staged.set()
        return verdicts

    async def deliver(self) -> None:
        while True:
            self._staged = trio.Event()
            try:
                async with self._turn:
                    if await trio.to_thread.run_sync(
                        self.importer.deliver, self.setup, abandon_on_cancel=True
                    ):
                        continue
            except Refusal as refusal:
                if refusal.reason is not Reason.LEAVING:
                    self.report(refusal.reason, refusal.detail, 1)
                await trio.sleep(limits.STORAGE_RETRY)
            with trio.move_on_after(_IDLE_TICK if self.importer.is_idle else _BUSY_TICK):
                await self._staged.wait()


class _Connection:
    def __init__(self, listener: Listener, stream: socket.socket, address: Address) -> None:
        self.address = address
        self.peers = listener.peers_at(address)
        self.fed_as: Peer | None = None
        self.is_known = listener.history.is_known
        self._reading = Reading(listener.library, self._may_see)
        self.read = self._reading.answer
        self._listener = listener
        self._socket = stream
        self._turn_ends = 0.0
        self._idle = trio.CancelScope()
        self._session = Session(self, self.report)

    @cached_property
    def is_own_user(self) -> bool:
        return is_own_user(self._socket)

    @property
    def is_full(self) -> bool:
        return self._listener.importer.is_full

    def report(self, reason: Reason, detail: str, count: int) -> None:
        self._listener.report(reason, f"{self.fed_as.name if self.fed_as else self.address}: {detail}", count)

    def end(self) -> None:
        self._idle.cancel()

    def _may_see(self, group: str) -> bool:
        setup = self._listener.setup
        return group in setup.read and (group in setup.newsreaders or self.is_own_user)

    async def run(self) -> None:
        self._idle.deadline = trio.current_time() + limits.NNTP_IDLE
        with self._idle:
            await self.send([GREETING])
            await self._converse()

    async def _converse(self) -> None:
        while not self._session.is_over and (data := await self._receive()):
            self._note_activity()
            self.peers = self._listener.peers_at(self.address)
            steps = self._session.receive(data)
            if peer := self._session.feeding:
                self.fed_as = peer
                self._listener.standing(peer).become("up")
                self._listener.standing(peer).bytes_received += len(data)
            arrivals = [step for step in steps if isinstance(step, Arrival)]
            await self.send(self._answers(steps, await self._listener.admit(arrivals) if arrivals else []))
            self._reading.look_ahead()

    async def _receive(self) -> bytes:
        size = _FED_BYTES if self.fed_as else _ASKED_BYTES
        if time.monotonic() < self._turn_ends:
            with suppress(BlockingIOError):
                return self._socket.recv(size)
        await trio.lowlevel.wait_readable(self._socket)
        self._turn_ends = time.monotonic() + _TURN
        return self._socket.recv(size)

    def _note_activity(self) -> None:
        if (deadline := trio.current_time() + limits.NNTP_IDLE) > self._idle.deadline + 1:
            self._idle.deadline = deadline
            self._listener.newsreaders.refresh(self.end)

    def _answers(self, steps: Sequence[Step], verdicts: Iterable[Refusal | None]) -> Iterator[bytes]:
        verdicts = iter(verdicts)
        for step in steps:
            if isinstance(step, Arrival):
                yield (answer := self._session.answer(step, next(verdicts)))
                if answer.startswith(b"400"):
                    return
            else:
                yield from [step] if isinstance(step, bytes) else step

    async def send(self, pieces: Iterable[bytes]) -> None:
        burst = bytearray()
        for count, piece in enumerate(pieces, 1):
            burst += piece
            if len(burst) >= _BURST_BYTES or not count % _BURST_PIECES:
                await self._flush(burst)
                await trio.lowlevel.checkpoint()
                burst = bytearray()
        if burst:
            await self._flush(burst)

    async def _flush(self, burst: bytearray) -> None:
        unsent = memoryview(burst)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)
                self._note_activity()
        if self.fed_as:
            self._listener.standing(self.fed_as).bytes_sent += len(burst)
