"""The far ends of a news server: a feeder, a newsreader, and a server that wants everything."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any, NamedTuple

from benchmarks.workloads import GROUP
from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.gateways.nntp.wire import END, Splitter
from relay.words import parse_address


class Article(NamedTuple):
    message_id: bytes
    text: bytes


class Sink:
    """A news server that wants everything, and keeps it in memory. It answers offers once it is released."""

    def __init__(self, address: str) -> None:
        self.articles: list[Article] = []
        self.released = Event()
        self._times: list[float] = []
        self._port = socket.create_server(parse_address(address))
        Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._port, suppress(OSError):
            while True:
                Thread(target=self._serve, args=self._port.accept()[:1], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        splitter, coming = Splitter(), b""
        with connection, suppress(ConnectionError):
            connection.sendall(b"200 ready\r\n")
            while data := connection.recv(limits.MIB):
                splitter.add(data)
                answers = []
                while isinstance(item := splitter.block() if coming else splitter.line(), bytes):
                    if coming:
                        self.articles.append(Article(coming, item))
                        answers.append(b"239 %b\r\n" % coming)
                        coming = b""
                    elif item.startswith(b"TAKETHIS"):
                        coming = item[9:]
                    else:
                        answers.append(
                            b"238 %b\r\n" % item[6:] if item.startswith(b"CHECK") else b"203 go\r\n"
                        )
                if not data.startswith(b"MODE") and self.released.wait():
                    self._times.append(time.monotonic())
                connection.sendall(b"".join(answers))

    def seconds_for(self, count: int) -> float:
        """From the first offer to the last article."""
        self.released.set()
        wait_until(lambda: len(self.articles) >= count, f"{count} articles", 60)
        self._port.shutdown(socket.SHUT_RDWR)
        return self._times[-1] - self._times[0]


@contextmanager
def _connected(address: str) -> Iterator[tuple[socket.socket, Splitter]]:
    with socket.create_connection(parse_address(address), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        splitter = Splitter()
        _next(connection, splitter, splitter.line)
        yield connection, splitter


def _next(connection: socket.socket, splitter: Splitter, take: Callable[[], Any]) -> bytes:
    while (item := take()) is None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # Or nnrpd stalls for 40 ms.
        if not (data := connection.recv(limits.MIB)):
            raise RelayError("The news server closed the connection.")
        splitter.add(data)
    return bytes(item)


def stream_to(address: str, articles: Sequence[Article]) -> list[int]:
    """Send them all without waiting, and give the code of each answer."""
    data = b"".join(b"TAKETHIS %b\r\n%b%b" % (*article, END) for article in articles)
    with _connected(address) as (connection, splitter), ThreadPoolExecutor(1) as writer:
        connection.sendall(b"MODE STREAM\r\n")
        _next(connection, splitter, splitter.line)
        writer.submit(connection.sendall, data)
        return [int(_next(connection, splitter, splitter.line)[:3]) for _ in articles]


def feed(address: str, articles: Sequence[Article]) -> None:
    if set(stream_to(address, articles)) != {239}:
        raise RelayError(f"{address} refused articles.")


def read(address: str, count: int) -> tuple[float, list[bytes]]:
    """The seconds that it takes to get so many articles one at a time, as newsreaders do, and their texts."""
    with _connected(address) as (connection, splitter):
        for command in (b"MODE READER", b"GROUP " + GROUP.encode()):
            connection.sendall(command + b"\r\n")
            _next(connection, splitter, splitter.line)
        started, texts = time.monotonic(), []
        for number in range(1, count + 1):
            connection.sendall(b"ARTICLE %d\r\n" % number)
            if not (status := _next(connection, splitter, splitter.line)).startswith(b"220"):
                raise RelayError(f"{address} says {status!r}.")
            texts.append(_next(connection, splitter, splitter.block))
        return time.monotonic() - started, texts
