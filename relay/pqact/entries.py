"""Cutting a `pqact.conf` into entries, and an entry into its fields."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.pqact.rules import Action
from relay.subscriptions.feedtypes import ANY, parse_feedtype
from relay.subscriptions.patterns import Patterns, parse_selection

_BLANKS = " \t\r\f\v"
_CLAUSE = r"stop|expire=[^\t ]*|except=[^\t]*"
_ACTION = "|".join(Action)
_TABBED = re.compile(rf"([^\t]+)\t+([^\t]+)\t+((?:(?:{_CLAUSE})\t+)*)({_ACTION})(?:\t+(.*))?", re.IGNORECASE)
_SPACED_CLAUSE = r"stop|expire=\S*|except=[^\t]*(?=\t)|except=\S*"
_SPACED = re.compile(rf"((?:(?:{_SPACED_CLAUSE})[ \t]+)*+)({_ACTION})(?:[ \t]+(.*))?", re.IGNORECASE)
# A space next to a tab belongs to the pattern, as in LDM.
_BEFORE_PATTERN = re.compile(r" *\t+| +")
_AFTER_PATTERN = re.compile(r"\t[ \t]*|(?<! ) ++(?!\t)")


class Fields(NamedTuple):
    selector: str
    pattern: str
    clauses: list[str]
    action: Action
    arguments: str
    spaced: bool
    """A space stood where LDM needs a tab."""


def entries(text: str) -> Iterator[tuple[int, str]]:
    """Each entry's first line number, and its lines joined with tabs."""
    start, lines = 0, list[str]()
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.startswith("#"):
            continue
        if lines and not line.startswith((" ", "\t")):
            yield start, "\t".join(lines)
            lines = []
        if (content := line.strip(_BLANKS)) and (lines or not content.startswith("#")):
            start = start if lines else number
            lines.append(content)


def parse_selector(text: str) -> tuple[int, Patterns | None]:
    if not text.lower().startswith("groups="):
        if "." in text or "*" in text:
            raise RelayError(
                f"{text[:80]!r} is not a feedtype. To select by group, write it like groups=wx.*"
            )
        return parse_feedtype(text), None
    return ANY, parse_selection(text.partition("=")[2])


def split_fields(entry: str) -> Fields:
    """LDM's reading if it has one, and otherwise the only reading with spaces for tabs."""
    if len(entry) > limits.RULE_LENGTH:
        raise RelayError(
            f"This rule has over {limits.RULE_LENGTH:,} characters. Put its command in a script."
        )
    if (match := _TABBED.fullmatch(entry)) and _is_selector(match[1]):
        _refuse_swallowed_rule(match[5] or "")
        clauses = re.findall(r"[^\t]+", match[3])
        return Fields(match[1], match[2], clauses, Action(match[4].upper()), match[5] or "", spaced=False)
    readings = list(_spaced_readings(entry))
    if len(readings) > 1:
        raise RelayError(
            f"The pattern could be '{readings[0].pattern}' or '{readings[1].pattern}'. "
            "Put tabs between the feedtype, the pattern, the action and the arguments."
        )
    if not readings:
        raise _diagnosis(entry)
    _refuse_swallowed_rule(readings[0].arguments)
    return readings[0]


def _refuse_swallowed_rule(arguments: str) -> None:
    """LDM takes an indented rule for more arguments of the one above, and so neither does its job."""
    fields = re.split(r"\t+", arguments)
    for selector, pattern, action in zip(fields[1:], fields[2:], fields[3:], strict=False):
        if re.fullmatch(f"{_ACTION}|{_CLAUSE}", action, re.IGNORECASE) and _is_selector(selector):
            raise RelayError(
                f"The rule for {selector} {pattern[:80]} is indented, which makes it part of this one. "
                "Start it in column 1."
            )


def _is_selector(text: str) -> bool:
    with suppress(RelayError):
        return bool(parse_selector(text))
    return False


def _spaced_readings(entry: str) -> Iterator[Fields]:
    for first in _BEFORE_PATTERN.finditer(entry):
        selector, rest = entry[: first.start()], entry[first.end() :]
        if "\t" in selector:
            return
        if not _is_selector(selector):
            continue
        taken = 0
        for second in _AFTER_PATTERN.finditer(rest):
            pattern, match = rest[: second.start()], _SPACED.fullmatch(rest, second.end())
            if "\t" in pattern:
                break
            if pattern and match and second.start() >= taken and (match[3] or match[2].upper() == "NOOP"):
                taken = match.end(2)
                clauses = re.findall(_SPACED_CLAUSE, match[1], re.IGNORECASE)
                yield Fields(selector, pattern, clauses, Action(match[2].upper()), match[3] or "", True)


def _diagnosis(entry: str) -> RelayError:
    if re.match(rf"(?:{_ACTION})\b", entry, re.IGNORECASE):
        return RelayError(
            "This action belongs to no rule. Indent it, and remove any empty line or # that parts it from "
            "its feedtype and pattern."
        )
    fields = re.split(r"\t+", entry)
    parse_selector(fields[0] if fields[2:] else entry.split()[0])
    for field in fields[2:]:
        if not re.fullmatch(_CLAUSE, field, re.IGNORECASE):
            word = field.strip().partition(" ")[0]
            if guesses := get_close_matches(word.upper(), [*Action, "STOP"], 1):
                if guesses[0] == word.upper():
                    break
                return RelayError(f"There is no action {word!r}. Did you mean {guesses[0]}?")
            return RelayError(f"There is no action {word!r}. Use one of {', '.join(Action)}.")
    return RelayError(
        "This rule is incomplete. Write a feedtype, a pattern, an action and its arguments, with tabs "
        "between them, and indent any line that continues it."
    )
