"""Article numbers. They only rise, and each stays with its article until that leaves the queue."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from sqlite_utils import Database, Migrations

from relay import limits
from relay.errors import Reason
from relay.gateways.nntp import letters
from relay.gateways.nntp.database import database_path, open_database
from relay.gateways.nntp.exports import Exports
from relay.gateways.nntp.outgoing import chunks_per_article
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.queue.entries import Entry
from relay.queue.records import Record
from relay.reports import Report
from relay.subscriptions.parsing import parse_subscription

ARTICLE_BYTES = 1_000_000
"""It decides how many numbers a large product takes, so it cannot change without a migration."""

_RECORDS_PER_TURN = 1_000
_PAGE_ROWS = 256
_RUN = "select name, first, count, position, tag from runs"
_migrations = Migrations("nntp-numbers")


@_migrations()
def create_tables(database: Database) -> None:
    database.executescript("""
        create table groups (name text primary key, next integer, created real) without rowid;
        create table runs (
            name text, first integer, count integer, position integer, tag blob, oldest integer,
            primary key (name, first)) without rowid;
        create unique index runs_by_tag on runs (tag, position);
        create index runs_by_age on runs (oldest);
    """)


def skip_ahead(site: Site, saved_at: float) -> None:
    """For a restored site. The original went on giving numbers, and a newsreader ignores any that it has had.

    So each group leaves out what ten times its usual pace would have used since the backup.
    """
    if not (path := database_path(site, "numbers")).exists():
        return
    with closing(open_database(path, _migrations)) as connection, connection:
        connection.execute("delete from runs")
        connection.execute(
            """update groups set next = next
                + cast(min(?, max(?, 10 * next * ? / max(? - created, 1))) as integer)""",
            (limits.NNTP_SKIPPED_AT_MOST, limits.NNTP_SKIPPED_AT_LEAST, time.time() - saved_at, saved_at),
        )


class Run(NamedTuple):
    """The numbers of one entry's articles."""

    group: str
    first: int
    length: int
    position: int
    tag: bytes


class Group(NamedTuple):
    name: str
    low: int
    high: int
    created: float


class Numbers:
    def __init__(self, site: Site, exports: Exports, report: Report) -> None:
        self._connection = open_database(database_path(site, "numbers"), _migrations)
        self._exports = exports
        self._report = report
        self._ring = exports.bodies.log.ring
        self._new: list[tuple[str, int, int, bytes, int]] = []
        self._records = 0
        self._cursor = Cursor(
            site,
            parse_subscription("*"),
            0.0,
            name="nntp-numbers",
            with_bodies=False,
            sync=self._write,
            first_position=self._ring.tail,
            is_waited_for=False,  # What has left the queue needs no number.
            on_gap=lambda *_: None,
        )

    def catch_up(self) -> bool:
        """Number some new articles and forget some old ones. Say whether there may be more."""
        self._records = 0
        try:
            if self._new:
                self._write()  # While the disk is full, it reads no further.
            more = self._cursor.advance(self._take)
            self._write()
        except (OSError, sqlite3.OperationalError) as error:
            self._report(Reason.DISK, f"cannot number articles for newsreaders: {error}", 1)
            return False
        return more

    def _take(self, record: Record, entry: Entry | None) -> bool:
        if entry and self._exports.admits(entry):
            bundle = entry.bundle
            if count := len(letters.slots_of_letters(bundle, chunks_per_article(ARTICLE_BYTES))):
                oldest = min(entry.chunks, default=record.position)
                self._new.append(
                    (bundle.group, count, record.position, letters.short_hash(bundle.seal), oldest)
                )
        self._records += 1
        return self._records >= _RECORDS_PER_TURN

    def _write(self) -> None:
        """A number is on disk before any newsreader sees it, so it is never given twice."""
        execute = self._connection.execute
        with self._connection:
            for row in self._new:
                execute("insert or ignore into groups values (?, 1, ?)", (row[0], time.time()))
                statement = """insert or ignore into runs
                    select name, next, ?2, ?3, ?4, ?5 from groups where name = ?1"""
                if execute(statement, row).rowcount:  # After a crash, the cursor may repeat some.
                    execute("update groups set next = next + ?2 where name = ?1", row[:2])
            execute("delete from runs where oldest < ?", (self._ring.tail,))
        self._new.clear()

    def groups(self, name: str | None = None) -> Iterator[Group]:
        query = f"""select name, coalesce((select min(first) from runs where name = groups.name), next),
            next - 1, created from groups where name {"=" if name else ">"} ?
            order by name limit {_PAGE_ROWS}"""
        after = name or ""
        while rows := self._connection.execute(query, (after,)).fetchall():
            yield from map(Group._make, rows)
            if len(rows) < _PAGE_ROWS:
                return
            after = rows[-1][0]

    def runs(self, group: str, low: int, high: int) -> Iterator[Run]:
        """Those that may have numbers from `low` to `high`."""
        if before := self.run_before(group, low + 1):
            yield before
        query = f"{_RUN} where name = ? and first > ? and first <= ? order by first limit {_PAGE_ROWS}"
        while low < high and (rows := self._connection.execute(query, (group, low, high)).fetchall()):
            yield from map(Run._make, rows)
            low = rows[-1][1]

    def run_before(self, group: str, number: int) -> Run | None:
        query = f"{_RUN} where name = ? and first < ? order by first desc limit 1"
        return next(map(Run._make, self._connection.execute(query, (group, number)).fetchall()), None)

    def runs_of(self, tag: bytes) -> list[Run]:
        return list(map(Run._make, self._connection.execute(f"{_RUN} where tag = ?", (tag,))))

    def close(self) -> None:
        self._cursor.close()
        self._connection.close()
