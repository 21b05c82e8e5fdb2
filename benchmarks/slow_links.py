"""Links with a limited rate or a long delay."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from benchmarks import namespaces, sites
from benchmarks.namespaces import LOOPBACK
from benchmarks.systems.node import Node, System, connect, start
from benchmarks.systems.relay import Relay
from benchmarks.workloads import MB, WANT, check, uniform
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.site.setup import add_peer
from relay.words import parse_address

_BITS_PER_SECOND = 100_000_000
_URGENT = "idd.warning"


def hops(system: System, directory: Path, count: int, size: int) -> float:
    """Seconds from the call that publishes one product to its arrival, so many slow hops away."""
    arrivals = uniform(size, 1)
    with namespaces.chain(count + 1, _BITS_PER_SECOND) as chain, sites.sandbox(directory) as bed:
        line: list[Node] = []
        for host in chain:
            line.append(system(bed, arrivals, line[-1:], host=host))
        connect(*line)
        departures = line[0].play(arrivals)
        line[-1].await_products(arrivals)
        return line[-1].delays(departures)[0]


def urgent(directory: Path, hop_count: int, backlog: Sequence[Arrival], count: int) -> float:
    """The worst delay of bulletins, five a second, while a backlog drains over every slow hop."""
    bulletins = uniform(2000, count, rate=5, group=_URGENT)
    with namespaces.chain(hop_count + 1, _BITS_PER_SECOND) as chain, sites.sandbox(directory) as bed:
        line: list[Relay] = []
        for host in chain:
            line.append(Relay(bed, backlog, line[-1:], host=host))
            line[-1].site.configure(want=f"{WANT}\n{_URGENT} urgent")
        origin, last = line[0], line[-1].site
        start(origin)
        origin.burst(backlog)()
        before = last.count()
        start(*line[1:])
        sites.await_count(last, before + 20)
        departures = origin.play(bulletins)
        wait_until(lambda: len(sites.copies(last, _URGENT)) == count, "the bulletins", interval=0.2)
        if last.count() >= before + len(backlog):
            raise RelayError("The backlog ran out before the bulletins did.")
        times = check(bulletins, sites.copies(last, _URGENT))
        return max(came - left for left, came in zip(departures, times, strict=True))


def long_drain(directory: Path, arrivals: Sequence[Arrival], round_trip: float) -> float:
    """Products a second through a proxy that only delays, which shows the limit of relay's own windows."""
    with sites.sandbox(directory) as bed, socket.create_server((LOOPBACK, 0)) as proxy:
        upstream, downstream = Relay(bed, arrivals), Relay(bed, arrivals)
        add_peer(downstream.site.site, f"{LOOPBACK}:{proxy.getsockname()[1]}", None)
        start(upstream)
        upstream.burst(arrivals)()
        start(downstream)
        with proxy.accept()[0] as near, socket.create_connection(parse_address(upstream.site.address)) as far:
            started = time.time()
            for source, target in ((near, far), (far, near)):
                _delay(source, target, round_trip / 2)
            downstream.await_products(arrivals)
        return len(arrivals) / (max(downstream.arrival_times()) - started)


def _delay(source: socket.socket, target: socket.socket, seconds: float) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    in_flight: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def take() -> None:
        with suppress(OSError):
            while data := source.recv(MB):
                in_flight.put((time.monotonic() + seconds, data))
        in_flight.put((0, b""))

    def give() -> None:
        with suppress(OSError):
            for due, data in iter(in_flight.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)

    for work in (take, give):
        threading.Thread(target=work, daemon=True).start()
