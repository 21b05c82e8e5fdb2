"""Running nodes on trio: the sockets and the time that their logic does without."""

import math
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

import trio
from OpenSSL import SSL

from relay import limits
from relay.errors import Refusal
from relay.peer.clock import Clock
from relay.peer.connection import BROKEN, Connection
from relay.peer.context import Context
from relay.peer.dialling import Dial
from relay.peer.link import Link
from relay.peer.lobby import Lobby
from relay.peer.messages import Frame, Hello, State
from relay.peer.node import Node
from relay.peer.timekeeper import Timekeeper
from relay.trust.certificates import dialler_context, listener_key
from relay.words import format_address, parse_address

_FAREWELL_WAIT = 0.5


class Driver:
    def __init__(self, nursery: trio.Nursery, timekeeper: Timekeeper) -> None:
        # Once it has freed a block this large, glibc stops handing each bundle's memory back to the kernel.
        bytes(4 * limits.MIB)
        self.clock = Clock(trio.current_time(), timekeeper.read(), timekeeper.steps)
        self.after_events: Callable[[], None] = lambda: None
        self._nursery = nursery
        self._timekeeper = timekeeper
        self._dialler_context = dialler_context()
        self._strangers = Lobby(limits.HANDSHAKES)
        self._connections = 0
        self._sleep = trio.CancelScope()
        self.clock.on_earlier_deadline = self._reschedule
        nursery.start_soon(self._keep_time)

    def read_clock(self) -> None:
        """Call this before anything that a node is told."""
        self.clock.now, self.clock.wall = trio.current_time(), self._timekeeper.read()

    def _reschedule(self) -> None:
        self._sleep.deadline = self.clock.deadline

    async def _keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self.clock.deadline) as self._sleep:
                await trio.sleep_forever()
            self.read_clock()
            self.clock.fire()
            self.after_events()

    def start(self, context: Context) -> Node:
        def request(dial: Dial) -> None:
            self._nursery.start_soon(self._probe if dial.probe else self._dial, node, dial.address)

        node = Node(context, request)
        return node

    async def _probe(self, node: Node, address: str) -> None:
        round_trip, started = None, trio.current_time()
        with trio.move_on_after(limits.PROBE_WAIT), suppress(OSError, UnicodeError):
            async with await trio.open_tcp_stream(*parse_address(address)):
                round_trip = trio.current_time() - started
        self.read_clock()
        node.dialler.probed(address, round_trip)

    async def _dial(self, node: Node, address: str) -> None:
        connection = None
        try:
            with trio.fail_after(limits.HANDSHAKE_WAIT):
                stream = await trio.open_tcp_stream(*parse_address(address))
                connection = Connection(stream, self._dialler_context, dialled=True)
                await connection.handshake()
                key = listener_key(connection.tls)
        except (*BROKEN, UnicodeError, trio.TooSlowError, Refusal) as error:
            self.read_clock()
            node.dialler.unreachable(address, explain(error))
            self.after_events()
        else:
            self.read_clock()
            await self._carry(node, node.dialled(address, key), connection, [])
        finally:
            if connection:
                connection.close()

    async def serve(
        self, nodes: Mapping[bytes, Node], context: SSL.Context, stream: trio.SocketStream
    ) -> None:
        """Take an incoming connection. `nodes` is by network, with the site's own first."""
        with trio.CancelScope(relative_deadline=limits.HANDSHAKE_WAIT) as stranger:
            try:
                host, port = stream.socket.getpeername()[:2]
                self._strangers.enter(stranger.cancel, host)
                with closing(Connection(stream, context, dialled=False)) as connection:
                    await connection.handshake()
                    while not (frames := await connection.receive(limits.HANDSHAKE_FRAME_BYTES)):
                        pass
                    network = frames[0].message.network if isinstance(frames[0].message, Hello) else b""
                    node = nodes.get(network) or next(iter(nodes.values()))
                    self.read_clock()
                    await self._carry(
                        node, node.accepted(format_address(host, port)), connection, frames, stranger
                    )
            except (*BROKEN, Refusal):
                pass  # Probes and port scans end here, and are not worth a line.
            finally:
                self._strangers.leave(stranger.cancel)

    async def _carry(
        self,
        node: Node,
        link: Link,
        connection: Connection,
        frames: list[Frame],
        stranger: trio.CancelScope | None = None,
    ) -> None:
        self._connections += 1
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, node, link, connection, nursery.cancel_scope)
                try:
                    while link.state is not State.CLOSED:
                        for frame in frames:
                            node.receive(link, frame)
                        node.grant_credit(link)
                        link.wire_received = connection.received
                        if stranger and link.is_open:
                            self._strangers.leave(stranger.cancel)
                            stranger.deadline, stranger = math.inf, None
                        self.after_events()
                        frames = await connection.receive(link.frame_limit)
                        self.read_clock()
                except Refusal as refusal:
                    node.close(link, refusal)
                except BROKEN as error:
                    self.read_clock()
                    node.lost(link, explain(error))
        finally:
            self._connections -= 1
            node.lost(link, "the link was given up")
            self.after_events()

    async def _write(self, node: Node, link: Link, connection: Connection, scope: trio.CancelScope) -> None:
        awake = trio.Event()

        def wake() -> None:
            awake.set()
            if link.state is State.CLOSED:
                scope.deadline = min(scope.deadline, trio.current_time() + _FAREWELL_WAIT)

        link.wake = wake
        try:
            while True:
                self.read_clock()
                awake, closed = trio.Event(), link.state is State.CLOSED
                await connection.send(node.take(link))
                link.wire_sent = connection.sent
                if closed:
                    return  # The other end reads why, and closes. Closing first could discard that.
                await (connection.wait_for_room() if awake.is_set() else awake.wait())
        except BROKEN:
            # The reader finds the connection broken too, once it has read what the peer last said.
            scope.deadline = min(scope.deadline, trio.current_time() + _FAREWELL_WAIT)

    async def farewell(self) -> None:
        """Give stopped nodes a moment to tell their peers."""
        with trio.move_on_after(_FAREWELL_WAIT):
            while self._connections:  # noqa: ASYNC110
                await trio.sleep(0.005)


def explain(error: BaseException) -> str:
    while isinstance(error.__cause__ or error, BaseExceptionGroup) or isinstance(error.__cause__, OSError):
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error
    match error:
        case trio.TooSlowError():
            return "no answer; check the address and any firewall"
        case socket.gaierror() | UnicodeError():
            return "its name cannot be looked up; check the spelling"
        case ConnectionRefusedError():
            return "connection refused; check that relayd runs there, and listens on that address"
        case SSL.SysCallError() | SSL.ZeroReturnError():
            return "the connection was closed"
        case SSL.Error():
            causes = ", ".join(cause[-1] for cause in error.args[0])
            if causes and "eof" not in causes:
                return f"TLS failed ({causes}); check the port"
            return "the connection was closed"
        case OSError():
            return os.strerror(error.errno).lower() if error.errno else str(error.strerror or error)
    return str(error)
