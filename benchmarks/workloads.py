"""Products to send, and the check that they all came. A product's bytes follow from its name and time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_digest

from relay.demo.workload import Arrival, idd_mix
from relay.errors import RelayError
from relay.product import Buffer, Product

GROUP = "idd.bench"
WANT = "idd.*"
MB = 10**6

_PERIOD = 2**21 + 1  # Odd, so that no two chunks of a large product are alike.
_NOISE = memoryview(Random(0).randbytes(2 * _PERIOD))


def uniform(
    size: int, count: int, rate: float = float("inf"), group: str = GROUP, first: int = 0
) -> list[Arrival]:
    return [Arrival(each / rate, group, f"benchmark/{first + each:010}", size) for each in range(count)]


def idd(seconds: float) -> list[Arrival]:
    """The same draw for every system, and for every run."""
    return list(takewhile(lambda arrival: arrival.time < seconds, idd_mix(Random(0))))


def pieces(arrival: Arrival) -> Iterator[Buffer]:
    """Random-looking bytes, made far faster than they can be relayed."""
    seed = xxh3_64_digest(f"{arrival.time} {arrival.name}".encode())
    yield seed[: arrival.size]
    start = int.from_bytes(seed) % _PERIOD
    for remaining in range(arrival.size - len(seed), 0, -_PERIOD):
        yield _NOISE[start : start + min(remaining, _PERIOD)]


def content(arrival: Arrival) -> bytes:
    return b"".join(pieces(arrival))


def write_files(folder: Path, arrivals: Iterable[Arrival]) -> None:
    for arrival in arrivals:
        (path := folder / arrival.name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(pieces(arrival))


class Copy(NamedTuple):
    """What came out at the far end, and when."""

    name: str
    digest: int
    time: float


def copy_of(name: str, chunks: Iterable[Buffer], time: float = 0.0) -> Copy:
    hasher = xxh3_64()
    for chunk in chunks:
        hasher.update(chunk)
    return Copy(name, hasher.intdigest(), time)


def product_copies(products: Iterable[Product]) -> list[Copy]:
    return [copy_of(product.name, product.chunks(), product.received) for product in products]


def file_copies(folder: Path) -> list[Copy]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return [copy_of(str(path.relative_to(folder)), [path.read_bytes()]) for path in files]


def check(arrivals: Sequence[Arrival], copies: Iterable[Copy]) -> list[float]:
    """When each product came, provided that all came once and intact, and nothing else did."""
    came = list(copies)
    times = {(copy.name, copy.digest): copy.time for copy in came}
    sent = [copy_of(arrival.name, pieces(arrival))[:2] for arrival in arrivals]
    intact = sum(each in times for each in sent)
    if not intact == len(came) == len(sent):
        raise RelayError(f"Of {len(sent)} products, {intact} came intact, among {len(came)} that came.")
    return [times[each] for each in sent]


def drain_rate(times: Sequence[float]) -> float:
    """Products a second, from the moment that the first came to the last."""
    first, last = min(times), max(times)
    if first == last:
        raise RelayError("The products came all at once, so they have no rate. Use a larger --scale.")
    return (len(times) - times.count(first)) / (last - first)
