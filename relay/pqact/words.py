"""A rule's arguments, split into words and parts before any product is seen."""

import re
from typing import NamedTuple


class Capture(NamedTuple):
    number: int


class Time(NamedTuple):
    format: str


class Day(NamedTuple):
    """`(DD:code)`, where DD is normally a capture."""

    day: tuple[Part, ...]
    code: str


class Seq:
    """`(seq)`"""


type Part = str | Capture | Time | Day | Seq
type Word = tuple[Part, ...]

_CAPTURE = r"&|\\[0-9]|\\\([0-9]{1,9}\)"
_TIME = r"%[-_0^#]*[0-9]{0,2}[EO]?[A-Za-z]"
_PART = re.compile(
    rf"(?P<escaped>\\[\\&]|%%)|(?P<capture>{_CAPTURE})|(?P<time>{_TIME})|(?P<sequence>\(seq\))"
    rf"|\((?P<day>(?:[0-9]|{_CAPTURE}|{_TIME})+):(?P<code>[A-Za-z]*)\)|.",
    re.DOTALL,
)


def split_words(text: str) -> list[str]:
    """As in LDM, double quotes group, and also end a word."""
    return [word for quoted, bare in re.findall(r'"([^"]*)"?|([^ \t"]+)', text) if (word := quoted or bare)]


def parse_word(text: str) -> Word:
    parts: list[Part] = []
    for part in map(_part, _PART.finditer(text)):
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return tuple(parts)


def _part(match: re.Match[str]) -> Part:
    text = match[0]
    if match["capture"]:
        return Capture(int(text.strip("\\()&") or 0))
    if match["time"]:
        return Time(text)
    if match["sequence"]:
        return Seq()
    if match["day"]:
        return Day(parse_word(match["day"]), match["code"])
    return text[-1]


def captures_in(word: Word) -> set[int]:
    numbers = {part.number for part in word if isinstance(part, Capture)}
    return numbers.union(*(captures_in(part.day) for part in word if isinstance(part, Day)))
