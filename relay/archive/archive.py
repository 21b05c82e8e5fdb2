"""Reading the archive, from any process. A fault in it is reported, and never stops the reader."""

import os
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from relay import limits
from relay.archive.layout import (
    DAMAGE_NOTICE,
    DIRECTORY,
    INDEX_FILE,
    INDEX_VERSION,
    PLACE_QUERY,
    RECORD_TABLES,
    id_key,
    name_key,
)
from relay.errors import Reason
from relay.queue import records
from relay.queue.annex import Annex, Held, Located
from relay.queue.damage import Suspicion, shows_damage, tell_writer
from relay.queue.entries import Query, StreamKey
from relay.queue.log import Log
from relay.queue.records import Record
from relay.ranges import Ranges
from relay.reports import Report, Tally
from relay.subscriptions.patterns import Patterns, covers, parse_patterns

_PAGE_ROWS = 1_000
_STREAM = "(select id from streams where network = ? and origin = ? and group_name = ?)"


def whole_log(site_directory: Path) -> Log:
    """All that a site holds: its queue, its spool and its archive."""
    return Log(site_directory, archive=Archive(site_directory, Tally().report))


class Archive(Annex):
    """It keeps nothing in memory but SQLite's fixed cache, and need not exist yet."""

    def __init__(self, site_directory: Path, report: Report) -> None:
        self._directory = site_directory / DIRECTORY
        self._index_file = self._directory / INDEX_FILE
        self._report = report
        self._opened: tuple[os.stat_result, sqlite3.Connection] | None = None

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            index = self._index()
            return index.execute(query, values).fetchall() if index else []
        except FileNotFoundError:
            pass
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            is_damaged = shows_damage(error)
            self._report(
                Reason.DAMAGED if is_damaged else Reason.DISK, f"cannot read {self._index_file}: {error}", 1
            )
            if is_damaged:
                with suppress(OSError):
                    (self._directory / DAMAGE_NOTICE).touch()
        self.close()
        return []

    def _index(self) -> sqlite3.Connection | None:
        current = self._index_file.stat()
        if not self._opened or not os.path.samestat(self._opened[0], current):
            self.close()
            address = f"{self._index_file.absolute().as_uri()}?mode=ro"
            self._opened = current, sqlite3.connect(address, uri=True, timeout=1, check_same_thread=False)
            [version] = self._opened[1].execute("pragma user_version").fetchone()
            if version > INDEX_VERSION:
                self._report(Reason.VERSION, f"{self._index_file} is from a newer relay. Upgrade this one", 1)
            if version != INDEX_VERSION:
                self.close()
                return None
        return self._opened[1]

    @property
    def end(self) -> int:
        ends = self._rows("select max(stop) from stretches union select max(stop) from partitions")
        return max((end or 0 for [end] in ends), default=0)

    def read(self, position: int, with_body: bool) -> Record | None:
        for table in RECORD_TABLES:
            if places := self._rows(PLACE_QUERY.format(table), position):
                return next(self._read(places, with_body), None)
        return None

    def lists(self, position: int) -> bool:
        return any(self._rows(PLACE_QUERY.format(table), position) for table in RECORD_TABLES)

    def between(self, start: int, end: int) -> list[Held]:
        query = """select position, network, origin, group_name, low, high from entries
            cross join streams on id = stream where position >= ? and position < ? order by 1 desc limit ?"""
        return list(map(Held._make, self._rows(query, start, end, limits.PARTITION_PRODUCTS)))

    def _read(self, places: list[tuple[str, int, int]], with_bodies: bool) -> Iterator[Record]:
        for name, its_places in groupby(places, key=itemgetter(0)):
            path = self._directory / name
            try:
                with records.reading(path) as read:
                    for _, position, offset in its_places:
                        record = records.decode(read, offset, with_bodies)
                        if record and record.position == position:
                            yield record
                        else:
                            self._report(Reason.DAMAGED, f"a record in {path} is damaged and was skipped", 1)
            except FileNotFoundError:
                self._report(Reason.GAP, f"{path} expired or was deleted before it was read", 1)
            except OSError as error:
                self._report(Reason.DISK, f"cannot read {path}: {error.strerror}", 1)

    def records(self, position: int, end: int, groups: Patterns, with_bodies: bool) -> Iterator[Record]:
        streams = self._rows("select id, group_name from streams where last >= ?", position)
        wanted = ",".join(str(stream) for stream, group in streams if group in groups)
        # The + keeps SQLite to the order of positions, or it would sort the whole range for every page.
        query = f"""select file, position, at from entries cross join partitions on id = part
            where position >= ? and position < ? and +stream in ({wanted}) order by position limit ?"""
        while wanted and (places := self._rows(query, position, end, _PAGE_ROWS)):
            unread = deque(position for _, position, _ in places)
            for record in self._read(places, with_bodies):
                self._pass_over(unread, record.position)
                unread.popleft()
                yield record
            position = places[-1][1] + 1
            self._pass_over(unread, position)

    def _pass_over(self, unread: deque[int], end: int) -> None:
        """Leave one notice for a run of records that could not be read, unless they have just expired."""
        lost = []
        while unread and unread[0] < end:
            lost.append(unread.popleft())
        if lost and self.lists(lost[-1]):
            tell_writer(self._directory.parent, Suspicion(lost[0], lost[-1] + 1))

    def is_complete(self, position: int, end: int, groups: Patterns) -> bool:
        query = "select start, stop, patterns from stretches where stop > ? and start < ?"
        whole = Ranges()
        for start, stop, patterns in self._rows(query, position, end):
            if covers((parse_patterns(patterns),), (groups,)):
                whole.add(start, stop)
        return whole.covers(position, end)

    def position_at(self, moment: float) -> int:
        query = "select position, latest from entries where position >= ? order by position limit 1"
        low, high = 0, self.end
        while low < high:
            middle = (low + high) // 2
            found = self._rows(query, middle)
            if found and found[0][1] < moment:
                low = found[0][0] + 1
            else:
                high = middle
        return low

    def positions_for(self, query: Query) -> list[int]:
        key = id_key(query.id) if query.id else name_key(query.group, query.name)
        after, until = (-1.0, 0.0) if query.id else (query.after, query.time)
        select = """select position from keys where key = ? and created > ? and created <= ?
            order by created desc, position desc limit ?"""
        return [position for [position] in self._rows(select, key, after, until, limits.ARCHIVE_PROBES)]

    def newest_in(self, groups: Patterns) -> list[int]:
        streams = self._rows("select id, group_name from streams")
        wanted = ",".join(str(stream) for stream, group in streams if group in groups)
        query = f"select distinct position from newest where stream in ({wanted}) order by position"
        return [position for [position] in self._rows(query)]

    def newest_of(self, network: bytes, key: StreamKey, start: int, end: int) -> list[int]:
        query = (
            f"select distinct position from newest where stream = {_STREAM} and number >= ? and number < ?"
        )
        return [position for [position] in self._rows(query, network, *key, start, end)]

    def has_stream(self, network: bytes, key: StreamKey) -> bool:
        return bool(self._rows(f"select 1 where {_STREAM} is not null", network, *key))

    def numbers_since(self, network: bytes, position: int) -> dict[StreamKey, Ranges]:
        query = """select origin, group_name,
                (select low from entries where stream = id and position >= ?2 order by position limit 1),
                (select min(low) from entries indexed by late_entries
                    where stream = id and position >= ?2 and late),
                (select max(high) from entries where stream = id)
            from streams where network = ?1 and last >= ?2"""
        return {
            (origin, group): Ranges.span(first if late is None else min(first, late), end)
            for origin, group, first, late, end in self._rows(query, network, position)
            if first is not None
        }

    def locate(
        self, network: bytes, key: StreamKey, start: int, end: int, newest_first: bool
    ) -> Located | None:
        def bundle(nearest: str, side: str, number: int) -> Located | None:
            query = f"""select low, high, position from entries where stream = {_STREAM} and high = (
                select {nearest}(high) from entries where stream = {_STREAM} and high {side} ?)"""
            copies = self._rows(query, network, *key, network, *key, number)
            if copies and copies[0][0] < end and copies[0][1] > start:
                return Located(copies[0][0], copies[0][1], [position for _, _, position in copies])
            return None

        if newest_first:
            return bundle("min", ">=", end) or bundle("max", "<", end)
        return bundle("min", ">", start)

    def summary(self) -> dict[str, Any] | None:
        query = """select sum(products), sum(size), min(earliest), max(latest) from partitions
            where size > 0 group by null"""
        totals = self._rows(query)
        return dict(zip(("products", "size", "oldest", "newest"), totals[0], strict=True)) if totals else None

    def close(self) -> None:
        if self._opened:
            self._opened[1].close()
            self._opened = None
