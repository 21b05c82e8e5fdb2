"""The backlog's table of which jobs need which destinations to themselves. A claim outlasts its job."""

import sqlite3
from collections.abc import Iterable

from relay.product import decode_name, encode_name


class Claims:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def add(self, row: int, destinations: Iterable[str]) -> None:
        for destination in destinations:
            self._run("insert into claims values (?, ?)", (encode_name(destination), row))

    def drop(self, row: int) -> None:
        self._run("delete from claims where job = ?", [row])

    def any(self) -> bool:
        return bool(self._run("select 1 from claims limit 1").fetchone())

    def destinations(self) -> set[str]:
        return {decode_name(each) for [each] in self._run("select distinct destination from claims")}

    def of(self, row: int) -> set[str]:
        claimed = self._run("select destination from claims where job = ?", [row])
        return {decode_name(each) for [each] in claimed}

    def first(self, destination: str) -> tuple[int, str, str] | None:
        """The row, state and rule of the oldest claim's job. One that is done has only a row."""
        query = """select claims.job, state, rule from claims left join jobs on id = claims.job
            where claims.destination = ? order by claims.job limit 1"""
        found: tuple[int, str, str] | None = self._run(query, [encode_name(destination)]).fetchone()
        return found

    def is_first(self, row: int) -> bool:
        query = """select 1 from claims own join claims other using (destination)
            where own.job = ? and other.job < own.job limit 1"""
        return not self._run(query, [row]).fetchone()
