"""What is archived, and for how long: the `[archive]` table."""

import re
from pathlib import Path
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.settings import Fields, Mistake, Table, parsed, read_table, size_with_unit
from relay.subscriptions.patterns import Patterns, example, parse_selection
from relay.words import format_size, parse_duration

EXAMPLES = {"groups": '"wx.*,!wx.radar.*"', "max_age": '"30d"', "max_size": '"2TB"', "latest": '"plant.*"'}


class Policy(NamedTuple):
    groups: Patterns
    max_age: float | None = None
    max_bytes: int | None = None
    latest: Patterns = Patterns([])
    """Those of the groups in which the newest product of each name does not expire."""


class _Fields(Fields):
    groups: str | None = None
    latest: str | None = None
    max_age: str | None = None
    max_size: str | int | None = None


def parse(table: Table, directory: Path) -> Policy:
    fields = read_table(table, _Fields, EXAMPLES)
    latest = parsed("latest", parse_selection, fields.latest) if fields.latest else Patterns([])
    if fields.max_age is None and fields.max_size is None:
        if fields.groups or not fields.latest:
            raise Mistake(
                "archive", 'The archive has no limit. Add max_age = "30d", max_size = "2TB" or both.'
            )
        fields.max_age = "1h"
    groups = parsed(
        "groups", parse_selection, (fields.latest or "*") if fields.groups is None else fields.groups
    )
    if stray := example((latest,), outside=(groups,)):
        raise Mistake(
            "latest", f"latest has groups that are not archived, such as {stray}. Add them to groups."
        )
    return Policy(
        groups,
        None if fields.max_age is None else parsed("max_age", _age, fields.max_age),
        None if fields.max_size is None else parsed("max_size", _size, fields.max_size),
        latest,
    )


def _age(text: str) -> float:
    # Read as seconds or minutes, 30 days or 8 months would empty the archive.
    if not (age := parse_duration(text)) or re.fullmatch(r"[\d.\s]+m?\s*", text.lower()):
        raise RelayError(f"{text!r} would delete nearly everything. Write it like 240d, 12h or 30min.")
    return age


def _size(text: str) -> int:
    if (size := size_with_unit(text)) < limits.SMALLEST_ARCHIVE:
        raise RelayError(f"An archive needs at least {format_size(limits.SMALLEST_ARCHIVE)}. Give more.")
    return size
