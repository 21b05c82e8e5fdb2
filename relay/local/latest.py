"""A cursor that begins with only the newest product of each name, and then goes on like any other."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from relay.local.cursor import Cursor
from relay.queue.entries import Entry
from relay.queue.newest import Newest
from relay.queue.records import Kind, Record
from relay.reports import log
from relay.words import counted


class LatestCursor(Cursor):
    @cached_property
    def _snapshot(self) -> tuple[int, dict[int, list[int]]]:
        """Where it ends, and the indexes of its products by position."""
        start, end = self._place.position, min(self._end, self._log.ring.head)
        kept = (each for each in self._log.archive.newest_in(self.subscription.groups) if start <= each < end)
        archived = filter(None, (self._log.read(position, with_body=False) for position in kept))
        newest: Newest[int] = Newest()
        for record in chain(archived, self._log.records(start, end)):
            entry = Entry.load(record) if record.kind == Kind.ENTRY else None
            if entry and self._admits(entry) and self.subscription.terms(entry.bundle.group):
                newest.add(record.position, entry, entry.shown if self._log.is_whole(entry) else ())
        return end, newest.by_label()

    def _records(self) -> Iterator[Record]:
        end, newest = self._snapshot
        if self._place.position < end:
            for position in sorted(each for each in newest if each >= self._place.position):
                if record := self._log.read(position, with_body=False):
                    yield record
                else:
                    lost = counted(len(newest[position]), "product")
                    log.warning("gap: %s left the queue before this subscription reached them", lost)
            self._place = self._place._replace(position=end, done=0, ordinal=-1)
            newest.clear()
        yield from super()._records()

    def _select(self, record: Record, entry: Entry, done: int) -> list[int]:
        end, newest = self._snapshot
        indexes = super()._select(record, entry, done)
        return (
            indexes if record.position >= end else sorted(set(indexes).intersection(newest[record.position]))
        )
