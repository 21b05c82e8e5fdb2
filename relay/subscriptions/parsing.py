"""Reading subscriptions: a comma list, or lines of patterns with options and comments."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import re2

from relay import limits
from relay.errors import RelayError
from relay.product import encode_name
from relay.subscriptions.patterns import (
    Pattern,
    Patterns,
    Reach,
    covers,
    example,
    parse_patterns,
    split_patterns,
)
from relay.subscriptions.searching import Search, compile_search
from relay.subscriptions.subscription import Subscription, Terms
from relay.typed import as_it_looks, read_typed
from relay.words import parse_duration, parse_size

_PATTERNS = re.compile(r"(?:\s*,\s*|[!@]\s*|[^\s#])*")
_OPTION = re.compile(r"""\s+([^\s=>#]+)(?:\s*([=>])\s*("[^"]*"|'[^']*'|[^\s"']\S*))?(?=[\s#]|$)""")
_STRAY_OPTION = re.compile(r"(?i)(?:^|,)\s*(urgent|newest[-_]first|on[-_]demand|[\w-]+(?=[=>]))(?![^\s,=>])")
_USAGE = 'name="REGEX", not-name="REGEX", urgent, newest-first, max-age=1h, every=10s and on-demand[>10MB]'


class _Line(NamedTuple):
    place: str
    text: str
    """Without its comment."""
    patterns: str
    options: list[tuple[str, ...]]


def is_file(argument: str, directory: Path = Path()) -> bool:
    """Whether a PATTERNS argument means a subscription file."""
    looks_like_one = "=" not in argument and ("/" in argument or argument.lower().endswith(".sub"))
    return looks_like_one or os.path.isfile(directory / os.path.expanduser(argument))


def load_subscription(argument: str, directory: Path = Path()) -> Subscription:
    """A subscription as a user gives it. One that can select nothing is an error."""
    text, source = argument, None
    if is_file(argument, directory):
        source = str(directory / os.path.expanduser(argument))
        text = read_typed(source, 16 * limits.SUBSCRIPTION_BYTES, called=f"the subscription file {source}")
    subscription = parse_subscription(as_it_looks(text), source)
    if example((subscription.groups,)) is None:
        raise RelayError(
            f"{source or repr(argument)} selects nothing. A group is wanted only if the last pattern that "
            "matches it has no !, so write exclusions after what they exclude from, like '*,!wx.radar.*'."
        )
    return subscription


@lru_cache(256)
def parse_subscription(text: str, source: str | None = None) -> Subscription:
    if len(text) > 16 * limits.SUBSCRIPTION_BYTES:
        raise _too_long(source)
    lines = _split_lines(text, source)
    filters = sum(word.lower().endswith("name") for line in lines for word, _, _ in line.options)
    if filters > (most := limits.SUBSCRIPTION_FILTERS):
        raise RelayError(f"{source or 'The subscription'} has over {most:,} filters. Join some with |.")
    memory = min(limits.FILTER_MEMORY, limits.ALL_FILTERS_MEMORY // max(filters, 1))
    meanings: list[tuple[Pattern, Terms]] = []
    places: list[str] = []
    for line in lines:
        with _placed(line.place):
            patterns, terms = _interpret(line, memory)
        meanings += [(pattern, terms) for pattern in patterns]
        places += [line.place] * len(patterns)
    if source:
        _check_options_apply(meanings, places)
    return Subscription("\n".join(line.text for line in lines), meanings)


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except RelayError as error:
        raise RelayError(f"{place}{error}") from None


def _split_lines(text: str, source: str | None) -> list[_Line]:
    """Nothing is compiled until the whole is known to be short enough."""
    lines, size = [], 0
    for number, typed in enumerate(map(str.strip, text.split("\n")), 1):
        if typed and not typed.startswith("#"):
            with _placed(place := f"{source}:{number}: " if source else ""):
                lines.append(_split_line(typed, place))
            if (size := size + len(lines[-1].text) + 1) > limits.SUBSCRIPTION_BYTES:
                raise _too_long(source)
    return lines


def _too_long(source: str | None) -> RelayError:
    return RelayError(
        f"{source or 'The subscription'} is over {limits.SUBSCRIPTION_BYTES} bytes. Use wildcards."
    )


def _split_line(line: str, place: str) -> _Line:
    listed = _PATTERNS.match(line)
    assert listed
    if stray := _STRAY_OPTION.search(listed[0]):
        raise RelayError(
            f"{stray[1]!r} stands where a pattern should. Options follow their patterns on the same line, "
            "after a space and no comma, like: wx.warn.* urgent"
        )
    options, end = [], listed.end()
    while option := _OPTION.match(line, end):
        options.append(option.groups(""))
        end = option.end()
    if (rest := line[end:].strip()) and not rest.startswith("#"):
        raise RelayError(f"Cannot read {rest!r}. Close any quotes. The options are {_USAGE}.")
    return _Line(place, line[:end], listed[0], options)


def _interpret(line: _Line, filter_memory: int) -> tuple[list[Pattern], Terms]:
    patterns, terms = split_patterns(line.patterns), Terms()
    for word, sign, value in line.options:
        terms = _with_option(terms, word, sign, value, filter_memory)
    if terms != Terms() and not any(pattern.wanted for pattern in patterns):
        raise RelayError(
            'An exclusion takes no options. To leave out some names, drop the ! and add not-name="REGEX".'
        )
    return patterns, terms


def _with_option(terms: Terms, word: str, sign: str, value: str, filter_memory: int) -> Terms:
    if value[:1] in ("'", '"'):
        value = value[1:-1]
    elif value.endswith(",") or (word + sign).endswith(","):
        raise RelayError(f"{word + sign + value!r} ends in a comma. Put only spaces between options.")
    match word.lower().replace("_", "-") + sign:
        case "name=":
            return replace(terms, names=(*terms.names, _name_filter(value, filter_memory)))
        case "not-name=":
            return replace(terms, not_names=(*terms.not_names, _name_filter(value, filter_memory)))
        case "max-age=":
            return replace(terms, max_age=parse_duration(value))
        case "every=":
            return replace(terms, every=parse_duration(value))
        case "on-demand":
            return replace(terms, on_demand_above=-1)
        case "on-demand>":
            return replace(terms, on_demand_above=parse_size(value))
        case "urgent":
            return replace(terms, urgent=True)
        case "newest-first":
            return replace(terms, newest_first=True)
    raise RelayError(
        f"{word + sign!r} is not an option. Put commas between patterns, and quotes around a filter that "
        f"has spaces. The options are {_USAGE}."
    )


def _name_filter(expression: str, memory: int) -> Search:
    if not expression:
        raise RelayError("A filter is empty, so every name matches it. Fill it in or remove it.")
    if expression[:1] in ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}"):
        raise RelayError(f'The filter {expression} starts with a curly quote. Use straight ones: ".')
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.never_capture = True
    options.max_mem = memory
    try:
        return compile_search(encode_name(expression), options)
    except re2.error as error:
        cause = error.args[0].decode("latin-1")
        if "too large" in cause:
            raise RelayError(
                f"The filter {expression[:80]!r} needs over {memory:,} bytes of memory. "
                "Use smaller counts in it, or fewer filters."
            ) from None
        raise RelayError(
            f"The filter {expression!r} is not an RE2 expression ({cause}). "
            "Put a backslash before a character that should stand for itself, and write .* for any text."
        ) from None


def _check_options_apply(lines: list[tuple[Pattern, Terms]], places: list[str]) -> None:
    """Two filtered lines for one group look as if they add up, but the later one alone decides."""
    whole = Patterns(pattern for pattern, _ in lines)
    for index, (pattern, terms) in enumerate(lines):
        plainest = pattern.glob.replace("*", "x").replace("?", "x")
        if pattern.wanted and terms != Terms() and whole.decider(plainest) != index:
            later = [Pattern(other.glob, False) for other, _ in lines[index + 1 :]]
            if example((Patterns([pattern, *later]),)) is None:
                raise RelayError(
                    f"{places[index]}The options for '{pattern}' never apply, because a later line decides "
                    "about the same groups. Move this line down, or put all their options on one line."
                )


@lru_cache(256)
def conceal_filters(text: str, readable: Reach, shared: Reach) -> str:
    """A subscription for a peer that may read only `shared`. A filter can name products of other groups."""
    return "\n".join(_concealed(line, readable, shared) for line in _split_lines(text, None))


def _concealed(line: _Line, readable: Reach, shared: Reach) -> str:
    others = ["".join(option) for option in line.options if not option[0].lower().endswith("name")]
    if len(others) == len(line.options) or covers(shared, (parse_patterns(line.patterns), *readable)):
        return line.text
    # This one takes every name, and still tells the peer that the groups are not carried in full.
    return " ".join([line.patterns, "name=^", *others])
