"""One relay and a crowd of connected readers, no two with the same subscription."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import relay
from benchmarks import sites, usage
from benchmarks.fan_out import Served
from benchmarks.systems.node import start
from benchmarks.systems.relay import Relay
from benchmarks.workloads import GROUP, WANT, Copy, check, product_copies, uniform
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival
from relay.linux import libc

_GROUPS = 50
_READERS_PER_PROCESS = 50
_PR_SET_THP_DISABLE = 41


def _tastes(reader: int) -> tuple[str, str]:
    """Its group, and how the names end that it leaves out."""
    return f"{GROUP}.g{reader % _GROUPS}", f"{reader // _GROUPS:02}"


def _end_for(reader: int) -> Arrival:
    return Arrival(0, f"{GROUP}.end{reader // _READERS_PER_PROCESS}", "end", 16)


def _wanted(reader: int, arrivals: Sequence[Arrival]) -> list[Arrival]:
    group, unwanted = _tastes(reader)
    return [each for each in arrivals if each.group == group and not each.name.endswith(unwanted)]


def _read(invitation: str, arrivals: Sequence[Arrival], reader: int) -> list[Copy]:
    """It stays connected until it is sent its end."""
    (group, unwanted), count = _tastes(reader), len(_wanted(reader, arrivals))
    want = f"{group} not-name={unwanted}$\n{_end_for(reader).group}"
    with relay.subscribe(want, invitation=invitation) as products:
        return product_copies(islice(products, count + 1))


def _read_in_threads(
    invitation: str, arrivals: Sequence[Arrival], readers: Sequence[int]
) -> list[list[Copy]]:
    os.nice(10)  # They stand for other machines, and would leave the sender a thousandth of this one.
    # Or the first product has the kernel clear a huge page for each reader, while the others wait.
    libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
    with ThreadPoolExecutor(len(readers)) as threads:
        return list(threads.map(partial(_read, invitation, arrivals), readers))


def _await_readers(sender: Relay, count: int) -> None:
    def are_connected() -> bool:
        return sum(peer["state"] == "up" for peer in sender.site.status()["peers"]) >= count

    wait_until(are_connected, f"{count} readers", sites.DELIVERY_SECONDS, interval=0.5)


def crowd(directory: Path, readers: int, size: int, count: int, rate: float) -> Served:
    """Products go to the groups in turn, so that each is wanted by about one reader in fifty."""
    arrivals = [each._replace(group=_tastes(n)[0]) for n, each in enumerate(uniform(size, count, rate))]
    shares = [range(readers)[n : n + _READERS_PER_PROCESS] for n in range(0, readers, _READERS_PER_PROCESS)]
    with sites.sandbox(directory) as bed, multiprocessing.get_context("spawn").Pool(len(shares)) as pool:
        start(sender := Relay(bed, arrivals))
        invitation = str(sender.site.invite("crowd", WANT))
        reading = []
        for share in shares:  # In waves, or their handshakes would starve the sender of the same cores.
            reading.append(pool.apply_async(_read_in_threads, (invitation, arrivals, share)))
            _await_readers(sender, share.stop)
        before = usage.processor_seconds(sender.processes())
        departures = dict(zip(arrivals, sender.play(arrivals), strict=True))
        cost = usage.processor_seconds(sender.processes()) - before
        memory = usage.private_memory(sender.processes())
        received = []
        for share, result in zip(shares, reading, strict=True):
            sender.play([_end_for(share.start)])
            received += result.get(sites.DELIVERY_SECONDS)
    delays = []
    for reader, copies in enumerate(received):
        *times, _ = check([*(wanted := _wanted(reader, arrivals)), _end_for(reader)], copies)
        delays += [came - departures[each] for each, came in zip(wanted, times, strict=True)]
    return Served(cost / len(delays), delays, memory)
