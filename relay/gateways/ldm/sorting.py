"""Sorting LDM's products into groups, by feedtype and identifier. `ldm.groups` explains the table."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.pqact.problems import Problem, read_text
from relay.product import GROUP_SYNTAX
from relay.reports import log
from relay.subscriptions.feedtypes import feed_group, parse_feedtype
from relay.subscriptions.glibc import Regex
from relay.typed import refuse_curly_quotes
from relay.words import printable

STOCK_TABLE = Path(__file__).with_name("ldm.groups")

FEEDS = (*(1 << bit for bit in range(31)), *map(parse_feedtype, ("IDS|DDPLUS", "DDPLUS", "WMO")))
"""The feedtypes that have a group: each bit, and the mixtures that products are known to carry."""

_CAPTURE = re.compile(r"\\(\d)")
_OTHER = "other"
_AS_WORD = bytes(
    each if re.fullmatch(rb"[a-z0-9_+-]", bytes([each])) else ord("_") for each in bytes(range(256)).lower()
)

type _Made = dict[tuple[bytes, ...], str]
"""A rule's groups so far, by the feed's group and what was captured."""


class Rule(NamedTuple):
    feedtypes: int
    regex: Regex
    form: str
    """What follows the feed's group, with %s for each capture."""
    captures: tuple[int, ...]


class Sorter:
    def __init__(self, rules: list[Rule]) -> None:
        self._rules: list[tuple[Rule, _Made]] = [(rule, {}) for rule in rules]
        self._feed = lru_cache(limits.LDM_SORTED_FEEDS)(self._rules_for)
        self._made = 0
        self._warned = False

    def group(self, feedtype: int, identifier: bytes) -> str:
        """Always `feed_group(feed_of(feedtype))`, or a group below it."""
        feed, rules = self._feed(feedtype)
        for rule, made in rules:
            if spans := rule.regex.search(identifier):
                key = (feed, *[identifier[spans[each][0] : spans[each][1]] for each in rule.captures])
                return made.get(key) or self._make(rule, made, key)
        return feed.decode()

    def _rules_for(self, feedtype: int) -> tuple[bytes, list[tuple[Rule, _Made]]]:
        feed = feed_of(feedtype)
        return feed_group(feed).encode(), [each for each in self._rules if each[0].feedtypes & feed]

    def _make(self, rule: Rule, made: _Made, key: tuple[bytes, ...]) -> str:
        feed, *captured = key
        full = len(made) >= limits.LDM_RULE_GROUPS or self._made >= limits.LDM_GROUPS
        words = tuple(_OTHER if full else _word(each) for each in captured)
        group = (feed.decode() + rule.form % words)[: limits.GROUP_LENGTH].rstrip(".")
        if not full:
            made[key] = group
            self._made += 1
        elif words and not self._warned:
            self._warned = True
            log.warning("The sorting table has made too many groups, so new names go to ones like %s", group)
        return group


def feed_of(feedtype: int) -> int:
    """Any other mixture counts as its highest bit, or senders could make groups without end."""
    within = [each for each in FEEDS if each == feedtype or (each & feedtype and each.bit_count() == 1)]
    return max(within, default=0)


def _word(captured: bytes) -> str:
    return captured[: limits.LDM_GROUP_WORD].translate(_AS_WORD).decode() or _OTHER


def scope_of(group: str) -> str:
    """The feed's own group, within which a signature names one product however it was sorted."""
    return ".".join(group.split(".", 2)[:2])


def load_table(own: Path | None = None) -> list[Rule]:
    """A site's own lines come before the stock ones. Raises RelayError at the first mistake."""
    rules = []
    for path in filter(None, (own, STOCK_TABLE)):
        read, problems = read_table(path)
        if problems:
            raise RelayError(f"{problems[0].file}:{problems[0].line}: {problems[0].message}")
        rules += read
    return rules


def read_table(path: Path) -> tuple[list[Rule], list[Problem]]:
    rules, problems = [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := re.sub(r"(?:^|\s)#(?:\s.*)?$|^\s*#.*", "", line).strip():
            try:
                rules.append(_rule(line))
            except RelayError as error:
                problems.append(Problem(str(path), number, printable(str(error)), is_error=True))
    return rules, problems


def _rule(line: str) -> Rule:
    if len(fields := line.split(None, 2)) < 3:
        raise RelayError(r"Give a feedtype, a group and a pattern, like: NEXRAD2  \1  ^L2-[^/]*/(....)/")
    feed, group, pattern = fields
    refuse_curly_quotes(pattern)
    feedtypes, regex = parse_feedtype(feed), Regex(re.sub(r'^"(.*)"$', r"\1", pattern))
    captures = tuple(map(int, _CAPTURE.findall(group := group.lower())))
    if not re.fullmatch(GROUP_SYNTAX, _CAPTURE.sub("x", group)):
        raise RelayError(rf"'{group}' is not a group. It is the second word: letters, digits, dots and \1.")
    if group.startswith("idd."):
        raise RelayError(f"Groups are made below the feed's own. Leave {scope_of(group)} out.")
    if max(captures, default=0) > regex.groups:
        raise RelayError(rf"The pattern has no group \{max(captures)}. Put parentheses around that part.")
    return Rule(feedtypes, regex, "" if group == "-" else "." + _CAPTURE.sub("%s", group), captures)
