"""Accepting connections, within bounds, and handing each to hypercorn."""

import logging
import ssl
from collections import Counter
from functools import cache, partial
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from hypercorn.utils import wrap_app
from starlette.types import ASGIApp

from relay import limits
from relay.errors import Reason, RelayError
from relay.local.ports import adopted, is_own_user, listen_on
from relay.peer.lobby import Lobby
from relay.reports import Report
from relay.web.setup import Listener
from relay.words import plain_address


class Server:
    """hypercorn's own loop has no ceiling on connections, and cannot move or change its certificate."""

    def __init__(self, app: ASGIApp, report: Report, nursery: trio.Nursery) -> None:
        self._app = wrap_app(cast(Any, app), 0, "asgi")
        self._report = report
        self._nursery = nursery
        self._config = _configuration()
        self._address: str | None = None
        self._accepting = trio.CancelScope()
        self._listener: trio.SocketListener | None = None
        self._tls: ssl.SSLContext | None = None
        self._connections: set[_Connection] = set()
        self._lobby = Lobby(limits.WEB_CONNECTIONS)
        self._by_address: Counter[object] = Counter()

    async def listen(self, wanted: Listener) -> None:
        """Connections that are open stay open."""
        tls = _tls_context(wanted)
        if wanted.address != self._address:
            if self._listener:
                self._accepting.cancel()
                await self._listener.aclose()
            self._address = self._listener = None
            self._listener, self._address, self._accepting = _bind(wanted), wanted.address, trio.CancelScope()
            self._nursery.start_soon(self._accept, self._listener, self._accepting)
        self._tls = tls

    def hang_up(self) -> None:
        for connection in self._connections:
            connection.end()

    async def _accept(self, listener: trio.SocketListener, scope: trio.CancelScope) -> None:
        with scope:
            await trio.serve_listeners(self._attend, [listener], handler_nursery=self._nursery)

    async def _attend(self, stream: trio.SocketStream) -> None:
        try:
            address = plain_address(stream.socket.getpeername()[0])
        except OSError:
            return
        crowding = self._by_address[address] >= limits.WEB_CONNECTIONS_PER_ADDRESS
        if self._lobby.is_full_of(str(address)) or (crowding and not address.is_loopback):
            self._report(Reason.FULL, f"too many web connections; one from {address} was closed", 1)
            return
        connection = _Connection(stream, self._lobby)
        self._lobby.enter(connection.end, str(address))
        self._connections.add(connection)
        self._by_address[address] += 1
        try:
            await self._converse(connection)
        except Exception as error:  # noqa: BLE001  One caller's nonsense must not end the others' downloads.
            self._report(Reason.MALFORMED, f"a web connection from {address} failed: {error!r:.200}", 1)
        finally:
            self._connections.remove(connection)
            self._lobby.leave(connection.end)
            self._by_address -= Counter([address])

    async def _converse(self, connection: "_Connection") -> None:
        stream: Any = connection
        if self._tls:
            stream = trio.SSLStream(connection, self._tls, server_side=True, https_compatible=True)
        # Asked only when a request needs it, since the kernel lists every socket to answer.
        state = ConnectionState({"is_own_user": cache(partial(is_own_user, connection.socket))})
        with connection.progress:
            await _Conversation(self._app, self._config, WorkerContext(None), state, stream).run()


class _Conversation(TCPServer):
    async def _read_data(self) -> None:
        # hypercorn's HTTP/2 buffers a whole answer for a slow caller, and no setting turns it off.
        cast(Any, self.protocol.protocol)._check_protocol = _ignore_upgrade
        await super()._read_data()
        # Or a connection that the caller has closed would keep its place until the idle timeout.
        await self.context.terminated.set()


async def _ignore_upgrade(_: object) -> None:
    pass


class _Connection(trio.abc.Stream):
    """It lasts only while answers keep leaving."""

    def __init__(self, stream: trio.SocketStream, lobby: Lobby) -> None:
        self._stream = stream
        self._lobby = lobby
        self.socket = stream.socket
        self.progress = trio.move_on_after(limits.WEB_STALL)

    def end(self) -> None:
        """hypercorn shields what it is sending from cancellation."""
        self.socket.close()
        self.progress.cancel()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with trio.move_on_after(limits.WEB_STALL) as sending:
            await self._stream.send_all(data)
        if sending.cancelled_caught:
            self.socket.close()
            raise trio.BrokenResourceError
        self.progress.relative_deadline = limits.WEB_STALL
        self._lobby.refresh(self.end)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _configuration() -> Config:
    config = Config()
    config.keep_alive_timeout = config.ssl_handshake_timeout = limits.WEB_IDLE
    config.keep_alive_max_requests = 2**31
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    return config


def _bind(wanted: Listener) -> trio.SocketListener:
    try:
        bound = listen_on((wanted.host, wanted.port), limits.WEB_CONNECTIONS)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise RelayError(
            f"Cannot listen on {wanted.address}: {cause}. Change listen in the [web] table, or --web."
        ) from None
    return adopted(bound)


def _tls_context(wanted: Listener) -> ssl.SSLContext | None:
    if not wanted.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(wanted.certificate, wanted.key, password="")
    except OSError as error:
        files = " and ".join(str(each) for each in (wanted.certificate, wanted.key) if each)
        cause = "they are not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise RelayError(
            f"Cannot load a certificate and its key from {files}: {cause}. "
            "Give PEM files that relayd can read, with no passphrase."
        ) from None
    return context
