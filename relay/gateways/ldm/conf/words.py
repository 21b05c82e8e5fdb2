"""The words of an `ldmd.conf`, gathered into entries."""

import re
from collections.abc import Iterator
from typing import NamedTuple

KEYWORDS = ("REQUEST", "ALLOW", "ACCEPT", "EXEC", "INCLUDE", "MULTICAST", "RECEIVE", "POLL")

# A quoted word may run over lines, but one that reaches the next entry has lost its closing quote.
_TOKEN = re.compile(
    rf"""
    (?P<newline>\n) | \#.*
    | "(?P<quoted>(?:[^"\\\n]|\\.|\\?\n(?![^\S\n]*(?:\#|(?:{"|".join(KEYWORDS)})\s)))*+)"
    | (?P<bare>(?:\\"|[^"\s])+)
    | (?P<unclosed>".*)
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Word(NamedTuple):
    text: str
    line: int
    kind: str
    """`bare`, `quoted` or `unclosed`."""
    starts_line: bool


def entries(text: str) -> Iterator[list[Word]]:
    """Each starts with a keyword, except for any words that come before the first."""
    entry: list[Word] = []
    for word in _words(text):
        if entry and word.starts_line and is_keyword(word):
            yield entry
            entry = []
        entry.append(word)
    if entry:
        yield entry


def is_keyword(word: Word) -> bool:
    return word.kind == "bare" and word.text.upper() in KEYWORDS


def _words(text: str) -> Iterator[Word]:
    line, starts_line = 1, True
    for token in _TOKEN.finditer(text):
        if (kind := token.lastgroup) not in (None, "newline"):
            assert kind
            word = re.sub(r"(?s)\\(.)", r"\1", token[kind]) if kind == "quoted" else token[kind]
            yield Word(word, line, kind, starts_line)
        line, starts_line = line + token[0].count("\n"), kind == "newline"
