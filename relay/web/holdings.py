"""Finding a product by its id, in the queue or the archive."""

from collections import OrderedDict
from pathlib import Path

import trio

from relay import limits
from relay.archive.archive import whole_log
from relay.queue.entries import Query
from relay.queue.log import Found, Log
from relay.web.access import Caller


class Holdings:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._opened: tuple[Log, Log] | None = None
        self._positions: OrderedDict[bytes, int] = OrderedDict()
        self._lookups = trio.CapacityLimiter(limits.WEB_LOOKUPS)

    def _logs(self) -> tuple[Log, Log]:
        """With the archive, and without it for other threads. Downloads keep a replaced queue open."""
        if not self._opened or self._opened[0].ring.is_replaced:
            self._opened = whole_log(self._directory), Log(self._directory)
        return self._opened

    @property
    def log(self) -> Log:
        return self._logs()[0]

    def remember(self, product_id: bytes, position: int) -> None:
        """What was just listed is often asked for next, and this spares a scan of the history."""
        self._positions[product_id] = min(position, self._positions.get(product_id, position))
        self._positions.move_to_end(product_id)
        if len(self._positions) > limits.WEB_REMEMBERED_IDS:
            self._positions.popitem(last=False)

    async def find(self, product_id: bytes, caller: Caller) -> tuple[Log, Found | None]:
        """The product, or else its notice."""
        (log, queue), query = self._logs(), Query(product_id)
        remembered = [self._positions[product_id]] if product_id in self._positions else []
        if (found := log.search(query, remembered, caller.admits)) and found.held and log.gives_its_id(found):
            return log, found
        found = log.search(query, log.archive.positions_for(query), caller.admits)
        sightings = queue.positions_of(product_id)
        positions: list[int] = []
        while not (found and found.held and log.gives_its_id(found)):
            position = await trio.to_thread.run_sync(next, sightings, None, limiter=self._lookups)
            if position is None:
                found = log.search(query, positions + log.archive.positions_for(query), caller.admits)
                break
            positions.append(position)
            found = log.search(query, [position], caller.admits)
        if found and found.held:
            self._positions.pop(product_id, None)
            self.remember(product_id, found.record.position)
        return log, found
