"""The entries of an `ldmd.conf`, as typed values."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from relay.pqact.problems import Problem
from relay.subscriptions.glibc import Regex
from relay.words import printable


class Place(NamedTuple):
    file: str
    line: int

    def warning(self, message: str) -> Problem:
        return Problem(self.file, self.line, printable(message))

    def error(self, message: str) -> Problem:
        return Problem(self.file, self.line, printable(message), is_error=True)


@dataclass(frozen=True)
class Entry:
    """Entries that say the same are equal, wherever they stand, so a reload can tell what has changed."""

    place: Place = field(compare=False)


@dataclass(frozen=True)
class Request(Entry):
    feedtypes: int
    pattern: str
    """As it goes on the wire. glibc accepts it, and it fits."""
    host: str
    """As it was written, which is how it is added to origins."""
    port: int
    regex: Regex = field(compare=False)


@dataclass(frozen=True)
class Allow(Entry):
    feedtypes: int
    hosts: Regex
    wanted: Regex | None
    unwanted: Regex | None


@dataclass(frozen=True)
class Accept(Entry):
    feedtypes: int
    pattern: str
    """As it goes on the wire. glibc accepts it, and it fits."""
    hosts: Regex
    regex: Regex = field(compare=False)


@dataclass(frozen=True)
class Exec(Entry):
    words: tuple[str, ...]

    @property
    def program(self) -> str:
        return PurePath(self.words[0]).name


@dataclass
class Conf:
    requests: list[Request] = field(default_factory=list)
    allows: list[Allow] = field(default_factory=list)
    accepts: list[Accept] = field(default_factory=list)
    execs: list[Exec] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
