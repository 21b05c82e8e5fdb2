"""Reading one table of `relay.toml` into typed values, with errors that name the key and the fix."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from os.path import expanduser
from pathlib import Path
from typing import Any

import msgspec

from relay.errors import RelayError
from relay.words import parse_size

type Table = dict[str, Any]


class Fields(msgspec.Struct, forbid_unknown_fields=True):
    """The keys that a table may have."""


class Mistake(RelayError):
    def __init__(self, key: str, message: str, within: tuple[str, int] | None = None) -> None:
        """`within` is an array of tables, and which of them has the key."""
        super().__init__(message)
        self.key, self.within = key, within


class UnknownKey(Mistake):
    pass


def read_table[T](table: Table, fields: type[T], examples: Mapping[str, str]) -> T:
    """`examples` has a value, as it would be typed, for every key."""
    try:
        return msgspec.convert(table, fields)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
    within = (array[1], int(array[2])) if (array := re.match(r"(\w+)\[(\d+)", place)) else None
    if unknown := re.search(r"(?s)unknown field `(.*)`", problem):
        near = get_close_matches(unknown[1], examples, 1, cutoff=0.7)
        fix = f"Did you mean {near[0]}?" if near and near[0] != unknown[1] else "Remove it."
        raise UnknownKey(unknown[1], f"{unknown[1]!r} is not a setting. {fix}", within)
    key = re.findall(r"[a-z_][a-z_0-9]*", place or problem)[-1]
    raise Mistake(key, f"{key}: {problem}. Write it like {key} = {examples[key]}.", within)


def parsed[T](key: str, parse: Callable[[str], T], value: object, within: tuple[str, int] | None = None) -> T:
    try:
        return parse(str(value))
    except RelayError as error:
        raise Mistake(key, f"{key}: {error}", within) from None


def size_with_unit(text: str) -> int:
    size = parse_size(text)
    if 0 < size < 1000 and text.strip()[-1].isdigit():
        raise RelayError(f"{text} has no unit. Write it like 500M or 2GB.")
    return size


def path_from(directory: Path, typed: str) -> Path:
    return directory / expanduser(typed)
