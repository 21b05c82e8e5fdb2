"""Reading subscriptions: a comma list, or lines of patterns with options and comments."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import re2

from relay import limits
from relay.errors import RelayError
from relay.product import encode_name
from relay.subscriptions.patterns import Pattern, Patterns, example, split_patterns
from relay.subscriptions.subscription import Subscription, Terms
from relay.words import parse_duration, parse_size

_PATTERNS = re.compile(r"(?:\s*,\s*|[!@]\s*|[^\s#])*")
_OPTION = re.compile(r"""\s+([^\s=>#]+)(?:\s*([=>])\s*("[^"]*"|'[^']*'|[^\s"']\S*))?(?=[\s#]|$)""")
_STRAY_OPTION = re.compile(r"(?i)(?:^|,)\s*(urgent|newest[-_]first|on[-_]demand|[\w-]+(?=[=>]))(?![^\s,=>])")
_USAGE = 'name="REGEX", not-name="REGEX", urgent, newest-first, max-age=1h, every=10s and on-demand[>10MB]'


def is_file(argument: str, directory: Path = Path()) -> bool:
    """Whether a PATTERNS argument means a subscription file."""
    looks_like_one = "=" not in argument and ("/" in argument or argument.lower().endswith(".sub"))
    return looks_like_one or os.path.isfile(directory / os.path.expanduser(argument))


def load_subscription(argument: str, directory: Path = Path()) -> Subscription:
    """A subscription as a user gives it. One that can select nothing is an error."""
    text, source = argument, None
    if is_file(argument, directory):
        source = str(directory / os.path.expanduser(argument))
        try:
            with Path(source).open(encoding="utf-8-sig") as file:
                text = file.read(16 * limits.SUBSCRIPTION_BYTES + 1)
        except OSError as error:
            raise RelayError(f"Cannot read the subscription file {source}: {error.strerror}.") from None
        except UnicodeError:
            raise RelayError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    subscription = parse_subscription(text, source)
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
    kept: list[str] = []
    lines: list[tuple[Pattern, Terms]] = []
    places: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{source}:{number}: " if source else ""
        try:
            meant, patterns, terms = _parse_line(line.strip())
        except RelayError as error:
            raise RelayError(f"{place}{error}") from None
        kept += [meant] * bool(patterns)
        lines += [(pattern, terms) for pattern in patterns]
        places += [place] * len(patterns)
    if sum(map(len, kept)) + len(kept) > limits.SUBSCRIPTION_BYTES:
        raise _too_long(source)
    if source:
        _check_options_apply(lines, places)
    return Subscription("\n".join(kept), lines)


def _too_long(source: str | None) -> RelayError:
    return RelayError(
        f"{source or 'The subscription'} is over {limits.SUBSCRIPTION_BYTES} bytes. Use wildcards."
    )


def _parse_line(line: str) -> tuple[str, list[Pattern], Terms]:
    """The line without its comment, its patterns and its options."""
    listed = _PATTERNS.match(line)
    assert listed
    if stray := _STRAY_OPTION.search(listed[0]):
        raise RelayError(
            f"{stray[1]!r} stands where a pattern should. Options follow their patterns on the same line, "
            "after a space and no comma, like: wx.warn.* urgent"
        )
    patterns, terms, end = split_patterns(listed[0]), Terms(), listed.end()
    while option := _OPTION.match(line, end):
        terms = _with_option(terms, *option.groups(""))
        end = option.end()
    if (rest := line[end:].strip()) and not rest.startswith("#"):
        raise RelayError(f"Cannot read {rest!r}. Close any quotes. The options are {_USAGE}.")
    if terms != Terms() and not any(pattern.wanted for pattern in patterns):
        raise RelayError(
            'An exclusion takes no options. To leave out some names, drop the ! and add not-name="REGEX".'
        )
    return line[:end], patterns, terms


def _with_option(terms: Terms, word: str, sign: str, value: str) -> Terms:
    if value[:1] in ("'", '"'):
        value = value[1:-1]
    elif value.endswith(",") or (word + sign).endswith(","):
        raise RelayError(f"{word + sign + value!r} ends in a comma. Put only spaces between options.")
    match word.lower().replace("_", "-") + sign:
        case "name=":
            return replace(terms, names=(*terms.names, _name_filter(value)))
        case "not-name=":
            return replace(terms, not_names=(*terms.not_names, _name_filter(value)))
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


def _name_filter(expression: str) -> Any:
    if not expression:
        raise RelayError("A filter is empty, so every name matches it. Fill it in or remove it.")
    if expression[:1] in ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}"):
        raise RelayError(f'The filter {expression} starts with a curly quote. Use straight ones: ".')
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.never_capture = True
    options.max_mem = limits.FILTER_MEMORY
    try:
        return re2.compile(encode_name(expression), options)
    except re2.error as error:
        cause = error.args[0].decode("latin-1")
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
