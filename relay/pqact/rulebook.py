"""The files of rules in force. One with an error runs from its last good text, across restarts too."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from relay.errors import RelayError
from relay.pqact.backlog import Backlog
from relay.pqact.expiry import Expiry, parse_scour
from relay.pqact.problems import raise_errors, read_text
from relay.pqact.rules import FILE_ACTIONS, Rule
from relay.pqact.ruleset import RuleSet
from relay.pqact.setup import Setup
from relay.reports import log

T = TypeVar("T")


class Rulebook:
    def __init__(self, setup: Setup, backlog: Backlog) -> None:
        """Raises RelayError for a bad file that has never been good."""
        self.problems: list[str] = []
        self._backlog = backlog
        self.rulesets = [self._load(path, RuleSet.parse) for path in dict.fromkeys(setup.rules)]
        rules = [rule for each in self.rulesets for rule in each.rules if rule.action in FILE_ACTIONS]
        self.expiries = {_sparing(rule.expiry, rules, setup.directory) for rule in rules if rule.expiry}
        self.expiries.update(*(self._load(path, _expiries) for path in setup.scour))

    def _load(self, path: Path, parse: Callable[[str, str], T]) -> T:
        file = str(path.absolute())
        try:
            parsed = parse(text := read_text(file), file)
        except RelayError as error:
            if (text := self._backlog.recall(ascii(file))) is None:
                raise
            self.problems.append(f"{error} Its earlier rules stay in force.")
            log.error("%s", self.problems[-1])
            return parse(text, file)
        self._backlog.note(ascii(file), text)
        return parsed


def _sparing(expiry: Expiry, rules: list[Rule], directory: Path) -> Expiry:
    """A rule's expiry stays out of the directories that other rules have further down."""
    root = os.path.abspath(directory / expiry.directory) + "/"
    starts = [start for rule in rules if isinstance(start := rule.template.words[-1][0][0], str)]
    folders = {os.path.abspath(directory / os.path.dirname(start)) + "/" for start in starts} - {root}
    return replace(
        expiry, spared=tuple(sorted(each[len(root) :] for each in folders if each.startswith(root)))
    )


def _expiries(text: str, file: str) -> list[Expiry]:
    expiries, problems = parse_scour(text, file)
    raise_errors(problems)
    return expiries
