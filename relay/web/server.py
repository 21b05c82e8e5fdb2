"""Accepting connections, within bounds, at an address and with a certificate that a reload may change."""

import ssl
from collections import Counter
from functools import partial

import trio
from starlette.types import ASGIApp

from relay import limits
from relay.errors import Reason, RelayError
from relay.local.ports import adopted, listen_on
from relay.peer.lobby import Lobby
from relay.reports import Report
from relay.web.conversation import Conversation
from relay.web.setup import Listener
from relay.words import plain_address


class Server:
    def __init__(self, app: ASGIApp, report: Report, nursery: trio.Nursery) -> None:
        self._app = app
        self._report = report
        self._nursery = nursery
        self._address: str | None = None
        self._accepting = trio.CancelScope()
        self._listener: trio.SocketListener | None = None
        self._tls: ssl.SSLContext | None = None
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
        conversation = Conversation(stream, self._tls)
        conversation.on_progress = partial(self._lobby.refresh, conversation.end)
        self._lobby.enter(conversation.end, str(address))
        self._by_address[address] += 1
        try:
            await conversation.run(self._app)
        except Exception as error:  # noqa: BLE001  One caller's nonsense must not end the others' downloads.
            self._report(Reason.MALFORMED, f"a web connection from {address} failed: {error!r:.200}", 1)
        finally:
            self._lobby.leave(conversation.end)
            self._by_address -= Counter([address])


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
