"""The NNTP gateway beside INN: feeding, being fed and being read, with the same articles and far end.

Each figure is products a second.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import inn, sites
from benchmarks.news import Article, Sink, feed, read, stream_to
from benchmarks.workloads import GROUP, WANT, check, file_copies
from relay import limits
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival
from relay.gateways.nntp.outgoing import chunks_per_article

__all__ = ["Article", "Sink", "stream_to"]


class _Backlog(NamedTuple):
    """A site that holds products, and has fed them to a sink."""

    bed: sites.Testbed
    arrivals: Sequence[Arrival]
    port: str
    articles: list[Article]
    feeding_seconds: float

    def rate(self, seconds: float, texts: Iterable[bytes]) -> float:
        """After checking that these articles hold all the products."""
        saved, folder = self.bed.directory / "articles", self.bed.directory / "decoded"
        with saved.open("wb") as file:
            file.writelines(texts)
        sites.seconds_to_run(sites.RELAY, "decode", saved, "--to", folder)
        return len(check(self.arrivals, file_copies(folder / GROUP))) / seconds


@contextmanager
def _backlog(directory: Path, arrivals: Sequence[Arrival]) -> Iterator[_Backlog]:
    part_bytes = limits.CHUNK_BYTES * chunks_per_article(inn.STOCK_ARTICLE_BYTES)
    with sites.sandbox(directory) as bed:
        origin = sites.holding(bed, arrivals)
        target, port = bed.free_address(), bed.free_address()
        sink = Sink(target)
        origin.configure(nntp={"listen": port, "peers": [{"address": target, "send": WANT}]})
        seconds = sink.seconds_for(sum(-(-arrival.size // part_bytes) for arrival in arrivals))
        yield _Backlog(bed, arrivals, port, sink.articles, seconds)


def relay_out(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _backlog(directory, arrivals) as backlog:
        return backlog.rate(backlog.feeding_seconds, (each.text for each in backlog.articles))


def relay_read(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _backlog(directory, arrivals) as backlog:
        return backlog.rate(*read(backlog.port, len(backlog.articles)))


def relay_in(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Until the last product is in the queue."""
    with _backlog(directory, arrivals) as backlog:
        site, port = sites.add_site(backlog.bed, "far", sites.room_for(arrivals)), backlog.bed.free_address()
        site.configure(nntp={"listen": port, "peers": [{"address": "127.0.0.1", "accept": "*"}]})
        site.start()
        wait_until(lambda: site.status()["workers"]["nntp"].get("listen"), "the gateway to listen")
        expected, started = site.count() + len(arrivals), time.time()
        feed(port, backlog.articles)
        sites.await_count(site, expected)
        return len(arrivals) / (max(check(arrivals, sites.copies(site))) - started)


@contextmanager
def _fed_inn(backlog: _Backlog) -> Iterator[tuple[str, Sink, float]]:
    """Its address, its peer and the seconds to feed it. The peer is silent, so innfeed has a backlog."""
    address, target = backlog.bed.free_address(), backlog.bed.free_address()
    sink, room = Sink(target), inn.buffer_for(backlog.arrivals)
    with inn.running("inn.test", address, [GROUP], {"sink.test": target}, buffer_bytes=room):
        started = time.monotonic()
        feed(address, backlog.articles)
        yield address, sink, time.monotonic() - started


def inn_in(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _backlog(directory, arrivals) as backlog, _fed_inn(backlog) as (address, _, seconds):
        return backlog.rate(seconds, read(address, len(backlog.articles))[1])


def inn_out(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _backlog(directory, arrivals) as backlog, _fed_inn(backlog) as (_, sink, _):
        return backlog.rate(sink.seconds_for(len(backlog.articles)), (each.text for each in sink.articles))


def inn_read(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _backlog(directory, arrivals) as backlog, _fed_inn(backlog) as (address, _, _):
        return backlog.rate(*read(address, len(backlog.articles)))
