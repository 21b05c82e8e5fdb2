"""Finding a product by its id, in the queue or the archive."""

from collections import OrderedDict
from pathlib import Path

import trio

from relay import limits
from relay.archive.archive import whole_log
from relay.queue.entries import Entry, Query
from relay.queue.log import Found, Log
from relay.queue.records import Kind, Record
from relay.web.access import Caller


class Holdings:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._opened: tuple[Log, Log] | None = None
        self._places: OrderedDict[bytes, tuple[int, int]] = OrderedDict()
        self._last_read: tuple[Record, Entry] | None = None
        self._lookups = trio.CapacityLimiter(limits.WEB_LOOKUPS)

    def _logs(self) -> tuple[Log, Log]:
        """With the archive, and without it for other threads. Downloads keep a replaced queue open."""
        if not self._opened or self._opened[0].ring.is_replaced:
            self._opened, self._last_read = (whole_log(self._directory), Log(self._directory)), None
        return self._opened

    @property
    def log(self) -> Log:
        return self._logs()[0]

    def remember(self, product_id: bytes, position: int, index: int) -> None:
        """What was just listed is often asked for next, and this spares a scan of the history."""
        self._places[product_id] = position, index
        self._places.move_to_end(product_id)
        if len(self._places) > limits.WEB_REMEMBERED_IDS:
            self._places.popitem(last=False)

    async def find(self, query: Query, caller: Caller) -> tuple[Log, Found | None]:
        """The product with an id, or else its notice."""
        log, queue = self._logs()
        found = self._recall(log, query, caller) or await self._search(log, queue, query, caller)
        if found and found.held:
            self.remember(query.id, found.record.position, found.place)
        return log, found

    def _recall(self, log: Log, query: Query, caller: Caller) -> Found | None:
        """A bundle whose products are asked for in turn is read only once."""
        if query.id not in self._places:
            return None
        position, index = self._places[query.id]
        if not self._last_read or self._last_read[0].position != position:
            if not (record := log.read(position)) or record.kind != Kind.ENTRY:
                return None
            self._last_read = record, Entry.load(record)
        found = Found(*self._last_read, index)
        bundle = found.entry.bundle
        if query.best_in(bundle, [index]) is None:  # A new queue uses the same positions again.
            return None
        if not (found.held and caller.admits(found.entry) and log.is_whole(found.entry)):
            return None
        return found if query.group or bundle.gives_its_id(index) else None

    async def _search(self, log: Log, queue: Log, query: Query, caller: Caller) -> Found | None:
        """Any publisher can claim an id, so without the group or the content to prove it, all is searched."""
        found = log.search(query, log.archive.positions_for(query), caller.admits)
        sightings = queue.positions_of(query.id)
        positions: list[int] = []
        while not (found and found.held and (query.group or log.gives_its_id(found))):
            position = await trio.to_thread.run_sync(next, sightings, None, limiter=self._lookups)
            if position is None:
                return log.search(query, positions + log.archive.positions_for(query), caller.admits)
            positions.append(position)
            found = log.search(query, [position], caller.admits)
        return found
