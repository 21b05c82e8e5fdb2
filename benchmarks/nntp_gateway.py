"""The NNTP gateway beside INN: feeding, being fed and being read, with the same articles and far end.

Each figure is products a second. `python -m benchmarks.nntp_gateway` prints them all.
"""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from threading import Event, Thread
from typing import Any, NamedTuple

from benchmarks import inn, namespaces, sites
from benchmarks.sites import GROUP, MB
from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.gateways.nntp.outgoing import chunks_per_article
from relay.gateways.nntp.wire import END, Splitter
from relay.words import parse_address

WORKLOADS = {"2KB": (2000, 20_000), "100KB": (100_000, 2000), "20MB": (20 * MB, 10)}

_ROOM = 400 * MB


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
        wait_until(lambda: len(self.articles) >= count, f"{count} articles", 15)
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


def _feed(address: str, articles: Sequence[Article]) -> None:
    if set(stream_to(address, articles)) != {239}:
        raise RelayError(f"{address} refused articles.")


def _read_seconds(address: str, count: int) -> float:
    """One article at a time, as newsreaders ask."""
    with _connected(address) as (connection, splitter):
        for command in (b"MODE READER", b"GROUP " + GROUP.encode()):
            connection.sendall(command + b"\r\n")
            _next(connection, splitter, splitter.line)
        started = time.monotonic()
        for number in range(1, count + 1):
            connection.sendall(b"ARTICLE %d\r\n" % number)
            if not (status := _next(connection, splitter, splitter.line)).startswith(b"220"):
                raise RelayError(f"{address} says {status!r}.")
            _next(connection, splitter, splitter.block)
        return time.monotonic() - started


class Bench:
    """A site that holds a backlog, and has fed it to a sink."""

    def __init__(self, bed: sites.Testbed, size: int, count: int, *, singly: bool) -> None:
        self._bed, self._count = bed, count
        self._origin = sites.add_site(bed, "origin", _ROOM)
        self._origin.start()
        sites.fill(self._origin, sites.uniform(size, count), singly=singly)
        target, self._port = bed.free_address(), bed.free_address()
        sink = Sink(target)
        self._origin.configure(
            nntp={"listen": self._port, "peers": [{"address": target, "send": sites.WANT}]}
        )
        parts = -(-size // (limits.CHUNK_BYTES * chunks_per_article(inn.STOCK_ARTICLE_BYTES)))
        self.relay_out = count / sink.seconds_for(count * parts)
        self._articles = sink.articles

    def relay_in(self) -> float:
        """Until the last product is in the queue."""
        site, port = sites.add_site(self._bed, "destination", _ROOM), self._bed.free_address()
        site.configure(nntp={"listen": port, "peers": [{"address": "127.0.0.1", "accept": "*"}]})
        site.start()
        wait_until(lambda: site.status()["workers"]["nntp"].get("listen"), "the gateway to listen")
        expected, started = site.count() + self._count, time.time()
        _feed(port, self._articles)
        sites.await_count(site, expected)
        return self._count / (sites.delivered(self._origin, site)[-1][1].received - started)

    def relay_read(self) -> float:
        return self._count / _read_seconds(self._port, len(self._articles))

    def inn(self) -> dict[str, float]:
        """It is fed while its own peer is silent, so that innfeed has a backlog too."""
        address, target = self._bed.free_address(), self._bed.free_address()
        sink = Sink(target)
        with inn.running("inn.test", address, [GROUP], {"sink.test": target}, buffer_bytes=_ROOM):
            started = time.monotonic()
            _feed(address, self._articles)
            seconds = {"in": time.monotonic() - started, "read": _read_seconds(address, len(self._articles))}
            seconds["out"] = sink.seconds_for(len(self._articles))
        return {way: self._count / each for way, each in seconds.items()}


def rate(
    way: str, size: int, count: int, directory: Path, *, of_inn: bool = False, singly: bool = False
) -> float:
    """`way` is in, out or read."""
    with _bench(directory, size, count, singly) as bench:
        if of_inn:
            return bench.inn()[way]
        return bench.relay_in() if way == "in" else bench.relay_read() if way == "read" else bench.relay_out


@contextmanager
def _bench(directory: Path, size: int, count: int, singly: bool) -> Iterator[Bench]:
    namespaces.isolate()
    # innfeed finds no peer if the only address is 127.0.0.1.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    with sites.sandbox(directory) as bed:
        yield Bench(bed, size, count, singly=singly)
        for site in bed.sites:
            site.stop()  # A killed daemon's gateway would still be writing while its folder is removed.


def main(names: Sequence[str]) -> None:
    workloads = {name: (*each, False) for name, each in WORKLOADS.items()} | {"trickled": (2000, 4000, True)}
    for name in names or workloads:
        with _bench(Path(gettempdir()), *workloads[name]) as bench:
            ours = {"out": bench.relay_out, "in": bench.relay_in(), "read": bench.relay_read()}
            for way, theirs in bench.inn().items():
                print(
                    f"{name:9}{way:5} relay {ours[way]:9,.1f}  INN {theirs:9,.1f}  {ours[way] / theirs:.2f}x"
                )


if __name__ == "__main__":
    main(sys.argv[1:])
