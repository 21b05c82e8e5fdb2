"""A loopback proxy that gives real connections the delay and bandwidth of simulated ones."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from relay.words import format_address, parse_address
from sims.network import Host

_PIECE_BYTES = 16 * 1024
_READ_AHEAD = 0.01  # Enough to keep the link full when this thread wakes late.


class Proxy:
    """Stands between one dialler and one listener. It adds no loss, and has no congestion window."""

    def __init__(self, dialler: Host, listener: Host, target: str) -> None:
        self._dialler, self._listener, self._target = dialler, listener, parse_address(target)
        self._server = _lean_socket()
        self._server.bind(("127.0.0.1", 0))
        self._server.listen()
        self.address = format_address(*self._server.getsockname())
        _in_background(self._serve)

    def _serve(self) -> None:
        while True:
            near, far = self._server.accept()[0], _lean_socket()
            if far.connect_ex(self._target):
                near.close()
                far.close()
            else:
                _carry(near, far, self._dialler, self._listener)
                _carry(far, near, self._listener, self._dialler)

    def close(self) -> None:
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()


def _lean_socket() -> socket.socket:
    """With little buffer, the sender feels the link's rate."""
    lean = socket.socket()
    lean.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _PIECE_BYTES)
    lean.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return lean


def _carry(source: socket.socket, sink: socket.socket, sender: Host, receiver: Host) -> None:
    in_flight: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
    delay = sender.place.delay_to(receiver.place)

    def read() -> None:
        with suppress(OSError):
            while piece := source.recv(_PIECE_BYTES):
                start = max(time.monotonic(), sender.sending_until)
                sender.sending_until = start + len(piece) / sender.place.rate
                in_flight.put((sender.sending_until + delay, piece))
                _sleep_until(sender.sending_until - _READ_AHEAD)
        in_flight.put((0, b""))

    def write() -> None:
        while (item := in_flight.get())[1]:
            _sleep_until(item[0])
            earliest = receiver.receiving_until + len(item[1]) / receiver.place.rate
            receiver.receiving_until = max(item[0], earliest)
            _sleep_until(receiver.receiving_until)
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_WR)

    _in_background(read)
    _in_background(write)


def _sleep_until(moment: float) -> None:
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


def _in_background(work: Callable[[], None]) -> None:
    def until_closed() -> None:
        with suppress(OSError):
            work()

    Thread(target=until_closed, daemon=True).start()
