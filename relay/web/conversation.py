"""One connection's requests, in turn. h11 reads and writes the HTTP, and the application answers."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from functools import cache, partial
from urllib.parse import unquote

import h11
import trio
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Scope

from relay import limits
from relay.local.ports import is_own_user


class Conversation:
    """It lasts only while requests keep coming, and answers keep leaving."""

    def __init__(self, stream: trio.SocketStream, tls: ssl.SSLContext | None) -> None:
        self.on_progress: Callable[[], None] = lambda: None
        self._stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True) if tls else stream
        self._state = {"is_own_user": cache(partial(is_own_user, stream.socket))}
        self._http = h11.Connection(h11.SERVER)
        self._patience = trio.CancelScope()
        self._unsent = b""
        self._wants_body = True

    def end(self) -> None:
        self._patience.cancel()

    async def run(self, app: ASGIApp) -> None:
        with self._patience, suppress(trio.BrokenResourceError):
            try:
                await self._answer_all(app)
            except h11.RemoteProtocolError as error:
                status = error.error_status_hint
                cause = "The headers are too long." if status == 431 else "That is not an HTTP/1 request."
                refusal = PlainTextResponse(f"{cause}\n", status)
                await refusal({"type": "http"}, _no_body, self._send)
            await self._stream.aclose()

    async def _answer_all(self, app: ASGIApp) -> None:
        while request := await self._next_request():
            self._patience.relative_deadline = limits.WEB_STALL
            await app(self._scope_of(request), _no_body, self._send)
            if not (self._http.our_state is self._http.their_state is h11.DONE):
                return
            self._http.start_next_cycle()

    async def _next_request(self) -> h11.Request | None:
        """No address takes a body, so any is passed over."""
        self._patience.relative_deadline = limits.WEB_IDLE
        request, self._wants_body = None, True
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                self._http.receive_data(bytes(await self._stream.receive_some()))
            elif isinstance(event, h11.Request):
                request, self._wants_body = event, event.method != b"HEAD"
        return request

    def _scope_of(self, request: h11.Request) -> Scope:
        path, _, query = request.target.partition(b"?")
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": request.http_version.decode(),
            "method": request.method.decode(),
            "path": unquote(path),
            "query_string": query,
            "headers": list(request.headers),
            "state": self._state,
        }

    async def _send(self, message: Message) -> None:
        """The headers wait for the first piece of the body, and leave with it."""
        if message["type"] == "http.response.start":
            headers = [*message["headers"], ("date", formatdate(usegmt=True))]
            self._unsent = self._http.send(h11.Response(status_code=message["status"], headers=headers))
            return
        data, self._unsent = self._unsent, b""
        if self._wants_body:
            data += self._http.send(h11.Data(message["body"]))
        if not message.get("more_body"):
            data += self._http.send(h11.EndOfMessage())
        await self._stream.send_all(data)
        self._patience.relative_deadline = limits.WEB_STALL
        self.on_progress()


async def _no_body() -> Message:
    return {"type": "http.request"}
