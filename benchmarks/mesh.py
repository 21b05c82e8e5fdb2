"""One site with three upstreams: what the spare links cost, and how fast they take over."""

import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks import sites
from benchmarks.sites import MB
from relay.demo.sandbox import LocalSite
from relay.demo.workload import Arrival


@contextmanager
def _fan(
    directory: Path, arrivals: Sequence[Arrival]
) -> Iterator[tuple[LocalSite, list[LocalSite], LocalSite]]:
    room = int(1.1 * sum(arrival.size for arrival in arrivals)) + 32 * MB
    with sites.sandbox(directory) as sandbox:
        origin = sites.add_site(sandbox, "origin", room)
        upstreams = [sites.add_site(sandbox, f"upstream{number}", room, [origin]) for number in range(3)]
        sink = sites.add_site(sandbox, "sink", room, upstreams)
        sandbox.start()
        sites.await_links(origin, 3)
        sites.await_links(sink, 3)
        yield origin, upstreams, sink


def wire_ratio(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """TCP payload both ways on all three links, from their first byte, over the products' own bytes."""
    with _fan(directory, arrivals) as (origin, _, sink):
        expected = sink.count() + len(arrivals)
        sites.play(origin, arrivals)
        sites.await_count(sink, expected)
        wire = _tcp_bytes(sink)
        return wire / sum(product.size for _, product in sites.delivered(origin, sink))


def _tcp_bytes(site: LocalSite) -> int:
    assert site.process
    listing = subprocess.run(["ss", "-tinpOH"], capture_output=True, text=True, check=True).stdout
    lines = [line for line in listing.splitlines() if f"pid={site.process.pid}," in line]
    assert len(lines) == 3, listing
    return sum(int(count) for line in lines for count in re.findall(r"bytes_(?:acked|received):(\d+)", line))


def failover(directory: Path, arrivals: Sequence[Arrival], how: signal.Signals) -> float:
    """The worst delay of any product when the upstream that supplies the most is hit half-way through."""
    with _fan(directory, arrivals) as (origin, upstreams, sink):
        expected = sink.count() + len(arrivals)
        player = threading.Thread(target=sites.play, args=(origin, arrivals))
        player.start()
        time.sleep(arrivals[-1].time / 2)
        best = max(sink.status()["peers"], key=lambda peer: peer["bytes_received"])
        process = next(site.process for site in upstreams if site.name == best["name"])
        assert process
        process.send_signal(how)
        player.join()
        sites.await_count(sink, expected)
        return max(product.received - product.created for _, product in sites.delivered(origin, sink))
