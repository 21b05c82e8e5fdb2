"""Which products a pool's rules are done with, kept beside the jobs so that both change together.

A product that has been taken is open while any job for it waits, and finished once none does.
"""

import json
from collections.abc import Iterable

from relay.codec.bundle import Bundle
from relay.peer.finished import Finished
from relay.pqact.backlog import PRODUCT_OF_JOB, WAITING_JOBS, Backlog
from relay.ranges import Ranges

_FIRST_JOB = 10**12


class Ledger:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._run = backlog.database.execute
        # `relay pqact retry` takes the numbers of both engines' failures, so these start far from the others.
        numbered = "select 1 from sqlite_sequence where name = 'jobs'"
        self._run(f"insert into sqlite_sequence select 'jobs', {_FIRST_JOB} where not exists ({numbered})")
        backlog.commit()
        self.finished, self._open = Finished(), Finished()
        saved = self._run("select tag, bounds from finished order by rowid")
        self.finished.add_rows((tag, json.loads(bounds)) for tag, bounds in saved)
        self._open.merge(_gathered(self._run("select tag, number from open")))
        self._taken: list[tuple[bytes, Bundle, Ranges]] = []
        self.taken_count = 0
        self._unsaved: set[bytes] = set()
        self._may_withdraw = True

    @property
    def has_work(self) -> bool:
        return bool(self._taken or self._open)

    def undone(self, tag: bytes, numbers: Ranges) -> Ranges:
        """Those of some numbers that no member has finished, and for which no job waits here."""
        return numbers - self.finished.get(tag, Ranges()) - self._open.get(tag, Ranges())

    def take(self, tag: bytes, bundle: Bundle, numbers: Ranges) -> None:
        """The numbers include duplicates, each of which is open for as long as its twin is."""
        self._taken.append((tag, bundle.without(range(bundle.count)), numbers))
        self.taken_count += bundle.count

    def settle(self) -> Finished:
        """What has been finished here since the last call. Every job must be done, or in the backlog."""
        news, is_idle = Finished(), not self._backlog.counts.total()
        for tag, bundle, numbers in self._taken:
            waiting = Ranges() if is_idle else numbers.within(bundle.first, bundle.end)
            news.add(tag, numbers - waiting)
            self._open.add(tag, waiting)
            rows = (
                (tag, each, bundle.id(each - bundle.first).hex()) for span in waiting for each in range(*span)
            )
            self._backlog.database.executemany("insert or ignore into open values (?, ?, ?)", rows)
        self._taken, self.taken_count = [], 0
        waited_for = f"select {PRODUCT_OF_JOB} from jobs where {WAITING_JOBS}"
        done = self._run(f"delete from open where product not in ({waited_for}) returning tag, number")
        self.note(news.merge(_gathered(done)))
        return news

    def withdraw_finished(self) -> None:
        """Drop the jobs that were left here, if another member has done them since. None may have begun."""
        if not self._may_withdraw:
            return
        self._may_withdraw = False
        rows = self._run("select tag, number, product from open")
        self._backlog.withdraw({each for tag, number, each in rows if number in self.finished.get(tag, ())})

    def note(self, news: Finished) -> None:
        self.finished.merge(news)
        self._unsaved.update(news)
        for tag in self._open.keys() & news.keys():
            self._open.add(tag, self._open.pop(tag) - news[tag])
            self._may_withdraw = True

    def save(self) -> None:
        if self._unsaved:
            rows = [
                (tag, json.dumps(self.finished[tag].bounds)) for tag in self._unsaved & self.finished.keys()
            ]
            self._backlog.database.executemany("replace into finished values (?, ?)", rows)
            self._unsaved.clear()
        self._backlog.commit()


def _gathered(rows: Iterable[tuple[bytes, int]]) -> Finished:
    numbers = Finished()
    for tag, number in rows:
        numbers.add(tag, Ranges.span(number, number + 1))
    return numbers
