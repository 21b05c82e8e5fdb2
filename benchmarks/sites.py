"""Real relay sites, with their defaults, and ways to load and read them."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from signal import Signals
from tempfile import TemporaryDirectory
from typing import Any

import relay
from benchmarks import usage
from benchmarks.page_cache import pin
from benchmarks.workloads import MB, WANT, Copy, content, product_copies
from relay import limits
from relay.demo.sandbox import LocalSite, Sandbox, wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.queue.log import RING_FILE, Log

RELAY = str(Path(sys.executable).with_name("relay"))
DELIVERY_SECONDS = 180

_ROOM_PER_PRODUCT = 700  # Enough for a seal of its own, or for LDM's header.


class Testbed(Sandbox):
    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        super().__init__(directory)
        self.cleanup = cleanup

    def kill_workers(self) -> None:
        """With their daemons, or they would still be writing while their folder is removed."""
        daemons = [site.process for site in self.sites if site.process and site.process.poll() is None]
        for daemon in daemons:
            usage.send_signal(usage.family(daemon.pid), Signals.SIGKILL)


@contextmanager
def sandbox(directory: Path) -> Iterator[Testbed]:
    with ExitStack() as cleanup:
        temporary = cleanup.enter_context(TemporaryDirectory(dir=directory))
        bed = cleanup.enter_context(Testbed(Path(temporary), cleanup))
        cleanup.callback(bed.kill_workers)
        yield bed


def room_for(arrivals: Sequence[Arrival]) -> int:
    """The size of a queue that holds them all, with little to spare."""
    return int(1.15 * sum(arrival.size + _ROOM_PER_PRODUCT for arrival in arrivals)) + 16 * MB


def wrap_queue(site: LocalSite, queue_bytes: int, lap: str = "first") -> None:
    """Touch the whole queue and leave it full, as it is in service, of products that nobody asks for."""
    filler = bytes(limits.CHUNK_BYTES)
    with relay.Publisher(site.directory, network=site.name) as publisher:
        for number in range(queue_bytes // len(filler) + 8):
            publisher.send("filler", f"{lap} {number}", filler)


def add_site(
    sites: Testbed,
    name: str,
    queue_bytes: int,
    upstreams: Iterable[LocalSite] = (),
    want: str = WANT,
    wrapped: bool = True,
    **settings: Any,
) -> LocalSite:
    """A stopped site with a wrapped queue. All but the first join the first one's network."""
    site = sites.site(name, queue_size=str(queue_bytes), want=want, **settings)
    wrap_queue(site, queue_bytes if wrapped else 0)
    if wrapped:
        pin(site.directory / RING_FILE, until=sites.cleanup)
    if site is not sites.sites[0]:
        site.join(sites.sites[0].invite(name, read=WANT), peers=list(upstreams))
    return site


def holding(sites: Testbed, arrivals: Sequence[Arrival], **settings: Any) -> LocalSite:
    """A running site that has these in its queue."""
    site = add_site(sites, "holder", room_for(arrivals), **settings)
    site.start()
    fill(site, arrivals)
    return site


def await_links(site: LocalSite, count: int) -> None:
    wait_until(lambda: len(site.linked()) >= count, f"{site.name} to link")


def fill(site: LocalSite, arrivals: Iterable[Arrival], *, singly: bool = False) -> None:
    """Publish as fast as possible. `singly` gives each product its own seal, as when they trickle in."""
    with relay.Publisher(site.directory) as publisher:
        put = publisher.publish if singly else publisher.send
        for arrival in arrivals:
            put(arrival.group, arrival.name, content(arrival))


def await_count(site: LocalSite, count: int) -> None:
    with closing(Log(site.directory)) as log:
        goal = f"{count} products at {site.name}"
        wait_until(lambda: log.ring.ordinal >= count, goal, DELIVERY_SECONDS, interval=0.05)


def copies(site: LocalSite, want: str = WANT, since: float | str = "all") -> list[Copy]:
    return product_copies(relay.subscribe(want, site=site.directory, since=since, follow=False))


def seconds_to_run(*command: str | Path) -> float:
    """Start-up included. What it prints is dropped."""
    started = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise RelayError(f"{command[0]} {command[1]} failed: {result.stderr[-1000:]}")
    return time.perf_counter() - started
