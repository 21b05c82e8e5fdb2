"""Links with a limited rate or a long delay."""

import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import relay
from benchmarks import sites
from benchmarks.namespaces import LOOPBACK, Host
from benchmarks.sites import MB
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.site.setup import add_peer
from relay.words import DEFAULT_PORT, parse_address

_URGENT = "idd.warning"


@contextmanager
def _line(
    directory: Path, chain: Sequence[Host], room: int, want: str = sites.WANT
) -> Iterator[list[LocalSite]]:
    with sites.sandbox(directory) as sandbox:
        for number, host in enumerate(chain):
            address = f"{host.address}:{DEFAULT_PORT}"
            sites.add_site(
                sandbox, f"hop{number}", room, sandbox.sites[-1:], want, address=address, prefix=host.prefix
            )
        yield sandbox.sites


def _link_up(line: Sequence[LocalSite]) -> None:
    for site in line:
        if not site.process:
            site.start()
    for site in line[1:]:
        wait_until(lambda site=site: any(peer["name"] for peer in site.status()["peers"]), "a link")  # type: ignore[misc]


def hops(directory: Path, chain: Sequence[Host], size: int) -> float:
    """Seconds from the call that publishes one product at the first host to its commit at the last."""
    with _line(directory, chain, 2 * size) as line:
        _link_up(line)
        expected, data = line[-1].count() + 1, sites.body(size)
        with relay.Publisher(line[0].directory) as publisher:
            publisher.publish(sites.GROUP, "large", data, created=time.time())
        sites.await_count(line[-1], expected)
        [(_, product)] = sites.delivered(line[0], line[-1])
        return product.received - product.created


def urgent(directory: Path, chain: Sequence[Host], backlog: Sequence[Arrival], count: int) -> list[float]:
    """The delays of bulletins, five a second, while a backlog drains along the whole chain."""
    room = int(1.1 * sum(arrival.size for arrival in backlog))
    with _line(directory, chain, room, f"{sites.WANT}\n{_URGENT} urgent") as line:
        origin, last = line[0], line[-1]
        origin.start()
        sites.fill(origin, backlog)
        before = last.count()
        _link_up(line)
        sites.await_count(last, before + 20)
        sites.play(origin, sites.uniform(2000, count, rate=5, group=_URGENT))

        def bulletins() -> list[relay.Product]:
            return list(relay.subscribe(_URGENT, site=last.directory, follow=False))

        wait_until(lambda: len(bulletins()) == count, "the bulletins", interval=0.2)
        assert last.count() < before + len(backlog), "the backlog ran out"
        return [product.received - product.created for _, product in sites.delivered(origin, last, _URGENT)]


def long_drain(directory: Path, arrivals: Sequence[Arrival], round_trip: float) -> float:
    """Bytes a second through a proxy that only delays, which shows the limit set by relay's own windows."""
    total = sum(arrival.size for arrival in arrivals)
    with sites.sandbox(directory) as sandbox, socket.create_server((LOOPBACK, 0)) as proxy:
        upstream = sites.add_site(sandbox, "upstream", int(1.2 * total))
        downstream = sites.add_site(sandbox, "downstream", int(1.2 * total))
        add_peer(downstream.site, f"{LOOPBACK}:{proxy.getsockname()[1]}", None)
        upstream.start()
        sites.fill(upstream, arrivals)
        expected = downstream.count() + len(arrivals)
        downstream.start()
        with proxy.accept()[0] as near, socket.create_connection(parse_address(upstream.address)) as far:
            started = time.time()
            for source, target in ((near, far), (far, near)):
                _delay(source, target, round_trip / 2)
            sites.await_count(downstream, expected)
        return total / (sites.delivered(upstream, downstream)[-1][1].received - started)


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
