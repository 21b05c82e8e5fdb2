"""A link on a socket, driven by one thread."""

import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.ldm.protocol.rpc import Link
from relay.gateways.ldm.protocol.sending import Sender
from relay.polling import wait_for
from relay.words import cause_of, format_duration

_ANY_INPUT = select.POLLIN | select.POLLHUP | select.POLLERR
_GATHER = 0.25  # While there is a backlog, products share bundles, and wait this long at most.
_YIELD_INTERVAL = 0.5
_GATHERED_PIECES = 64  # More than these are small ones, and quicker to join than to list for the kernel.


class Connection:
    """Raises OSError if the connection is lost, and Refusal if the other side misbehaves or falls silent."""

    def __init__(self, stream: socket.socket, patience: float = limits.LDM_REPLY_WAIT) -> None:
        self.link = Link()
        self.socket = stream
        self.patience = patience
        """How long the other side may keep this one waiting."""
        self.bytes_sent = self.bytes_received = 0
        self.heard_at = time.monotonic()
        self._space = memoryview(bytearray(limits.LDM_MESSAGE_BYTES))
        stream.setblocking(False)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def dial(cls, host: str, port: int, patience: float = limits.LDM_REPLY_WAIT) -> Self:
        return cls(socket.create_connection((host, port), min(patience, limits.LDM_CONNECT_WAIT)), patience)

    def receive(self) -> bool:
        """Give the link what has arrived, without waiting. Say whether anything had."""
        try:
            count = self.socket.recv_into(self._space)
        except BlockingIOError:
            return False
        if not count:
            raise ConnectionResetError(0, "it closed the connection")
        # LDM holds a small write back until the one before is acknowledged, which would take 40 ms.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self.bytes_received += count
        self.link.receive(self._space[:count])
        self.heard_at = time.monotonic()
        if count == len(self._space) < limits.LDM_BUFFER_BYTES:
            self._space = memoryview(bytearray(limits.LDM_BUFFER_BYTES))
        return True

    def flush(self, *, reading: bool = False) -> None:
        """Send the link's output. A side that makes calls must go on `reading`, or both could block."""
        while pieces := self.link.output:
            self.link.output = []
            if len(pieces) > _GATHERED_PIECES:
                pieces = [b"".join(pieces)]
            while pieces:
                with suppress(BlockingIOError):
                    sent = self.socket.sendmsg(pieces, (), socket.MSG_NOSIGNAL)
                    self.bytes_sent += sent
                    while pieces and sent >= len(pieces[0]):
                        sent -= len(pieces.pop(0))
                    if sent:
                        pieces[0] = memoryview(pieces[0])[sent:]
                if pieces:
                    self._await_room(reading and not self.link.output)

    def _await_room(self, reading: bool) -> None:
        deadline = time.monotonic() + self.patience
        while (left := deadline - time.monotonic()) > 0:
            events = self._poll(select.POLLOUT | reading * select.POLLIN, left)
            if events & ~select.POLLIN:
                return
            if events:
                self.receive()
                reading = not self.link.output
        raise Refusal(Reason.SILENT, f"it has read nothing for {format_duration(self.patience)}")

    def wait(self, timeout: float, also: int | None = None) -> bool:
        """Until the socket, or another descriptor, is readable. Say whether the socket is."""
        return bool(self._poll(select.POLLIN, timeout, also) & _ANY_INPUT)

    def check_silence(self) -> None:
        if time.monotonic() > self.heard_at + self.patience:
            raise Refusal(Reason.SILENT, f"it has said nothing for {format_duration(self.patience)}")

    def listen(self) -> None:
        """Wait for the other side's next calls, and answer them."""
        self.wait(self.patience)
        if not self.receive():
            self.check_silence()
        self.flush()

    def converse(self, until: Callable[[], object]) -> None:
        """Send and receive until a condition holds."""
        self.flush(reading=True)
        deadline = time.monotonic() + self.patience
        while not until():
            if (left := deadline - time.monotonic()) <= 0:
                raise Refusal(Reason.SILENT, f"it has not answered for {format_duration(self.patience)}")
            if self.wait(left):
                self.receive()
                self.flush(reading=True)

    def pour(self, dispatch: Callable[[float], object]) -> Iterator[None]:
        """Take in products without end, and yield about twice a second.

        `dispatch` is to pass on those that have waited so long, which is all of them unless more are coming.
        """
        yielded_at = time.monotonic()
        while True:
            is_busy = self.receive()
            self.flush()
            dispatch(_GATHER if is_busy else 0.0)
            if time.monotonic() > yielded_at + _YIELD_INTERVAL:
                yield
                yielded_at = time.monotonic()
            if not is_busy and not self.wait(_YIELD_INTERVAL):
                self.check_silence()

    def carry_out(self, sender: Sender, steps: Iterator[None]) -> None:
        for _ in steps:
            self.converse(until=lambda: not sender.is_waiting)

    def _poll(self, events: int, timeout: float, also: int | None = None) -> int:
        descriptor = self.socket.fileno()
        return wait_for([(descriptor, events), (also, select.POLLIN)], timeout).get(descriptor, 0)

    def interrupt(self) -> None:
        """From any thread: make whatever its own thread is doing with it fail."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()


def describe(error: Exception) -> str:
    """Why a connection ended, as a clause."""
    if isinstance(error, Refusal):
        return error.detail
    return cause_of(error) if isinstance(error, OSError) else str(error).removesuffix(".")
