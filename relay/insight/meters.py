"""Rates, percentiles and time series, each in constant memory and at a constant cost for each bundle."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from math import inf, log2

from msgspec import Struct

from relay.insight.snapshot import Latency, Point, Traffic

type Histogram = dict[int, int]
"""Products by bucket of latency. Each bucket is a quarter of a doubling wide."""

_SHORTEST = 0.0001
_RATE_WINDOW = 30.0
_LATENCY_WINDOW = 300.0
_LEAST_SPAN = 5.0
_SAMPLES = 4


def add_latencies(histogram: Histogram, created: Sequence[float], now: float) -> None:
    """Of a long bundle, a few products stand for the rest."""
    step = -(-len(created) // _SAMPLES)
    for moment in created[::step]:
        bucket = int(4 * log2((now - moment) / _SHORTEST) + 0.5) if now - moment > _SHORTEST else 0
        histogram[bucket] = histogram.get(bucket, 0) + step


def percentiles(*histograms: Histogram) -> Latency | None:
    if not (counts := sorted(item for each in histograms for item in each.items())):
        return None
    totals = list(accumulate(count for _, count in counts))
    buckets = (counts[bisect_left(totals, share * totals[-1])][0] for share in (0.5, 0.9, 0.99))
    return Latency(*(round(_SHORTEST * 2 ** (bucket / 4), 5) for bucket in buckets))


class Window(Struct, array_like=True, gc=False):
    """What came in one period."""

    number: int = -1
    products: int = 0
    bytes: int = 0
    latencies: Histogram = {}

    def add(self, products: int, size: int, histogram: Histogram) -> None:
        self.products += products
        self.bytes += size
        for bucket, count in histogram.items():
            self.latencies[bucket] = self.latencies.get(bucket, 0) + count


class Meter(Struct, array_like=True, gc=False):
    products: int = 0
    bytes: int = 0
    first: float = inf
    last: float | None = None
    windows: list[Window] = []
    """The last two in which anything came."""
    earlier: list[Window] = []
    """Those before, merged into two longer ones."""

    def add(self, now: float, products: int, size: int, histogram: Histogram) -> None:
        self.products += products
        self.bytes += size
        self.last = now
        if now < self.first:
            self.first = now
        number = int(now // _RATE_WINDOW)
        if not self.windows or self.windows[-1].number != number:
            self.windows.append(Window(number))
            if len(self.windows) > 2:
                self._retire(self.windows.pop(0))
        self.windows[-1].add(products, size, histogram)

    def _retire(self, window: Window) -> None:
        number = int(window.number * _RATE_WINDOW // _LATENCY_WINDOW)
        if not self.earlier or self.earlier[-1].number != number:
            self.earlier = [*self.earlier[-1:], Window(number)]
        self.earlier[-1].add(window.products, window.bytes, window.latencies)

    def rates(self, now: float) -> tuple[float, float]:
        """Products and bytes a second."""
        number, into = divmod(now, _RATE_WINDOW)
        recent = [each for each in self.windows if 0 <= number - each.number <= 1]
        span = min(_RATE_WINDOW + into, max(now - self.first, _LEAST_SPAN))
        return sum(each.products for each in recent) / span, sum(each.bytes for each in recent) / span

    def fill(self, traffic: Traffic, now: float) -> None:
        traffic.products, traffic.bytes, traffic.last = self.products, self.bytes, self.last
        traffic.product_rate, traffic.byte_rate = self.rates(now)
        since = (self.last or now) - 2 * _LATENCY_WINDOW
        traffic.latency = percentiles(
            *(each.latencies for each in self.windows if each.number * _RATE_WINDOW >= since),
            *(each.latencies for each in self.earlier if each.number * _LATENCY_WINDOW >= since),
        )


class Series(Struct, array_like=True):
    step: float
    length: int
    current: Window
    closed: dict[int, Point] = {}

    def add(self, now: float, products: int, size: int, histogram: Histogram) -> None:
        if (number := int(now // self.step)) != self.current.number:
            self.closed[self.current.number] = self._point(self.current, self.step)
            while len(self.closed) > self.length:
                del self.closed[next(iter(self.closed))]
            self.current = Window(number)
        self.current.add(products, size, histogram)

    def _point(self, window: Window, span: float) -> Point:
        start = window.number * self.step
        return Point(start, window.products / span, window.bytes / span, percentiles(window.latencies))

    def points(self, since: float, now: float) -> list[Point]:
        """Every step up to the present one, which is unfinished."""
        last = int(now // self.step)
        span = min(self.step, max(now - self.current.number * self.step, self.step / 2))
        known = self.closed | {self.current.number: self._point(self.current, span)}
        first = max(int(since // self.step), last + 1 - self.length)
        return [known.get(number) or Point(number * self.step) for number in range(first, last + 1)]
