"""A TLS connection on a non-blocking socket, which spares the copies that `trio.SSLStream` makes."""

import select
import socket
from collections.abc import Sequence
from time import perf_counter

import trio
from OpenSSL import SSL
from OpenSSL._util import ffi, lib
from trio.lowlevel import wait_readable, wait_writable

from relay import limits
from relay.codec.frames import FrameReader
from relay.peer.messages import Frame
from relay.product import Buffer

_RECORD_BYTES = 16 * limits.KIB
_JOINED_BYTES = 32 * limits.KIB  # Smaller bodies are copied to share a write with their neighbours.
_TURN = 0.001  # How long a busy connection reads before it lets other tasks run.

BROKEN = OSError, SSL.Error
"""What a connection raises when it ends."""


class Connection:
    def __init__(self, stream: trio.SocketStream, context: SSL.Context, *, dialled: bool) -> None:
        self.sent = self.received = 0
        plain = socket.socket(fileno=stream.socket.detach())
        plain.setblocking(False)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _RECORD_BYTES)
        self._socket = plain
        self.tls = SSL.Connection(context, plain)
        lib.SSL_clear_mode(self.tls._ssl, lib.SSL_MODE_ENABLE_PARTIAL_WRITE)  # Or each record takes a call.
        (self.tls.set_connect_state if dialled else self.tls.set_accept_state)()
        self._reader = FrameReader(limits.HANDSHAKE_FRAME_BYTES)
        self._drained = False
        self._turn_ends = self._writing_ends = 0.0
        self._room = select.poll()
        self._room.register(plain, select.POLLOUT)

    async def handshake(self) -> None:
        while True:
            try:
                return self.tls.do_handshake()
            except SSL.WantReadError:
                await wait_readable(self._socket)
            except SSL.WantWriteError:
                await wait_writable(self._socket)

    async def receive(self, frame_limit: int) -> list[Frame]:
        """The frames that the next bytes complete, which may be none."""
        self._reader.limit = frame_limit
        if self._drained:
            await wait_readable(self._socket)
        elif perf_counter() > self._turn_ends:
            await trio.lowlevel.checkpoint()
            self._turn_ends = perf_counter() + _TURN
        frames: list[Frame] = []
        while not frames and (count := self._fill(self._reader.space)):
            self.received += count
            frames = [Frame.decode(*frame) for frame in self._reader.filled(count)]
        return frames

    def _fill(self, space: memoryview) -> int:
        """Read records for as long as they are whole ones that fit. A short one ends a write."""
        ssl, start, size = self.tls._ssl, ffi.from_buffer(space), len(space)
        filled = 0
        # pyOpenSSL's `recv_into` allocates and copies for each record, which takes a third longer.
        while (count := lib.SSL_read(ssl, start + filled, size - filled)) > 0:
            filled += int(count)
            if count < _RECORD_BYTES or filled == size:
                break
        else:
            if lib.SSL_get_error(ssl, count) not in (lib.SSL_ERROR_WANT_READ, lib.SSL_ERROR_WANT_WRITE):
                self.tls._raise_ssl_error(ssl, count)
            self._drained = True
            return filled
        self._drained = not self.tls.pending() and filled < _RECORD_BYTES and not self._reader.is_in_frame
        return filled

    async def send(self, frames: Sequence[Frame]) -> None:
        size = sum(len(frame.body) for frame in frames)
        if corked := size >= _JOINED_BYTES:
            # What the kernel has taken cannot be overtaken by an urgent product, so it may hold one batch.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, size // 2)
            # OpenSSL writes a record at a time. Corked, they go to the network in far fewer packets.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
        small: list[Buffer] = []
        for frame in frames:
            small.append(frame.start())
            if len(frame.body) < _JOINED_BYTES:
                small.append(frame.body)
            else:
                await self._write(b"".join(small))
                await self._write(frame.body)
                small.clear()
        await self._write(b"".join(small))
        if corked:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)

    async def _write(self, data: Buffer) -> None:
        while data:
            try:
                self.tls.send(data)  # After a wait, it goes on from where it was.
                break
            except (SSL.WantReadError, SSL.WantWriteError):
                await wait_writable(self._socket)
        self.sent += len(data)

    async def wait_for_room(self) -> None:
        """With one batch a turn, a busy site would take products in faster than it passes them on."""
        if perf_counter() > self._writing_ends or not self._room.poll(0):
            await wait_writable(self._socket)
            self._writing_ends = perf_counter() + 2 * _TURN

    def close(self) -> None:
        self._socket.close()
