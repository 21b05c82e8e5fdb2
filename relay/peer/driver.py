"""Running nodes on trio: dialling and taking the connections that their logic does without."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

import trio
from OpenSSL import SSL

from relay import limits
from relay.errors import Refusal
from relay.peer.carrier import FAREWELL_WAIT, Carrier
from relay.peer.connection import BROKEN, Connection, explain
from relay.peer.context import Context
from relay.peer.dialling import Dial
from relay.peer.events import Events
from relay.peer.lobby import Lobby
from relay.peer.messages import Frame, Hello
from relay.peer.node import Node
from relay.peer.timekeeper import Timekeeper
from relay.process import reuse_large_blocks
from relay.trust.certificates import dialler_context, listener_key
from relay.words import format_address, parse_address


class Driver:
    def __init__(self, nursery: trio.Nursery, timekeeper: Timekeeper) -> None:
        reuse_large_blocks()
        self.events = Events(timekeeper)
        self._nursery = nursery
        self._dialler_context = dialler_context()
        self._strangers = Lobby(limits.HANDSHAKES)
        self._connections = 0
        nursery.start_soon(self.events.keep_time)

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
        with self.events:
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
            with self.events:
                node.dialler.unreachable(address, explain(error))
        else:
            self.events.read_clock()
            await self._carry(Carrier(self.events, node, node.dialled(address, key), connection), [])
        finally:
            if connection:
                connection.close()

    async def serve(
        self, nodes: Mapping[bytes, Node], context: SSL.Context, stream: trio.SocketStream
    ) -> None:
        """Take an incoming connection. `nodes` is by network, with the site's own first."""

        def welcome() -> None:
            self._strangers.leave(stranger.cancel)
            stranger.deadline = math.inf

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
                    self.events.read_clock()
                    link = node.accepted(format_address(host, port))
                    await self._carry(Carrier(self.events, node, link, connection), frames, welcome)
            except (*BROKEN, Refusal):
                pass  # Probes and port scans end here, and are not worth a line.
            finally:
                self._strangers.leave(stranger.cancel)

    async def _carry(
        self, carrier: Carrier, frames: list[Frame], on_open: Callable[[], None] = lambda: None
    ) -> None:
        self._connections += 1
        try:
            await carrier.run(frames, on_open)
        finally:
            self._connections -= 1

    async def farewell(self) -> None:
        """Give stopped nodes a moment to tell their peers."""
        with trio.move_on_after(FAREWELL_WAIT):
            while self._connections:  # noqa: ASYNC110
                await trio.sleep(0.005)
