"""Making good what damage took. A damaged bundle goes back to being missed, and so is asked of the peers."""

import time
from collections import Counter
from collections.abc import Iterable
from heapq import nlargest
from itertools import chain, islice

from relay import limits
from relay.errors import Reason
from relay.queue.annex import Held
from relay.queue.damage import Suspicion, expect_news, take_news
from relay.queue.entries import Entry
from relay.queue.index import Index
from relay.queue.log import Log
from relay.queue.state import State
from relay.queue.streams import count_products, fact_key
from relay.ranges import Ranges
from relay.reports import Report
from relay.words import counted

_STEP_SECONDS = 0.02


class Repairs:
    def __init__(self, state: State, index: Index, log: Log, report: Report) -> None:
        self.lost = {int.from_bytes(key): label for key, label in state.recall(b"", "lost").items()}
        """Which bundle lay at each position that was found damaged."""
        self.has_news = False
        """Whether there is more to ask the peers for. Whoever asks them clears it."""
        self._state, self._index, self._log, self._report = state, index, log, report
        self._positions = {label: position for position, label in self.lost.items()}
        self._suspects: dict[Held, bool] = {}
        expect_news(log.directory)

    def position_replaced_by(self, entry: Entry) -> int | None:
        if entry.late and not entry.cached:
            return self._positions.get(_label(entry.network, fact_key(entry.key), entry.bundle.end))
        return None

    def _suspect(self, suspicion: Suspicion) -> None:
        start, end, is_certain = suspicion
        held = self._index.between(start, end)
        self._note(chain(held, self._log.archive.between(start, end) if is_certain else ()), is_certain)

    def _note(self, bundles: Iterable[Held], is_certain: bool) -> None:
        for held in reversed(nlargest(limits.REPAIRED_BUNDLES - len(self._suspects), bundles)):
            self._suspects[held] = is_certain or self._suspects.get(held, False)

    def list_spool(self) -> None:
        """At a stop. Start-up indexes the spool from its files, and could not tell what they have lost."""
        spooled = self._index.between(0, self._log.ring.head) if self._spooled_records else ()
        listed = nlargest(
            limits.REPAIRED_BUNDLES, (each for each in spooled if self._log.is_spooled(each.position))
        )
        self._state.remember(
            b"", "spooled", b"", [self._spooled_records, listed] if self._spooled_records else None
        )

    def check_spool(self, chunk_reach: int) -> None:
        count, listed = self._state.recall(b"", "spooled").get(b"", (0, ()))
        if self._spooled_records < count:
            self._note(map(Held._make, listed), is_certain=True)
            self._suspect(Suspicion(self._log.ring.tail, self._log.ring.tail + chunk_reach))
        self._state.remember(b"", "spooled", b"", None)

    @property
    def _spooled_records(self) -> int:
        return self._log.owed.count + self._log.lagging.count

    def advance(self, now: float, seconds: float = _STEP_SECONDS) -> None:
        deadline, counts = time.monotonic() + seconds, Counter[str]()
        for news in () if self._suspects else take_news(self._log.directory):
            if isinstance(news, str):
                self._report(Reason.DAMAGED, news, 1)
            else:
                self._suspect(news)
            if time.monotonic() > deadline:
                break
        try:
            while self._suspects and time.monotonic() < deadline:
                held, is_certain = self._suspects.popitem()
                if held.position not in self.lost and self._log.is_damaged(held.position, is_certain):
                    counts[held.group] += self._lose(held, now)
        finally:
            if counts:
                groups = next(iter(counts)) if len(counts) == 1 else counted(len(counts), "group")
                lost = f"{counted(counts.total(), 'product')} in {groups}"
                detail = f"the disk under {self._log.directory} has lost {lost}, which peers are asked for"
                self._report(Reason.DAMAGED, detail, counts.total())

    def _lose(self, held: Held, now: float) -> int:
        key, numbers = (held.origin, held.group), Ranges.span(held.start, held.end)
        self._remember(held.position, _label(held.network, fact_key(key), held.end))
        if stream := self._index.streams[held.network].get(key):
            stream.seen -= numbers
            stream.give_up(numbers, now)
            self._index.touch(held.network, stream)
            self.has_news = True
        self._log.erase(held.position)
        return min(count_products(numbers), limits.BUNDLE_PRODUCTS)

    def _remember(self, position: int, label: bytes) -> None:
        self.lost[position], self._positions[label] = label, position
        self._state.remember(b"", "lost", position.to_bytes(8), label)
        for oldest in list(islice(self.lost, len(self.lost) > limits.REPAIRED_BUNDLES)):
            self._positions.pop(self.lost.pop(oldest), None)
            self._state.remember(b"", "lost", oldest.to_bytes(8), None)


def _label(network: bytes, stream: bytes, end: int) -> bytes:
    return network + stream + end.to_bytes(8)
