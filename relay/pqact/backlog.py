"""Jobs that wait for a slow destination or have failed, with their products, so that the cursor can go on."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
from sqlite_utils import Database
from xxhash import xxh32_intdigest

from relay import files, limits
from relay.errors import DamagedError, Reason, RelayError
from relay.pqact.caller import dump_header, load_header
from relay.pqact.claims import Claims
from relay.pqact.jobs import Job, Step
from relay.pqact.rules import Action
from relay.pqact.schema import migrations
from relay.product import decode_name, encode_name
from relay.queue.database import migrate
from relay.reports import Report
from relay.words import counted

BACKLOG_FILE = "actions.db"
STATUS_NOTE = "status"

_OVERHEAD = 500


class State(StrEnum):
    HELD = "held"
    """It waits for its turn at a file that a command reads."""
    PARKED = "parked"
    """Nothing is working on its destination yet."""
    QUEUED = "queued"
    FAILED = "failed"
    AGAIN = "again"
    """It failed, and someone has asked for another try."""


_WAITING = (State.HELD, State.PARKED, State.QUEUED)
WAITING_JOBS = f"state in {tuple(map(str, _WAITING))}"
PRODUCT_OF_JOB = "json_extract(job, '$[2][0]')"


class Backlog:
    """Changes last once `commit` is called. One thread at a time may use it."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / BACKLOG_FILE
        try:
            self.database = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
            if not self._one("pragma page_count"):
                self._run("pragma auto_vacuum = full")
            database = Database(self.database, execute_plugins=False)
            migrate(database, migrations, self._path, synchronous="normal")
            self._run("pragma foreign_keys = on")
            self._run(f"pragma journal_size_limit = {limits.ACTION_MEMORY}")
        except sqlite3.DatabaseError as error:
            raise RelayError(f"Cannot use {self._path}: {error}. Make room.") from None
        self.claims = Claims(self.database)
        self.removed: list[int] = []
        """The rows of the jobs that are done since the last commit."""
        self.counts: Counter[str] = Counter()
        """How many jobs of each rule are waiting here."""
        self._sizes: Counter[str] = Counter()

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self.database.execute(statement, values)

    def _one(self, query: str, *values: object) -> Any:
        row = self._run(query, *values).fetchone()
        return row and row[0]

    def resume(self) -> set[str]:
        """Take over what an earlier run left waiting, and return the rules that have jobs parked."""
        self._run("update jobs set state = ? where state = ?", State.PARKED, State.QUEUED)
        query = "select rule, count(*), sum(size) from jobs where state in (?, ?) group by rule"
        for rule, count, size in self._run(query, State.PARKED, State.HELD):
            self.counts[rule], self._sizes[rule] = count, size
        self.commit()
        return {rule for [rule] in self._run("select distinct rule from jobs where state = ?", State.PARKED)}

    def drop_damaged(self, report: Report) -> None:
        self.database.create_function("checksum_of", 1, xxh32_intdigest)
        if count := self._run("delete from jobs where checksum != checksum_of(cast(job as blob))").rowcount:
            detail = f"{self._path} is damaged, which loses {counted(count, 'waiting or failed action')}"
            report(Reason.DAMAGED, detail, count)

    def has_room(self, rule: str) -> bool:
        """Once it is full, only the rules with less than an even share may add to it."""
        sizes = self._sizes
        return sizes.total() < limits.BACKLOG_BYTES or sizes[rule] < limits.BACKLOG_BYTES / (len(+sizes) + 1)

    def add(self, job: Job, destination: str, state: State) -> None:
        """The job then reads its product from here. Raises RelayError if that has left the queue."""
        product, header = job.product, dump_header(job.product)
        text = json.dumps([msgspec.to_builtins(job.step), job.args, header, job.replayed])
        row = self._run(
            "insert into jobs (state, rule, destination, received, size, job, checksum) "
            "values (?, ?, ?, ?, ?, ?, ?)",
            *(state, job.step.rule, encode_name(destination), product.received, _size(job), text),
            xxh32_intdigest(text.encode()),
        ).lastrowid
        assert row
        try:
            for piece in product.chunks() if job.step.action is not Action.EXEC else ():
                self._run("insert into pieces values (?, ?, ?)", row, piece, xxh32_intdigest(piece))
        except RelayError:
            self._run("delete from jobs where id = ?", row)
            raise
        job.row, job.product = row, load_header(header, partial(self._pieces, row))
        self._count(job, +1)

    def _count(self, job: Job, sign: int) -> None:
        self.counts[job.step.rule] += sign
        self._sizes[job.step.rule] += sign * _size(job)

    def _pieces(self, row: int) -> Iterator[bytes]:
        query = "select cast(data as blob), checksum from pieces where rowid = ?"
        for (piece,) in self._run("select rowid from pieces where job = ? order by rowid", row).fetchall():
            data, checksum = self._run(query, piece).fetchone()
            if checksum != xxh32_intdigest(data):
                raise DamagedError(f"The product is damaged in {self._path}. Try `relay pqact replay`.")
            yield data

    def _job(self, row: int, text: str) -> Job:
        step, args, header, replayed = json.loads(text)
        product = load_header(header, partial(self._pieces, row))
        return Job(_step(json.dumps(step)), tuple(args), product, replayed, row)

    def _jobs(self, condition: str, *values: object) -> list[Job]:
        query = f"select id, job from jobs where {condition} order by id limit {limits.ACTION_PAGE}"
        return [self._job(*row) for row in self._run(query, *values).fetchall()]

    def page(self, destination: str, after: int) -> list[Job]:
        return self._jobs(
            "destination = ? and state = ? and id > ?", encode_name(destination), State.QUEUED, after
        )

    def is_parked(self, destination: str) -> bool:
        query = "select 1 from jobs where destination = ? and state = ?"
        return bool(self._one(query, encode_name(destination), State.PARKED))

    def park(self, row: int) -> None:
        self._run("update jobs set state = ? where id = ?", State.PARKED, row)

    def unpark(self, rule: str) -> str | None:
        """Queue the jobs of the rule's longest parked destination, and return that."""
        query = "select destination from jobs where state = ? and rule = ? order by id limit 1"
        if (destination := self._one(query, State.PARKED, rule)) is None:
            return None
        change = "update jobs set state = ? where destination = ? and state = ?"
        self._run(change, State.QUEUED, destination, State.PARKED)
        return decode_name(destination)

    def remove(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.row:
                self._run("delete from jobs where id = ?", job.row)
                self.removed.append(job.row)
                self._count(job, -1)

    def withdraw(self, products: Collection[str]) -> None:
        """Drop the jobs that wait with these ids. No lane may have any of them."""
        chosen = f"{WAITING_JOBS} and {PRODUCT_OF_JOB} in (select value from json_each(?)) and id > ?"
        listed, after = json.dumps(list(products)), 0
        while products and (jobs := self._jobs(chosen, listed, after)):
            self.remove(jobs)
            after = jobs[-1].row

    def fail(self, job: Job, error: str) -> None:
        change = "update jobs set state = ?, failed = ?, error = ? where id = ?"
        self._run(change, State.FAILED, time.time(), error, job.row)
        self._count(job, -1)

    def oldest(self, rule: str) -> float | None:
        """When the rule's longest waiting product was received."""
        query = "select received from jobs where state = ? and rule = ? order by id limit 1"
        return min(filter(None, (self._one(query, each, rule) for each in _WAITING)), default=None)

    def failure_counts(self) -> dict[str, int]:
        return dict(self._run("select rule, count(*) from jobs where state = ? group by rule", State.FAILED))

    def failures(self) -> Iterator[tuple[Job, float, str]]:
        query = "select id, job, failed, error from jobs where state = ? order by id"
        for row, text, failed, error in self._run(query, State.FAILED):
            yield self._job(row, text), failed, error

    def settle_failures(self, rows: Sequence[int], *, retry: bool) -> int:
        """Ask for another try of these failures or forget them. No rows means all. Returns how many."""
        change = f"update jobs set state = '{State.AGAIN}'" if retry else "delete from jobs"
        chosen = " and id in (select value from json_each(?2))" if rows else " and ?2 = '[]'"
        return self._run(f"{change} where state = ?1{chosen}", State.FAILED, json.dumps(rows)).rowcount

    def asked_again(self) -> list[Job]:
        return self._jobs("state = ?", State.AGAIN)

    def forget(self, row: int) -> None:
        self._run("delete from jobs where id = ?", row)

    def trim_failures(self) -> int:
        """Forget the oldest failures beyond the ceilings, and return how many."""
        newest_first = """select id, count(*) over later as count, sum(size) over later as size
            from jobs where state = ? window later as (order by id desc)"""
        change = f"delete from jobs where id in (select id from ({newest_first}) where count > ? or size > ?)"
        return self._run(change, State.FAILED, limits.FAILURES, limits.FAILURE_BYTES).rowcount

    def recall(self, name: str) -> Any:
        return json.loads(self._one("select value from notes where name = ?", name) or "null")

    def note(self, name: str, value: object) -> None:
        self._run("replace into notes values (?, ?)", name, json.dumps(value))

    def commit(self) -> None:
        self.database.commit()
        self.removed.clear()

    def sync(self) -> None:
        """Make what is committed survive a power cut. Any thread may call this at any time."""
        with suppress(FileNotFoundError):
            files.sync(f"{self._path}-wal")

    def close(self) -> None:
        self.database.close()


def _size(job: Job) -> int:
    return _OVERHEAD + (job.step.action is not Action.EXEC) * job.product.size


@lru_cache(limits.STATUS_RULES)
def _step(text: str) -> Step:
    return msgspec.convert(json.loads(text), Step)
