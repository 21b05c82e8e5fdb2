"""Real relay sites, with their defaults, and ways to load and read them.

As with LDM, every time is one that a queue stamped on a product, read back after the run.
"""

import os
import random
import re
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from blake3 import blake3
from msgspec.structs import replace

import relay
from benchmarks.page_cache import pin
from relay import limits
from relay.demo.sandbox import LocalSite, Sandbox, wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.product import Product
from relay.queue.log import RING_FILE, Log

GROUP = "idd.bench"
WANT = "idd.*"
MB = 10**6

_NOISE = memoryview(os.urandom(4 * limits.MIB))


class Testbed(Sandbox):
    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        super().__init__(directory)
        self.cleanup = cleanup


@contextmanager
def sandbox(directory: Path) -> Iterator[Testbed]:
    with ExitStack() as cleanup:
        temporary = cleanup.enter_context(TemporaryDirectory(dir=directory))
        yield cleanup.enter_context(Testbed(Path(temporary), cleanup))


def wrap_queue(site: LocalSite, queue_bytes: int) -> None:
    """Touch the whole queue and leave it full, as it is in service, of products that nobody asks for."""
    filler = bytes(limits.CHUNK_BYTES)
    with relay.Publisher(site.directory, network=site.name) as publisher:
        for number in range(queue_bytes // len(filler) + 8):
            publisher.send("filler", str(number), filler)


def add_site(
    sites: Testbed,
    name: str,
    queue_bytes: int,
    upstreams: Iterable[LocalSite] = (),
    want: str = WANT,
    **settings: Any,
) -> LocalSite:
    """A stopped site with a wrapped queue. All but the first join the first one's network."""
    site = sites.site(name, queue_size=str(queue_bytes), want=want, **settings)
    wrap_queue(site, queue_bytes)
    pin(site.directory / RING_FILE, until=sites.cleanup)
    if site is not sites.sites[0]:
        site.join(sites.sites[0].invite(name, read=WANT), peers=list(upstreams))
    return site


def await_links(site: LocalSite, count: int) -> None:
    wait_until(lambda: len(site.linked()) >= count, f"{site.name} to link")


def body(size: int) -> bytes:
    """Random-looking bytes, made far faster than they can be relayed."""
    start = random.randrange(len(_NOISE) // 2)
    repeats, rest = divmod(size, len(_NOISE) // 2)
    return b"".join([_NOISE[start : start + len(_NOISE) // 2]] * repeats + [_NOISE[start : start + rest]])


def uniform(size: int, count: int, rate: float = float("inf"), group: str = GROUP) -> Iterator[Arrival]:
    return (Arrival(number / rate, group, f"benchmark/{number:010}", size) for number in range(count))


def fill(site: LocalSite, arrivals: Iterable[Arrival], *, singly: bool = False) -> None:
    """Publish as fast as possible. `singly` gives each product its own seal, as when they trickle in."""
    with relay.Publisher(site.directory) as publisher:
        put = publisher.publish if singly else publisher.send
        for arrival in arrivals:
            put(arrival.group, arrival.name, body(arrival.size))


def play(site: LocalSite, arrivals: Iterable[Arrival]) -> None:
    """Publish each product at its time."""
    with relay.Publisher(site.directory) as publisher:
        start = time.monotonic()
        for arrival in arrivals:
            data = body(arrival.size)
            time.sleep(max(0, start + arrival.time - time.monotonic()))
            publisher.publish(arrival.group, arrival.name, data)


def await_count(site: LocalSite, count: int) -> None:
    with closing(Log(site.directory)) as log:
        wait_until(lambda: log.ring.ordinal >= count, f"{count} products at {site.name}", 300, interval=0.05)


def delivered(origin: LocalSite, destination: LocalSite, want: str = WANT) -> list[tuple[Product, Product]]:
    """Each product at its origin and its destination, after checking that all came once and intact."""
    sent, received = _listing(origin, want), _listing(destination, want)
    if sorted(each[:2] for each in sent) != sorted(each[:2] for each in received):
        raise RelayError(
            f"{destination.name} has {len(received)} products that are not the {len(sent)} sent."
        )
    by_id = {product_id: product for product_id, _, product in sent}
    return [(by_id[product_id], product) for product_id, _, product in received]


def _listing(site: LocalSite, want: str) -> list[tuple[str, bytes, Product]]:
    listing = []
    for product in relay.subscribe(want, site=site.directory, since="all", follow=False):
        hasher = blake3()
        for chunk in product.chunks():
            hasher.update(chunk)
        listing.append((product.id, hasher.digest(), replace(product, _content=tuple)))
    return listing


def private_memory(process: "subprocess.Popen[bytes] | None") -> int:
    """Resident bytes that are not the page cache's, or 0 if the process has ended."""
    assert process
    status = "" if process.returncode is not None else Path(f"/proc/{process.pid}/status").read_text()
    return sum(int(kilobytes) for kilobytes in re.findall(r"RssAnon:\s*(\d+)", status)) * 1024
