"""Sizes, durations, times and addresses as people type and read them."""

import os
import re
import time
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

from relay.errors import RelayError, innermost

DEFAULT_PORT = 7388
NEAR_MISS = "selects nothing"
"""These words mark a peer's note as a mistake in the subscription."""

_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*")
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_SECONDS = {"ms": 0.001} | {
    spelling: seconds
    for seconds, spellings in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
        (31536000, "y year years"),
    )
    for spelling in spellings.split()
}
_HOST_NAME = r"(?=[\w.-]{1,253}(?::|$))(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?"
_INTERFACE = r"[\w-]{1,15}(?:\.[\w-]{1,15})?"
_ADDRESS = re.compile(rf"(?:\[([0-9a-f:.]+(?:%{_INTERFACE})?)\]|({_HOST_NAME}))(?::(\d{{1,5}}))?", re.ASCII)


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _BYTES:
        raise RelayError(f"{text!r} is not a size. Write it like 500M or 2GB.")
    return round(float(match[1]) * _BYTES[match[2]])


def parse_duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or (match[2] or "s") not in _SECONDS:
        raise RelayError(f"{text!r} is not a duration. Write it like 90s, 15m, 1h or 30d.")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def parse_time(text: str) -> float:
    """Unix seconds for `10m` (ago), `now`, `all`, a date (UTC unless it says otherwise) or Unix seconds."""
    from datetime import UTC, datetime

    word = text.strip().lower()
    if word in ("now", "all"):
        return time.time() if word == "now" else 0.0
    if match := _QUANTITY.fullmatch(word):
        if match[2]:
            return max(0.0, time.time() - parse_duration(word))
        if not 1e9 <= float(word) < 1e10 and float(word) != 0:
            raise RelayError(f"{text!r} has no unit. Write it like 10m, 1h or 2027-01-02T08:00.")
        return float(word)
    try:
        moment = datetime.fromisoformat(word.upper())
    except ValueError:
        raise RelayError(f"{text!r} is not a time. Write it like 10m, 1h or 2027-01-02T08:00.") from None
    return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip().lower())
    if not match or not 0 < int(match[3] or DEFAULT_PORT) < 65536 or not _is_host(match):
        raise RelayError(f"{text!r} is not an address. Write it like relay.example.edu:7388 or [::1]:7388.")
    return match[1] or match[2], int(match[3] or DEFAULT_PORT)


def _is_host(address: re.Match[str]) -> bool:
    """The resolver would take a bare port, or a mistyped IPv4 address, for some other address."""
    if address[1] or not address[2].strip("0123456789."):
        try:
            ip_address(address[1] or address[2])
        except ValueError:
            return False
    return True


@lru_cache(10_000)
def is_loopback(address: str) -> bool:
    host = parse_address(address)[0]
    return host in ("localhost", "::1") or re.fullmatch(r"127\.[\d.]+", host) is not None


def plain_address(host: str) -> IPv4Address | IPv6Address:
    """A listener on `::` sees IPv4 callers in an IPv6 form."""
    address = ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{_rounded(size)} TB"


def format_duration(seconds: float) -> str:
    for unit in ("d", "h", "min", "s"):
        if abs(seconds) >= _SECONDS[unit]:
            return f"{_rounded(seconds / _SECONDS[unit])} {unit}"
    return f"{_rounded(seconds * 1000)} ms"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{round(number, 3):.3g}"


def format_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def format_ending(status: int) -> str:
    """How a process ended, to follow its name."""
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"


def cause_of(error: OSError) -> str:
    """As a clause, without the addresses that trio and the socket module add."""
    inner = innermost(error.__cause__ or error)
    error = inner if isinstance(inner, OSError) else error
    text = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
    return text[:1].lower() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 6) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def sentence(text: str) -> str:
    first = text[:1] if text.startswith("relay") else text[:1].upper()
    return first + text[1:] + "." * (not text.endswith((".", "?")))


def without_nul(name: bytes) -> bytes:
    """With NUL as %00. A %00 that it already has is marked, so that no two names become one."""
    if b"%" in name:
        name = re.sub(rb"%(?=(?:25)*00)", b"%25", name)
    return name.replace(b"\0", b"%00")


def printable(text: str) -> str:
    """The text with whatever could break a line or steer a terminal written as an escape."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
