"""INN as a transit server: innd to innd by innfeed, into CNFS, with no overview.

Its log has only milliseconds, so innd names each article that it has stored on a pipe, which is timed.
"""

import os
import time
from collections.abc import Iterator, Sequence
from email.utils import formatdate
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from benchmarks import inn, sites
from benchmarks.page_cache import pin
from benchmarks.systems.node import Action, Node
from benchmarks.systems.pipeline import Pipeline, dial
from benchmarks.workloads import GROUP, MB, Copy, content, copy_of
from relay import limits
from relay.codec import textsafe
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival

_TUNING = {"enableoverview": "false", "icdsynccount": 100_000, "maxcmdreadsize": 0, "hiscachesize": 8192}
_ARTICLE = (
    "TAKETHIS {id}\r\nPath: not-for-mail\r\nFrom: benchmark@example.invalid\r\nNewsgroups: {group}\r\n"
    "Subject: {name}\r\nDate: {date}\r\nMessage-ID: {id}\r\n\r\n"
)


class Inn(Node):
    upstreams: Sequence[Inn]

    def _create(self) -> None:
        self._address = self.bed.free_address()
        self._name = f"port{self._address.split(':')[1]}.test"
        self._feeds: dict[str, str] = {}
        self._numbers = count()
        self._heard: list[tuple[float, bytes]] = []
        self._count = 0
        for upstream in self.upstreams:
            upstream._feeds[self._name] = self._address

    def launch(self) -> None:
        cleanup = self.bed.cleanup
        directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="inn-")))  # `news` can reach it.
        os.mkfifo(stored := directory / "stored")
        self._server = inn.Inn(
            directory,
            self._name,
            self._address,
            [GROUP],
            self._feeds,
            article_bytes=0,
            buffer_bytes=inn.buffer_for(self.room),
            tuning=_TUNING,
            more_newsfeeds="" if self._feeds else f"stored:*:Tf,Wn:{stored}\n",
        )
        self._touch(directory / "spool/buffer")
        if not self._feeds:
            Thread(target=self._listen, args=[stored], daemon=True).start()
        cleanup.callback(self._server.stop)
        self._server.start()
        connection = cleanup.enter_context(dial(self._address))
        connection.recv(limits.KIB)
        self._pipeline = Pipeline(connection, b"\n")
        self._pipeline.burst([b"MODE STREAM\r\n"])()

    def _touch(self, buffer: Path) -> None:
        with buffer.open("r+b") as file:
            file.writelines([bytes(MB)] * (buffer.stat().st_size // MB))
            file.flush()
            os.fsync(file)
        pin(buffer, until=self.bed.cleanup)

    def _listen(self, stored: Path) -> None:
        with stored.open("rb", buffering=0) as pipe:
            while tokens := pipe.read(64 * limits.KIB):
                self._heard.append((time.time(), tokens))
                self._count += tokens.count(b"\n")

    @property
    def pid(self) -> int:
        assert self._server.process
        return self._server.process.pid

    def _article(self, arrival: Arrival) -> bytes:
        message_id = f"<{next(self._numbers)}@example.invalid>"
        head = _ARTICLE.format(id=message_id, group=GROUP, name=arrival.name, date=formatdate())
        return b"".join([head.encode(), *textsafe.encode([content(arrival)]), b".\r\n"])

    def burst(self, arrivals: Sequence[Arrival]) -> Action:
        return self._pipeline.burst(map(self._article, arrivals))

    def _singly(self, arrivals: Sequence[Arrival]) -> Iterator[Action]:
        return iter([self.burst([arrival]) for arrival in arrivals])

    def _await(self, count: int, last: Arrival) -> None:
        wait_until(lambda: self._count >= count, f"{count} articles", sites.DELIVERY_SECONDS, interval=0.05)

    def _copies(self) -> Iterator[Copy]:
        times = [moment for moment, tokens in self._heard for _ in range(tokens.count(b"\n"))]
        articles = self._server.stored(b"".join(tokens for _, tokens in self._heard).split())
        for moment, article in zip(times, articles, strict=True):
            head, _, body = article.partition(b"\r\n\r\n")
            name = head.partition(b"\r\nSubject: ")[2].partition(b"\r\n")[0]
            yield copy_of(name.decode(), [textsafe.decode_whole(body + b"\r\n")], moment)
