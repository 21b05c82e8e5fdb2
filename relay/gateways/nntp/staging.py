"""Letters that have been accepted and are not yet in the queue, and the bundles that are. All on disk."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database, Migrations

from relay import limits
from relay.errors import Reason
from relay.gateways.nntp.database import open_database
from relay.gateways.nntp.letters import Letter, Piece, short_hash
from relay.product import Buffer
from relay.reports import Report
from relay.words import counted

_PAGE_BYTES = 16 * limits.KIB
_SPARE_PAGES = 16 * 1024
_TIDY_INTERVAL = 5.0
_TIDY_BYTES = 64 * limits.MIB
_migrations = Migrations("nntp-staging")


@_migrations()
def create_tables(database: Database) -> None:
    database.executescript("""
        create table letters (
            id integer primary key, tag blob, mark blob, family blob,
            time real, size integer, label blob, data blob);
        create unique index letters_by_tag on letters (tag, mark);
        create table seals (tag blob primary key, time real, stamps blob, sealing blob);
        create table history (id integer primary key, tag blob unique, time real, settled integer, path text);
        create index history_by_time on history (time);
    """)


class History:
    """A view for another thread than the one that stages."""

    def __init__(self, path: Path) -> None:
        self._connection = open_database(path, _migrations, _PAGE_BYTES)

    def is_known(self, tag: bytes, mark: bytes) -> bool:
        query = """select 1 from history where tag = ?1 and settled
            union all select 1 from letters where tag = ?1 and mark = ?2"""
        return bool(self._connection.execute(query, (tag, mark)).fetchall())

    def path_of(self, tag: bytes) -> str:
        rows = self._connection.execute("select path from history where tag = ?", (tag,)).fetchall()
        return str(rows[0][0]) if rows else ""


class Staging:
    def __init__(self, path: Path, report: Report) -> None:
        self.is_full = False
        self.new_paths: dict[bytes, str] = {}
        """Those that `History` cannot see yet, though their bundles may be in the queue."""
        self._unwritten: dict[int, Buffer] = {}
        self._connection = open_database(path, _migrations, _PAGE_BYTES)
        self._execute = self._connection.execute
        self._execute("pragma wal_autocheckpoint = 4096")
        self._execute(f"pragma journal_size_limit = {128 * limits.MIB}")
        self._report = report
        self._tidy_at, self._added = 0.0, 0

    @contextmanager
    def transaction(self, *, durable: bool) -> Iterator[None]:
        """Letters' data is written at its end, so that of any which have gone by then never is."""
        self._execute(f"pragma synchronous = {'full' if durable else 'normal'}")
        try:
            with self._connection:
                self._execute("begin")
                yield
                self._write_data()
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot keep articles: {error}") from None
        finally:
            self._unwritten, self.new_paths = {}, {}

    def _write_data(self) -> None:
        if unwritten := self._unwritten:
            kept = self._execute("select id from letters where id >= ?", (min(unwritten),))
            rows = [(unwritten[row], row) for [row] in kept if row in unwritten]
            self._connection.executemany("update letters set data = ? where id = ?", rows)

    def add(self, letter: Letter) -> int | None:
        """Its row, or None if it is here already."""
        label, size = letter.label, len(letter.packed) + len(letter.data)
        family = label.family if isinstance(label, Piece) else None
        row = label.tag, short_hash(letter.packed), family, time.time(), size, letter.packed
        added = self._execute("insert or ignore into letters values (null, ?, ?, ?, ?, ?, ?, null)", row)
        self._added += size
        if not (added.rowcount and added.lastrowid):
            return None
        self._unwritten[added.lastrowid] = letter.data
        return added.lastrowid

    def labels(self, tag: bytes, family: bytes | None = None) -> list[tuple[int, bytes]]:
        query = "select id, label from letters where tag = ? and family is ?"
        return self._execute(query, (tag, family)).fetchall()

    def data(self, row: int) -> Buffer:
        if row in self._unwritten:
            return self._unwritten[row]
        with self._connection.blobopen("letters", "data", row, readonly=True) as blob:
            return blob.read()

    def drop(self, rows: Iterable[int]) -> None:
        self._connection.executemany("delete from letters where id = ?", ((row,) for row in rows))

    def is_settled(self, tag: bytes) -> bool:
        return bool(self._execute("select 1 from history where tag = ? and settled", (tag,)).fetchall())

    def keep_seal(self, tag: bytes, sealing: bytes, stamps: bytes, path: str) -> None:
        now = time.time()
        self._execute("insert or replace into seals values (?, ?, ?, ?)", (tag, now, stamps, sealing))
        statement = "insert or ignore into history values (null, ?, ?, 0, ?)"
        if self._execute(statement, (tag, now, path)).rowcount:
            self.new_paths[tag] = path

    def seal(self, tag: bytes) -> tuple[bytes, bytes] | None:
        """A packed `Sealing` that was verified, and the stamps that it came with."""
        rows = self._execute("select sealing, stamps from seals where tag = ?", (tag,)).fetchall()
        return rows[0] if rows else None

    def unfinished(self) -> list[bytes]:
        query = "select tag from seals where tag in (select tag from letters) order by time"
        return [tag for [tag] in self._execute(query)]

    def forget(self, tag: bytes) -> None:
        self._execute("delete from letters where tag = ?", (tag,))
        self._execute("delete from seals where tag = ?", (tag,))

    def settle(self, tag: bytes) -> None:
        """All of a bundle is in the queue."""
        self.forget(tag)
        statement = (
            "insert into history values (null, ?, ?, 1, '') on conflict (tag) do update set settled = 1"
        )
        self._execute(statement, (tag, time.time()))

    def tidy(self, in_use: Iterable[bytes]) -> None:
        """Keep within the limits. It does nothing if it was called lately."""
        if time.monotonic() < self._tidy_at and self._added < _TIDY_BYTES:
            return
        self._tidy_at, self._added = time.monotonic() + _TIDY_INTERVAL, 0
        with self.transaction(durable=False):
            self._expire(time.time(), set(in_use))
            self._trim_unverified()
        count, size = self._execute("select count(*), total(size) from letters").fetchone()
        self.is_full = count > limits.NNTP_STAGED_ARTICLES or size > limits.NNTP_STAGED_BYTES
        if self._execute("pragma freelist_count").fetchone()[0] > _SPARE_PAGES:
            self._connection.executescript(f"pragma incremental_vacuum({_SPARE_PAGES // 2})")

    def _expire(self, now: float, in_use: set[bytes]) -> None:
        query = """select tag, total(letter) from (
                select tag, time, 1 as letter from letters union all select tag, time, 0 from seals)
            group by tag having max(time) < ?"""
        for tag, count in self._execute(query, (now - limits.NNTP_STAGED_LIFETIME,)).fetchall():
            if tag not in in_use:
                self.forget(tag)
                self._report_dropped(Reason.TOO_OLD, int(count), "seal or other parts never came")
        statement = "delete from history where time < ? or id <= (select max(id) from history) - ?"
        self._execute(statement, (now - limits.NNTP_HISTORY, limits.NNTP_HISTORY_BUNDLES))

    def _trim_unverified(self) -> None:
        query = """select id from (
                select id, count(*) over newer as count, total(size) over newer as size from letters
                where family not null or tag not in (select tag from seals)
                window newer as (order by id desc))
            where count > ? or size > ?"""
        rows = self._execute(
            query, (limits.NNTP_UNVERIFIED_ARTICLES, limits.NNTP_UNVERIFIED_BYTES)
        ).fetchall()
        self.drop(row for [row] in rows)
        self._report_dropped(Reason.OVER_LIMIT, len(rows), "seal had not come, to make room for newer ones")

    def _report_dropped(self, reason: Reason, count: int, cause: str) -> None:
        if count:
            self._report(reason, f"dropped {counted(count, 'article')} whose {cause}", count)
