"""A TLS connection on a non-blocking socket.

OpenSSL is given memory to work on, since on a socket it makes two calls for each 16 KB. It is called
directly where pyOpenSSL would allocate and copy for each record.
"""

import os
import select
import socket
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter

import trio
from OpenSSL import SSL
from OpenSSL._util import ffi, lib, no_zero_allocator
from trio.lowlevel import wait_readable, wait_writable

from relay import limits, linux
from relay.codec.frames import FrameReader
from relay.peer.messages import Frame
from relay.product import Buffer

_RECORD_BYTES = 16 * limits.KIB
_PIECE_BYTES = 4 * _RECORD_BYTES  # OpenSSL keeps as much memory as it has ever encrypted at once.
_WRITE_BYTES = 4 * _PIECE_BYTES
_TURN = 0.001  # How long a busy connection reads before it lets other tasks run.

BROKEN = OSError, SSL.Error
"""What a connection raises when it ends."""


class Connection:
    def __init__(self, stream: trio.SocketStream, context: SSL.Context, *, dialled: bool) -> None:
        self.sent = self.received = 0
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, linux.TCP_NOTSENT_LOWAT, _RECORD_BYTES)
        self.tls = SSL.Connection(context, None)
        lib.SSL_clear_mode(self.tls._ssl, lib.SSL_MODE_ENABLE_PARTIAL_WRITE)  # Or each record takes a call.
        (self.tls.set_connect_state if dialled else self.tls.set_accept_state)()
        self._reader = FrameReader(limits.HANDSHAKE_FRAME_BYTES)
        self._is_all_received = self._is_all_decrypted = False
        self._unencrypted: list[Buffer] = []
        self._unsent = memoryview(b"")
        self._turn_ends = self._writing_ends = 0.0
        self._room = select.poll()
        self._room.register(self._socket, select.POLLOUT)

    async def handshake(self) -> None:
        while True:
            try:
                self.tls.do_handshake()
                return await self._send_handshake()
            except SSL.WantReadError:
                await self._send_handshake()
            await wait_readable(self._socket)
            self._receive(_RECORD_BYTES)

    async def _send_handshake(self) -> None:
        with suppress(SSL.WantReadError):
            self._unsent = memoryview(self.tls.bio_read(_PIECE_BYTES))
        await self.finish_writing()

    async def receive(self, frame_limit: int) -> list[Frame]:
        await self.wait_to_read()
        return self.read(frame_limit)

    async def wait_to_read(self) -> None:
        if self._is_all_received and self._is_all_decrypted:
            await wait_readable(self._socket)
        else:
            await trio.lowlevel.checkpoint()
        self._turn_ends = perf_counter() + _TURN

    @property
    def may_read_on(self) -> bool:
        """Whether more may be waiting, and this connection's turn is not over."""
        return not (self._is_all_received and self._is_all_decrypted) and perf_counter() < self._turn_ends

    def read(self, frame_limit: int) -> list[Frame]:
        """The frames that the next bytes complete, which may be none."""
        self._reader.limit = frame_limit
        if self._is_all_decrypted:
            self._receive(frame_limit // 8)
        count = self._decrypt(self._reader.space)
        self.received += count
        return [Frame.decode(head, body) for head, body in self._reader.filled(count)]

    def _receive(self, most: int) -> None:
        self._is_all_received = True
        try:
            data = self._socket.recv(most)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionResetError
        self._lend(data)
        self._is_all_received = len(data) < most

    def _lend(self, data: bytes) -> None:
        """OpenSSL must have taken all that it was lent before. `bio_write` would clear a buffer, and copy."""
        self._lent = ffi.from_buffer(data)  # OpenSSL holds only its address.
        source = lib.BIO_new_mem_buf(self._lent, len(data))
        lib.BIO_set_mem_eof_return(source, -1)
        lib.SSL_set_bio(self.tls._ssl, source, self.tls._from_ssl)

    def _decrypt(self, space: memoryview) -> int:
        ssl, start, size, filled = self.tls._ssl, ffi.from_buffer(space), len(space), 0
        while filled < size and (count := lib.SSL_read(ssl, start + filled, size - filled)) > 0:
            filled += count
        self._is_all_decrypted = filled < size
        if filled < size and lib.SSL_get_error(ssl, count) != lib.SSL_ERROR_WANT_READ:
            self.tls._raise_ssl_error(ssl, count)
        return filled

    async def send(self, frames: Sequence[Frame]) -> None:
        self.write(frames)
        await self.finish_writing()

    def write(self, frames: Sequence[Frame]) -> bool:
        """Say whether the kernel took it all. If not, `finish_writing` must come next."""
        size = 0
        for buffer in _joined(frames):
            view, size = memoryview(buffer), size + len(buffer)
            self._unencrypted += [view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES)]
        if size >= 2 * _RECORD_BYTES:
            # What the kernel has taken cannot be overtaken by an urgent product, so it may hold one batch.
            self._socket.setsockopt(socket.IPPROTO_TCP, linux.TCP_NOTSENT_LOWAT, size // 2)
        self.sent += size
        return self._write_on()

    def _write_on(self) -> bool:
        while self._unsent or self._unencrypted:
            self._unsent = self._unsent or self._encrypt()
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                return False
        self._unsent = memoryview(b"")  # An empty view would keep its buffer.
        return True

    def _encrypt(self) -> memoryview:
        records, size = no_zero_allocator("char[]", _WRITE_BYTES + 2 * _PIECE_BYTES), 0
        while self._unencrypted and size < _WRITE_BYTES:
            self.tls.send(self._unencrypted.pop(0))
            size += lib.BIO_read(self.tls._from_ssl, records + size, 2 * _PIECE_BYTES)
        return memoryview(ffi.buffer(records, size))

    async def finish_writing(self) -> None:
        while not self._write_on():
            await wait_writable(self._socket)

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


def _joined(frames: Sequence[Frame]) -> list[Buffer]:
    """Small frames are copied to share a record with their neighbours."""
    buffers: list[Buffer] = [small := bytearray()]
    for frame in frames:
        small += frame.start()
        if len(frame.body) < _RECORD_BYTES:
            small += frame.body
        else:
            buffers += frame.body, (small := bytearray())
    return buffers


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
        case ConnectionError() | SSL.SysCallError() | SSL.ZeroReturnError():
            return "the connection was closed"
        case SSL.Error():
            return f"TLS failed ({', '.join(cause[-1] for cause in error.args[0])}); check the port"
        case OSError():
            return os.strerror(error.errno).lower() if error.errno else str(error.strerror or error)
    return str(error)
