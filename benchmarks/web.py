"""The web server: what watching costs relaying, downloads, and the catalogue of a full queue."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from psutil import Process

import relay
from benchmarks import api, sites, usage
from benchmarks.workloads import GROUP, MB, check, copy_of, uniform
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival, idd_mix
from relay.errors import RelayError

QUESTIONS = {
    "id": "Getting the oldest by its id",
    "newest": "Listing the newest hundred",
    "name": "Finding the oldest by its name",
    "all": "Listing all",
}

_POLLS = {"metrics": 1, "api/status": 2, "api/sites": 3, "api/series": 5, "api/caller": 5, "api/groups": 10}
"""A scrape, and what an open page asks for, with the seconds between requests."""


def _serve(sandbox: sites.Testbed, site: LocalSite) -> str:
    address = sandbox.free_address()
    site.configure(web={"listen": address})

    def answers() -> bool:
        with suppress(ConnectionError), closing(HTTPConnection(address)) as connection:
            return bool(_get(connection, "healthz"))
        return False

    wait_until(answers, "the web server")
    return address


def _get(connection: HTTPConnection, path: str) -> bytes:
    connection.request("GET", f"/{path}")
    body = (answer := connection.getresponse()).read()
    if answer.status != 200:
        raise RelayError(f"/{path} gave {answer.status}: {body!r}")
    return body


def _pages(connection: HTTPConnection, query: str) -> Iterator[dict[str, Any]]:
    page: dict[str, Any] = {"more": True, "next": f"products?{query}"}
    while page["more"]:
        page = json.loads(_get(connection, page["next"]))
        yield from page["products"]


@contextmanager
def _watched(address: str) -> Iterator[None]:
    def poll() -> None:
        with closing(HTTPConnection(address)) as connection:
            for second in count():
                for path in (path for path, interval in _POLLS.items() if second % interval == 0):
                    _get(connection, path)
                if done.wait(max(0, started + second + 1 - time.monotonic())):
                    return

    done, started = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield
        finally:
            done.set()
        polling.result()


def watching_cost(directory: Path, seconds: float) -> float:
    """The share of a core that an open page and a scrape each second take from relayd.

    relayd relays on one core, so that is what a saturated site loses. It has all the IDD's groups.
    """
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", 32 * MB)
        site = sites.add_site(sandbox, "site", 32 * MB, [upstream])
        sandbox.start()
        sites.await_links(site, 1)
        address, expected = _serve(sandbox, site), site.count() + 10_000
        sites.fill(upstream, (each._replace(size=200) for each in islice(idd_mix(Random()), 10_000)))
        sites.await_count(site, expected)
        daemon = [Process(site.status()["pid"])]

        def share() -> float:
            before = usage.processor_seconds(daemon)
            time.sleep(seconds)
            return (usage.processor_seconds(daemon) - before) / seconds

        with _watched(address):
            watched = share()
        return watched - share()


def watched_stream(directory: Path, rounds: int, products: int) -> float:
    """The rate of relaying at full speed while watched, as a share of the rate while not. They take turns."""
    with sites.sandbox(directory) as sandbox:
        upstream = sites.add_site(sandbox, "upstream", 200 * MB)
        site = sites.add_site(sandbox, "site", 200 * MB, [upstream])
        sandbox.start()
        sites.await_links(site, 1)
        address = _serve(sandbox, site)

        def seconds() -> float:
            before = site.count()
            arrivals, started = uniform(200, products, first=before), time.time()
            sites.fill(upstream, arrivals)
            sites.await_count(site, before + products)
            return max(check(arrivals, sites.copies(site, since=started))) - started

        ratios = []
        for _ in range(rounds):
            alone = seconds()
            with _watched(address):
                ratios.append(alone / seconds())
        return median(ratios)


def downloads(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second, listed and then pulled in turn over one connection."""
    with sites.sandbox(directory) as sandbox:
        site = sites.holding(sandbox, arrivals)
        with closing(HTTPConnection(_serve(sandbox, site))) as connection:
            listed = _pages(connection, f"group={GROUP}&order=oldest&limit=1000")
            pulled = (copy_of(each["name"], [_get(connection, f"products/{each['id']}")]) for each in listed)
            return api.consuming(arrivals, lambda: list(pulled))


def catalogue(directory: Path, products: int) -> dict[str, float]:
    """Seconds to answer each of the QUESTIONS."""
    with sites.sandbox(directory) as sandbox:
        site = sites.holding(sandbox, uniform(100, products))
        with closing(HTTPConnection(_serve(sandbox, site))) as connection:
            times, oldest = {}, next(iter(relay.subscribe(GROUP, site=site.directory, since="all")))
            for label, expected, ask in (
                ("id", oldest.size, lambda: _get(connection, f"products/{oldest.id}")),
                ("newest", 100, lambda: islice(_pages(connection, ""), 100)),
                ("name", 1, lambda: _pages(connection, f"name={oldest.name}")),
                ("all", products, lambda: _pages(connection, f"group={GROUP}&limit=10000")),
            ):
                started = time.perf_counter()
                if sum(1 for _ in ask()) != expected:
                    raise RelayError(f"The answer for {label!r} is wrong.")
                times[label] = time.perf_counter() - started
        return times
