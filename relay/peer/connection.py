"""A TLS connection on a non-blocking socket, which is about 1.6 times as fast as `trio.SSLStream`."""

import socket
import ssl
from collections.abc import Callable, Iterable
from typing import TypeVar

import trio
from trio.lowlevel import wait_readable, wait_writable

from relay import limits
from relay.codec.frames import FrameReader
from relay.peer.messages import Frame
from relay.product import Buffer

_UNSENT_BYTES = 32 * limits.KIB
_JOINED_BYTES = 32 * limits.KIB  # Smaller bodies are copied to share a write with their neighbours.
_READ_BYTES = limits.MIB

T = TypeVar("T")


class Connection:
    def __init__(self, stream: trio.SocketStream, context: ssl.SSLContext) -> None:
        self.sent = self.received = 0
        plain = socket.socket(fileno=stream.socket.detach())
        plain.setblocking(False)
        # What the kernel has taken can no longer be overtaken by an urgent product.
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        listening = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._socket = context.wrap_socket(plain, server_side=listening, do_handshake_on_connect=False)
        self._reader = FrameReader(limits.HANDSHAKE_FRAME_BYTES)
        self._drained = False

    async def handshake(self) -> bytes:
        """Return the listener's certificate, if this is the dialler."""
        await self._patiently(self._socket.do_handshake)
        return self._socket.getpeercert(binary_form=True) or b""

    async def _patiently(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                await wait_readable(self._socket)
            except ssl.SSLWantWriteError:
                await wait_writable(self._socket)

    async def receive(self, frame_limit: int) -> list[Frame]:
        """The frames that the next bytes complete, which may be none."""
        reader, read = self._reader, self._socket.read
        reader.limit = frame_limit
        if self._drained:
            await wait_readable(self._socket)
        else:
            await trio.lowlevel.checkpoint()
        self._drained, start = False, self.received
        while self.received - start < _READ_BYTES:
            space = reader.space
            try:
                count: int = read(len(space), space)  # type: ignore[assignment]
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                self._drained = True
                break
            if not count:
                raise ConnectionResetError(0, "the connection was closed")
            self.received += count
            if frames := reader.filled(count):
                self._drained = count < 16 * limits.KIB and not self._socket.pending()
                return [Frame.decode(*frame) for frame in frames]
        return []

    async def send(self, frames: Iterable[Frame]) -> None:
        small: list[Buffer] = []
        for frame in frames:
            small.append(frame.start())
            if len(frame.body) < _JOINED_BYTES:
                small.append(frame.body)
            else:
                await self._write(b"".join(small))
                await self._write(frame.body)
                small.clear()
        if small:
            await self._write(b"".join(small))

    async def _write(self, data: Buffer) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await self._patiently(lambda: self._socket.write(rest)) :]  # noqa: B023
        self.sent += len(data)

    async def wait_for_room(self) -> None:
        await wait_writable(self._socket)

    def close(self) -> None:
        self._socket.close()
