"""A TLS connection on a non-blocking socket, which spares the copies that `trio.SSLStream` makes."""

import os
import select
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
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
        self._unwritten: deque[Buffer] = deque()
        self._is_corked = False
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
        await self.wait_to_read()
        return self.read(frame_limit)

    async def wait_to_read(self) -> None:
        if self._drained:
            await wait_readable(self._socket)
        else:
            await trio.lowlevel.checkpoint()
        self._drained, self._turn_ends = False, perf_counter() + _TURN

    @property
    def may_read_on(self) -> bool:
        """Whether more may be waiting, and this connection's turn is not over."""
        return not self._drained and perf_counter() < self._turn_ends

    def read(self, frame_limit: int) -> list[Frame]:
        """The frames that the next bytes complete, which may be none."""
        self._reader.limit = frame_limit
        count = self._fill(self._reader.space)
        self.received += count
        return [Frame.decode(head, body) for head, body in self._reader.filled(count)]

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
        self.write(frames)
        await self.finish_writing()

    def write(self, frames: Sequence[Frame]) -> bool:
        """Say whether the kernel took it all. If not, `finish_writing` must come next."""
        small: list[Buffer] = []
        size = 0
        for frame in frames:
            small.append(frame.start())
            size += len(frame.body)
            if len(frame.body) < _JOINED_BYTES:
                small.append(frame.body)
            else:
                self._unwritten += b"".join(small), frame.body
                small.clear()
        if small:
            self._unwritten.append(b"".join(small))
        if size >= _JOINED_BYTES:
            # What the kernel has taken cannot be overtaken by an urgent product, so it may hold one batch.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, size // 2)
            self._cork(True)
        return self._write_on()

    def _cork(self, is_corked: bool) -> None:
        """OpenSSL writes a record at a time. Corked, they go to the network in far fewer packets."""
        self._is_corked = is_corked
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_corked)

    def _write_on(self) -> bool:
        while self._unwritten:
            try:
                self.tls.send(self._unwritten[0])  # After a wait, it goes on from where it was.
            except (SSL.WantReadError, SSL.WantWriteError):
                return False
            self.sent += len(self._unwritten.popleft())
        if self._is_corked:
            self._cork(False)
        return True

    async def finish_writing(self) -> None:
        while self._unwritten:
            await wait_writable(self._socket)
            self._write_on()

    async def wait_for_room(self) -> None:
        """With one batch a turn, a busy site would take products in faster than it passes them on."""
        if perf_counter() > self._writing_ends or not self._room.poll(0):
            await wait_writable(self._socket)
            self._writing_ends = perf_counter() + 2 * _TURN

    def stop_writing(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def hear_out(self) -> None:
        """Closing with something unread would reset the connection, and could discard what was last sent."""
        with suppress(OSError):
            await wait_readable(self._socket)
            while self._socket.recv(limits.CHUNK_BYTES):
                await wait_readable(self._socket)

    def close(self) -> None:
        self._socket.close()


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
