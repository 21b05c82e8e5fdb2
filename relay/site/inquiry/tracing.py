"""`relay trace`: what became of a product here, put together from the trail, the queue and the actions."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from relay import limits
from relay.archive.archive import whole_log
from relay.codec.bundle import id_at
from relay.insight.statistics import entries_between, load_statistics
from relay.insight.trail import DUPLICATE_INSERT, Arrival, Departure, Trail
from relay.insight.views import ask_view
from relay.local.directory import Site
from relay.product import ID_BYTES, decode_name, encode_name
from relay.queue.entries import Entry, Query
from relay.queue.records import Kind, Record
from relay.site.config import Config, load_config
from relay.words import format_duration, format_size

if TYPE_CHECKING:
    from relay.site.inquiry.deeds import Deed

_FRUITLESS_BLOCKS = 100


class Delivery(Struct):
    peer: str
    state: str
    """sent; notice, if it went without its body; passed, if the peer got by without it; or waiting."""
    time: float | None = None


class Trace(Struct, kw_only=True):
    id: str
    group: str
    name: str
    received: float
    path: list[str]
    outcome: str = "stored"
    """stored, duplicate, filtered, too-old, too-big, notice, missing or refused."""
    words: str = ""
    size: int | None = None
    created: float | None = None
    late: bool = False
    held_in: str | None = None
    """queue, spool or archive."""
    sent_to: list[Delivery] = []
    actions: list[Deed] | None = None
    """None if the site has no rules, or the product has left it."""


class Tracer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._log = whole_log(site.directory)
        self.arrivals = Trail(site.directory, Arrival)
        unnoted = ask_view(site, "trail")
        self._unnoted = unnoted or (load_statistics(site.directory, 0.0).position, self._log.ring.head)

    @cached_property
    def _config(self) -> Config:
        return load_config(self._site, ask_view(self._site, "overrides") or {})

    def trace(self, text: str) -> list[Trace]:
        """The last few that have this id or name, or else whose names contain it. Oldest first."""
        found: list[tuple[Arrival, int]] = []
        if re.fullmatch(rf"[0-9a-fA-F]{{{2 * ID_BYTES}}}", text.strip()):
            found = self._by_id(bytes.fromhex(text))
        found = found or self._by_name(encode_name(text))
        return [self._explain(*each) for each in sorted(found, key=lambda each: (each[0].time, each[1]))]

    def _not_in_the_trail(self, needle: bytes) -> list[Arrival]:
        start, end = self._unnoted
        entries = entries_between(self._log, start, end, needle)
        return [Arrival.of(entry, record.position, record.received) for record, entry in entries]

    def _by_id(self, product_id: bytes) -> list[tuple[Arrival, int]]:
        blocks = [self._not_in_the_trail(product_id), *islice(self.arrivals.search(lambda: product_id), 50)]
        found = _distinct(
            (arrival, at // ID_BYTES)
            for block in blocks
            for arrival in reversed(block)
            if (at := arrival.ids.find(product_id)) % ID_BYTES == 0
        )
        stored = [each for each in found if each[0].position is not None and each[1] not in each[0].absent][
            :1
        ]
        if not stored and (older := self._log.search(Query(product_id), self._log.positions_of(product_id))):
            stored = [(Arrival.of(older.entry, older.record.position, older.record.received), older.place)]
        return _distinct(stored + found)[: limits.TRACE_PRODUCTS]

    def _by_name(self, name: bytes) -> list[tuple[Arrival, int]]:
        exact: list[tuple[Arrival, int]] = []
        partial: list[tuple[Arrival, int]] = []
        blocks_read = 0

        def needle() -> bytes:
            """With its length in front, a name is found only where it is whole."""
            has_enough = exact or len(partial) >= limits.TRACE_PRODUCTS or blocks_read > _FRUITLESS_BLOCKS
            return msgspec.msgpack.encode(name) if has_enough else name

        for block in chain([self._not_in_the_trail(name)], self.arrivals.search(needle)):
            blocks_read += 1
            for arrival in reversed(block):
                for index, each in reversed(list(enumerate(arrival.names))):
                    if name in each:
                        (exact if name == each else partial).append((arrival, index))
            exact, partial = _distinct(exact), _distinct(partial)[: limits.TRACE_PRODUCTS]
            if len(exact) >= limits.TRACE_PRODUCTS:
                break
        return exact[: limits.TRACE_PRODUCTS] or partial

    def _explain(self, arrival: Arrival, index: int) -> Trace:
        trace = Trace(
            id=id_at(arrival.ids, index).hex(),
            group=arrival.group,
            name=decode_name(arrival.names[index]),
            received=arrival.time,
            path=list(arrival.via),
        )
        if arrival.refusal == DUPLICATE_INSERT:
            trace.outcome, trace.words = "duplicate", "It was inserted again, and dropped as a duplicate."
        elif arrival.refusal:
            trace.outcome, trace.words = "refused", f"It was refused: {arrival.refusal}."
        else:
            record, entry = self._record_of(arrival) or (None, None)
            if record and entry:
                columns = entry.bundle.columns
                trace.size, trace.created, trace.late = (
                    columns.sizes[index],
                    columns.created[index],
                    entry.late,
                )
            if index in arrival.absent:
                trace.outcome, trace.words = self._why_absent(arrival, index, trace, entry)
            elif record and entry:
                self._follow(trace, record, entry, index)
            else:
                trace.words = "It was stored, and has since left the queue."
            if trace.outcome == "stored":
                trace.sent_to = self._deliveries(arrival, index, entry)
        return trace

    def _record_of(self, arrival: Arrival) -> tuple[Record, Entry] | None:
        record = self._log.read(arrival.position or 0, with_body=False)
        if record and record.kind == Kind.ENTRY and arrival.key in record.meta:
            return record, Entry.load(record)
        return None

    def _why_absent(self, arrival: Arrival, index: int, trace: Trace, entry: Entry | None) -> tuple[str, str]:
        if index in arrival.listed:
            return (
                "notice",
                f"Only its notice was taken, as it is on demand. `relay fetch {trace.id}` gets it.",
            )
        if index in arrival.lacking:
            return "missing", f"It was wanted, but came without its content. Try `relay fetch {trace.id}`."
        part = self._config.joined.get(entry.network if entry else b"", self._config.own)
        terms, age = (
            part.subscription.terms(arrival.group),
            trace.received - (trace.created or trace.received),
        )
        if terms and not terms.takes_name(arrival.names[index]):
            return "filtered", "It was filtered out: this site's subscription does not take that name."
        if terms and terms.max_age is not None and age > terms.max_age:
            return "too-old", f"It was dropped: at {format_duration(age)}, it was older than its max-age."
        if trace.size and trace.size > 0.9 * self._log.ring.capacity:
            return "too-big", f"It was refused: {format_size(trace.size)} does not fit. Raise queue_size."
        if self._log.product(product_id := id_at(arrival.ids, index)) or any(
            True for _ in self._log.positions_of(product_id)
        ):
            return "duplicate", "It was dropped as a duplicate of a copy that had come before."
        return "filtered", "It was passed over under the subscription or the queue size of the time."

    def _follow(self, trace: Trace, record: Record, entry: Entry, index: int) -> None:
        log, position = self._log, record.position
        is_spooled = log.owed.read(position, False) or log.lagging.read(position, False)
        trace.held_in = "queue" if position >= log.ring.tail else "spool" if is_spooled else "archive"
        trace.words = f"It is in the {trace.held_in}."
        if (setup := self._config.setups.get("actions")) and index in entry.shown:
            from relay.site.inquiry.deeds import deeds

            trace.actions = deeds(self._site, setup, next(log.products(record, entry, [index])), position)

    def _deliveries(self, arrival: Arrival, index: int, entry: Entry | None) -> list[Delivery]:
        found = {
            each.peer: Delivery(each.peer, "notice" if index in each.absent else "sent", each.time)
            for block in Trail(self._site.directory, Departure).search(lambda: arrival.key)
            for each in reversed(block)
            if each.key == arrival.key
        }
        if entry:
            about = {"network": entry.network, "group": arrival.group, "product": arrival.names[index]}
            for peer, has in (
                ask_view(self._site, "takers", **about, position=arrival.position) or {}
            ).items():
                if peer not in found and peer not in arrival.via:
                    found[peer] = Delivery(peer, "passed" if has else "waiting")
        return sorted(found.values(), key=lambda each: (each.time is None, each.time, each.peer))

    def close(self) -> None:
        self._log.close()


def _distinct(found: Iterable[tuple[Arrival, int]]) -> list[tuple[Arrival, int]]:
    """After a crash, a bundle can be noted twice."""
    by_place = {
        (arrival.position, arrival.key or arrival.time, index): (arrival, index) for arrival, index in found
    }
    return list(by_place.values())
