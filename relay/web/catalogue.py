"""Searching what the site holds, a bounded page at a time, from either end."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import trio

from relay import limits
from relay.errors import RelayError
from relay.product import Product, encode_name
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Kind, Record
from relay.subscriptions.patterns import Patterns, split_patterns
from relay.web.access import Caller
from relay.web.holdings import Holdings
from relay.words import parse_time

_PARAMETERS = ("group", "name", "since", "until", "limit", "order", "cursor")
_TURN = 0.002
_WINDOW_RECORDS = 512
_FIRST_WINDOW = 1 << 20
_ROW_BYTES = 300


class Place(NamedTuple):
    """Just before a product of the record at a position."""

    position: int
    product: int = 0

    def __str__(self) -> str:
        return f"{self.position}-{self.product}"


class Search(NamedTuple):
    groups: Patterns
    name: bytes
    """A part of it, in lower case."""
    since: float | None
    until: float | None
    limit: int
    newest_first: bool
    cursor: Place | None


class Page(NamedTuple):
    products: list[dict[str, Any]]
    cursor: Place
    more: bool


def parse_search(parameters: Mapping[str, str]) -> Search:
    def read[T](key: str, parse: Callable[[str], T], default: T) -> T:
        try:
            if len(text := parameters.get(key, "")) > limits.WEB_QUERY_LENGTH:
                raise RelayError(f"Give at most {limits.WEB_QUERY_LENGTH:,} characters.")
            return parse(text) if text else default
        except RelayError as error:
            raise RelayError(f"{key}: {error}") from None

    if unknown := parameters.keys() - set(_PARAMETERS):
        raise RelayError(f"{min(unknown)[:50]!r} is not a parameter. They are {', '.join(_PARAMETERS)}.")
    search = Search(
        Patterns(read("group", split_patterns, split_patterns("*"))),
        read("name", encode_name, b"").lower(),
        read("since", parse_time, None),
        read("until", parse_time, None),
        read("limit", _limit, 100),
        read("order", _is_newest_first, True),
        read("cursor", _place, None),
    )
    if search.until is not None and search.until < (search.since or 0):
        raise RelayError("until is earlier than since. Swap them.")
    return search


def _limit(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= limits.WEB_PAGE_PRODUCTS):
        raise RelayError(f"Give a number from 1 to {limits.WEB_PAGE_PRODUCTS}.")
    return int(text)


def _is_newest_first(text: str) -> bool:
    if text.lower() not in ("newest", "oldest"):
        raise RelayError("Give newest or oldest.")
    return text.lower() == "newest"


def _place(text: str) -> Place:
    if not (match := re.fullmatch(r"(\d{1,18})-(\d{1,4})", text)):
        raise RelayError("Copy it from the last answer.")
    return Place(int(match[1]), int(match[2]))


async def find_page(holdings: Holdings, search: Search, caller: Caller) -> Page:
    log = holdings.log
    low = Place(log.position_at(search.since) if search.since else 0)
    high = Place(log.ring.head if search.until is None else log.position_at(search.until))
    if search.cursor and search.newest_first:
        high = min(high, search.cursor)
    elif search.cursor:
        low = max(low, search.cursor)
    walk = _backwards if search.newest_first else Log.with_archived
    products: list[dict[str, Any]] = []
    room, turn_ends = limits.WEB_PAGE_BYTES, time.monotonic() + _TURN
    deadline = turn_ends + limits.WEB_SEARCH_TIME
    for record in walk(log, low.position, high.position + bool(high.product), search.groups):
        for index, product in _matches(log, record, search, caller, low, high):
            products.append(product.as_dict())
            holdings.remember(bytes.fromhex(product.id), record.position, index)
            room -= _ROW_BYTES + len(product.name) + len(str(product.attributes))
            if len(products) == search.limit or room < 0:
                return Page(products, Place(record.position, index + (not search.newest_first)), True)
        if (now := time.monotonic()) > deadline:
            return Page(products, Place(record.position if search.newest_first else record.end), True)
        if now > turn_ends:
            await trio.lowlevel.checkpoint()
            turn_ends = time.monotonic() + _TURN
    return Page(products, low if search.newest_first else high, False)


def _matches(
    log: Log, record: Record, search: Search, caller: Caller, low: Place, high: Place
) -> Iterator[tuple[int, Product]]:
    if record.kind != Kind.ENTRY or (search.name and search.name not in record.meta.lower()):
        return
    entry = Entry.load(record)
    if entry.bundle.group not in search.groups or not caller.admits(entry) or not log.is_whole(entry):
        return
    names = entry.bundle.columns.names
    indexes = [
        index
        for index in (reversed(entry.shown) if search.newest_first else entry.shown)
        if search.name in names[index].lower() and low <= (record.position, index) < high
    ]
    yield from zip(indexes, log.products(record, entry, indexes), strict=True)


def _backwards(log: Log, start: int, end: int, groups: Patterns) -> Iterator[Record]:
    """Records lead only forwards, so this reads windows that are sized to hold a few hundred."""
    span = _FIRST_WINDOW
    while start < end:
        begin = max(start, end - span)
        window = list(islice(log.with_archived(begin, end, groups), _WINDOW_RECORDS))
        if len(window) == _WINDOW_RECORDS:
            span = max(1, min((end - begin) // 2, (window[-1].position - window[0].position) // 2))
            continue
        yield from reversed(window)
        end, span = begin, span * 2 if len(window) < _WINDOW_RECORDS // 4 else span
