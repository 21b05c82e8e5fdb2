"""A cursor that begins with only the newest product of each name, and then goes on like any other."""

from collections.abc import Iterator
from functools import cached_property

from relay.local.bookmark import Place
from relay.local.cursor import Cursor
from relay.queue.entries import Entry
from relay.queue.newest import Newest
from relay.queue.records import Record
from relay.reports import log
from relay.words import counted


class LatestCursor(Cursor):
    def _resumed(self, place: Place | None) -> Place | None:
        self._has_resumed = place is not None
        return super()._resumed(place)

    @cached_property
    def _snapshot(self) -> tuple[int, dict[int, list[int]]]:
        """Where it ends, and the indexes of its products by position."""
        place, end = self._place, min(self._end, self._log.ring.head)
        newest: Newest[int] = Newest()

        def compare(record: Record, entry: Entry | None) -> bool:
            if record.position >= end:
                return True
            if entry and self._admits(entry) and self.subscription.terms(entry.bundle.group):
                newest.add(record.position, entry, entry.shown if self._log.is_whole(entry) else ())
            return False

        # One that resumes is owed every name that has changed meanwhile, or else word of a gap.
        records = super()._records() if self._has_resumed else self._skimmed(place.position, end)
        try:
            self._pass_on(records, compare)
        finally:
            self._place, self._ahead = place, iter(())
        return end, newest.by_label()

    def _skimmed(self, start: int, end: int) -> Iterator[Record]:
        """The queue's records, after those that the archive keeps as the newest."""
        kept = (each for each in self._log.archive.newest_in(self.subscription.groups) if start <= each < end)
        yield from filter(None, (self._log.read(position, with_body=False) for position in kept))
        yield from self._log.records(start, end)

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
