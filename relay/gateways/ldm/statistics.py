"""The figures that `rtstats` reports, in its own format. It does no I/O."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import md5

from relay import limits
from relay.gateways.ldm.protocol.messages import Info
from relay.subscriptions.feedtypes import EXP, format_feedtype

VERSION = "6.15.0-relay"
"""The LDM whose reports these follow."""

_HOUR = 3600
_VISIBLE = bytes(each if 32 < each < 127 else ord("_") for each in range(256))


@dataclass(slots=True)
class _Bin:
    created: float = 0.0
    received: float = 0.0
    products: int = 0
    size: int = 0
    latency_sum: float = 0.0
    worst_latency: float = 0.0
    worst_created: float = 0.0
    has_changed: bool = True


class Statistics:
    """One bin for each hour of creation, feedtype and origin."""

    def __init__(self) -> None:
        self._bins: dict[tuple[int, int, bytes], _Bin] = {}

    @property
    def has_changed(self) -> bool:
        return any(each.has_changed for each in self._bins.values())

    def add(self, info: Info, received: float) -> None:
        key = int(info.created // _HOUR), info.feedtype, info.origin[: limits.LDM_ORIGIN_BYTES]
        if not (figures := self._bins.get(key)):
            if len(self._bins) >= limits.LDM_STATISTICS_BINS:
                del self._bins[next(iter(self._bins))]
            figures = self._bins[key] = _Bin()
        latency = received - info.created
        figures.created, figures.received, figures.has_changed = info.created, received, True
        figures.products += 1
        figures.size += info.size
        figures.latency_sum += latency
        if latency > figures.worst_latency:
            figures.worst_latency, figures.worst_created = latency, info.created

    def reports(self, hostname: str, now: float) -> Iterator[tuple[Info, bytes]]:
        """A product for each bin that has changed since `note_sent`."""
        changed = [key for key, figures in self._bins.items() if figures.has_changed]
        host = _word(hostname.encode())
        for sequence, key in enumerate(sorted(changed, key=lambda key: (-key[0], key[1], key[2].lower()))):
            feed, origin = format_feedtype(key[1])[:10], _word(key[2])
            data = _line(self._bins[key], host, feed, origin).encode()
            identifier = f"rtstats-{VERSION}/{host}/{feed}/{origin}".encode()
            signature = md5(data, usedforsecurity=False).digest()
            yield Info(now, signature, host.encode(), EXP, sequence, identifier, len(data)), data

    def note_sent(self) -> None:
        for figures in self._bins.values():
            figures.has_changed = False


def _line(figures: _Bin, host: str, feed: str, origin: str) -> str:
    return (
        f"{_utc('%Y%m%d%H%M%S', figures.created)} {_utc('%Y%m%d%H%M%S', figures.received)} "
        f"{host:>32} {feed:>7} {origin:>32} {figures.products:12} {figures.size:12} "
        f"{round(figures.received - figures.created, 6):.8g} {figures.latency_sum / figures.products:10.2f} "
        f"{figures.worst_latency:4.0f}@{_utc('%M%S', figures.worst_created)} {VERSION:>20}\n"
    )


def _utc(form: str, moment: float) -> str:
    return time.strftime(form, time.gmtime(moment))


def _word(name: bytes) -> str:
    """A report is split at blanks, and its identifier at slashes."""
    return name[: limits.LDM_ORIGIN_BYTES].translate(_VISIBLE).replace(b"/", b"_").decode() or "_"
