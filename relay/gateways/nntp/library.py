"""The articles that newsreaders can get, by number and by Message-ID."""

import time
from collections.abc import Iterator
from functools import lru_cache

from relay.errors import Refusal
from relay.gateways.nntp import letters
from relay.gateways.nntp.exports import Exports
from relay.gateways.nntp.numbers import ARTICLE_BYTES, Group, Numbers, Run
from relay.gateways.nntp.outgoing import Draft, Shipment
from relay.queue.entries import Entry
from relay.queue.records import Kind, Record

_MEMORY = 1.0  # Revocations and reloads take hold within this.


class Library:
    def __init__(self, numbers: Numbers, exports: Exports) -> None:
        self.numbers = numbers
        self._exports = exports
        self._loaded = lru_cache(8)(self._load)
        self._draft = lru_cache(8)(Shipment.draft)
        self._drafts = lru_cache(4)(_drafts_by_id)
        self._forget_at = 0.0
        self._last: Run | None = None

    def groups(self, name: str | None = None) -> Iterator[Group]:
        self.numbers.catch_up()
        for group in self.numbers.groups(name):
            newest = self.numbers.run_before(group.name, group.high + 1)
            record = newest and self._record(newest)
            if not record or self._exports.admits(Entry.load(record)):
                yield group

    def between(self, group: str, low: int, high: int) -> Iterator[tuple[int, Draft]]:
        last = self._last
        is_near = last and last.group == group and last.first <= low <= high < last.first + last.length
        for run in [last] if last and is_near else self.numbers.runs(group, low, high):
            self._last = run
            numbers = range(max(low, run.first), min(high + 1, run.first + run.length))
            if numbers and (shipment := self._shipment(run)):
                yield from ((number, self._draft(shipment, number - run.first)) for number in numbers)

    def before(self, group: str, number: int) -> tuple[int, Draft] | None:
        while run := self.numbers.run_before(group, number):
            last = min(number, run.first + run.length) - 1
            if found := next(self.between(group, last, last), None):
                return found
            number = run.first
        return None

    def find(self, message_id: bytes) -> Draft | None:
        sealed = letters.tag_and_mark(message_id)
        shipments = map(self._shipment, self.numbers.runs_of(sealed[0]) if sealed else ())
        found = (self._drafts(shipment).get(message_id.lower()) for shipment in shipments if shipment)
        return next(filter(None, found), None)

    def _shipment(self, run: Run) -> Shipment | None:
        if time.monotonic() > self._forget_at:
            self._loaded.cache_clear()
            self._forget_at = time.monotonic() + _MEMORY
        return self._loaded(run)

    def _load(self, run: Run) -> Shipment | None:
        if not (record := self._record(run)):
            return None
        try:
            shipment = self._exports.shipment(record, Entry.load(record), ARTICLE_BYTES)
        except Refusal:
            return None
        # After a power cut, another entry may have taken the position.
        return shipment if (shipment.tag, len(shipment.slots)) == (run.tag, run.length) else None

    def _record(self, run: Run) -> Record | None:
        record = self._exports.bodies.log.read(run.position, with_body=False)
        return record if record and record.kind == Kind.ENTRY else None


def _drafts_by_id(shipment: Shipment) -> dict[bytes, Draft]:
    return {draft.message_id: draft for draft in map(shipment.draft, range(len(shipment.slots)))}
