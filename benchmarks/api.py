"""The Python API. Publishing and subscribing give products a second, and fetching the median seconds.

A consumer hashes every byte while it is timed, which costs a few percent.
"""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import trio

import relay
from benchmarks import sites
from benchmarks.workloads import WANT, Copy, check, content, copy_of, product_copies
from relay.demo.sandbox import LocalSite
from relay.demo.workload import Arrival

type _Products = Sequence[tuple[str, str, bytes]]


def _publishing(
    directory: Path, arrivals: Sequence[Arrival], put: Callable[[Path, _Products], None]
) -> float:
    with sites.sandbox(directory) as bed:
        site = sites.add_site(bed, "site", sites.room_for(arrivals))
        site.start()
        products = [(arrival.group, arrival.name, content(arrival)) for arrival in arrivals]
        os.sync()
        started = time.perf_counter()
        put(site.directory, products)
        seconds = time.perf_counter() - started
        return len(check(arrivals, sites.copies(site))) / seconds


def publish(directory: Path, arrivals: Sequence[Arrival], method: str = "publish") -> float:
    def put(site: Path, products: _Products) -> None:
        with relay.Publisher(site) as publisher:
            put_one = getattr(publisher, method)
            for product in products:
                put_one(*product)

    return _publishing(directory, arrivals, put)


send = partial(publish, method="send")


def send_async(directory: Path, arrivals: Sequence[Arrival]) -> float:
    async def put(site: Path, products: _Products) -> None:
        async with relay.AsyncPublisher(site) as publisher:
            for product in products:
                await publisher.send(*product)

    return _publishing(directory, arrivals, lambda *arguments: trio.run(put, *arguments))


def consuming(arrivals: Sequence[Arrival], take: Callable[[], list[Copy]]) -> float:
    started = time.perf_counter()
    copies = take()
    seconds = time.perf_counter() - started
    return len(check(arrivals, copies)) / seconds


def subscribe(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        site = sites.holding(bed, arrivals)
        return consuming(arrivals, lambda: sites.copies(site))


def subscribe_async(directory: Path, arrivals: Sequence[Arrival]) -> float:
    async def take() -> list[Copy]:
        async with relay.subscribe_async(WANT, site=site.directory, follow=False) as products:
            return [copy_of(product.name, product.chunks()) async for product in products]

    with sites.sandbox(directory) as bed:
        site = sites.holding(bed, arrivals)
        return consuming(arrivals, lambda: trio.run(take))


def read(directory: Path, arrivals: Sequence[Arrival]) -> float:
    def take() -> list[Copy]:
        with relay.subscribe(WANT, invitation=invitation, follow=False) as products:
            return product_copies(products)

    with sites.sandbox(directory) as bed:
        invitation = str(sites.holding(bed, arrivals).invite("reader", WANT))
        return consuming(arrivals, take)


def _fetching(
    arrivals: Sequence[Arrival], holder: LocalSite, site: Path | None = None, invitation: str | None = None
) -> float:
    def fetch(product_id: str) -> Copy:
        started = time.perf_counter()
        product = relay.fetch(product_id, site=site, invitation=invitation)
        return copy_of(product.name, product.chunks())._replace(time=time.perf_counter() - started)

    ids = [product.id for product in relay.subscribe(WANT, site=holder.directory, follow=False)]
    return median(check(arrivals, map(fetch, ids)))


def fetch_here(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        holder = sites.holding(bed, arrivals)
        return _fetching(arrivals, holder, holder.directory)


def fetch_on_demand(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        holder = sites.holding(bed, arrivals)
        site = sites.add_site(bed, "site", sites.room_for(arrivals), [holder], f"{WANT} on-demand")
        site.start()
        sites.await_links(site, 1)
        return _fetching(arrivals, holder, site.directory)


def fetch_as_reader(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with sites.sandbox(directory) as bed:
        holder = sites.holding(bed, arrivals)
        return _fetching(arrivals, holder, invitation=str(holder.invite("fetcher", WANT)))
