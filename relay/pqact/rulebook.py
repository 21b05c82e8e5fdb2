"""The files of rules in force. One with an error runs from its last good text, across restarts too."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from relay.errors import RelayError
from relay.pqact.backlog import Backlog
from relay.pqact.expiry import Expiry, parse_scour
from relay.pqact.jobs import Step
from relay.pqact.problems import raise_errors, read_text
from relay.pqact.protection import Ward, wards_for
from relay.pqact.rules import COMMAND_ACTIONS, FILE_ACTIONS, Action, Rule
from relay.pqact.ruleset import RuleSet
from relay.pqact.setup import Setup
from relay.reports import log
from relay.words import printable

_SCRIPTS = (".py", ".sh", ".bash", ".csh", ".ksh", ".pl", ".php", ".awk")
_IMPORTABLE = ("*.py", "*.pyc", "*.so", "__pycache__", "*/__init__.*")


class Rulebook:
    def __init__(self, setup: Setup, backlog: Backlog) -> None:
        """Raises RelayError for a bad file that has never been good."""
        self.problems: list[str] = []
        self._backlog = backlog
        self.setup = setup
        self.rulesets: list[RuleSet] = []
        self.steps: dict[Rule, Step] = {}
        for listing in dict.fromkeys(setup.listings):
            parse = partial(RuleSet.parse, feedtypes=listing.feedtypes, pattern=listing.pattern)
            self.rulesets.append(self._load(listing.file, parse))
            self.steps |= {rule: Step.of(rule, listing) for rule in self.rulesets[-1].rules}
            _make(listing.directory)
        guarded = list(self.steps.items())
        for listing in setup.others:
            with suppress(RelayError):  # The engine that runs it says what is wrong.
                guarded += (
                    (rule, Step.of(rule, listing)) for rule in RuleSet.load(listing.file.absolute()).rules
                )
        self.wards = [
            *(
                ward
                for each in setup.listings + setup.others
                for ward in wards_for(each.file, "a file of rules")
            ),
            *(ward for path in setup.scour for ward in wards_for(path, "a scour file")),
            *(ward for rule, step in guarded for ward in _code_of(rule, step.directory)),
        ]
        filing = {rule: step for rule, step in self.steps.items() if rule.action in FILE_ACTIONS}
        folders = sorted({_folder(rule, step) for rule, step in guarded if rule.action in FILE_ACTIONS})
        self.expiries = {
            _sparing(_rooted(rule.expiry, step.directory), folders)
            for rule, step in filing.items()
            if rule.expiry
        }
        for path in setup.scour:
            self.expiries.update(_rooted(each, setup.directory) for each in self._load(path, _expiries))

    def _load[T](self, path: Path, parse: Callable[[str, str], T]) -> T:
        file = str(path.absolute())
        try:
            parsed = parse(text := read_text(file), file)
        except RelayError as error:
            if (text := self._backlog.recall(ascii(file))) is None:
                raise
            if (problem := printable(f"{error} Its earlier rules stay in force.")) not in self.problems:
                self.problems.append(problem)
                log.error("%s", problem)
            return parse(text, file)
        self._backlog.note(ascii(file), text)
        return parsed


def _code_of(rule: Rule, directory: str) -> Iterator[Ward]:
    """The code that a rule runs."""
    what = f"code that {rule.file}:{rule.line} runs"
    words = [
        word[0] if len(word) == 1 and isinstance(word[0], str) else "" for word, _ in rule.template.words
    ]
    if rule.action is Action.PYTHON:
        folder, top = os.path.dirname(rule.file), words[0].replace(":", ".").partition(".")[0]
        yield from (Ward(folder, names, what) for names in _IMPORTABLE)
        yield from wards_for(f"{folder}/{top}.py", what)
        is_module = os.path.exists(f"{folder}/{top}.py")
        yield Ward(f"{folder}/{top}", "__init__.*", what) if is_module else Ward(folder, top, what)
    elif rule.action in COMMAND_ACTIONS:
        for index, word in enumerate(words):
            if word.endswith(_SCRIPTS) or (index == 0 and "/" in word):
                yield from wards_for(path := os.path.join(directory, word), what)
                if word.endswith(".py"):  # Its folder comes before Python's own modules.
                    folder = os.path.dirname(os.path.realpath(path))
                    yield from (Ward(folder, names, what) for names in _IMPORTABLE)


def _make(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RelayError(
            f"Cannot make {directory}: {error.strerror}. Check the path and its rights."
        ) from None


def _folder(rule: Rule, step: Step) -> str:
    """The fixed directory below which a rule writes."""
    start = rule.template.words[-1][0][0]
    return os.path.abspath(os.path.dirname(step.full(start if isinstance(start, str) else "."))) + "/"


def _rooted(expiry: Expiry, directory: str | Path) -> Expiry:
    return replace(expiry, directory=os.path.abspath(os.path.join(directory, expiry.directory)))


def _sparing(expiry: Expiry, folders: list[str]) -> Expiry:
    """A rule's expiry stays out of the directories that other rules have further down. They come sorted."""
    root = expiry.directory + "/"
    below = takewhile(lambda each: each.startswith(root), folders[bisect_right(folders, root) :])
    return replace(expiry, spared=tuple(each[len(root) :] for each in below))


def _expiries(text: str, file: str) -> list[Expiry]:
    expiries, problems = parse_scour(text, file)
    raise_errors(problems)
    return expiries
