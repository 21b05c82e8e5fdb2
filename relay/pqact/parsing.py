"""Reading a `pqact.conf` into rules, with everything that is wrong with it."""

import glob
import os
import re
from collections.abc import Callable

from relay.errors import RelayError
from relay.pqact import checks
from relay.pqact.confinement import Role
from relay.pqact.entries import entries, parse_selector, split_fields
from relay.pqact.expiry import Expiry
from relay.pqact.options import take_options
from relay.pqact.problems import Problem
from relay.pqact.rules import COMMAND_ACTIONS, ELSE, FILE_ACTIONS, Action, Rule
from relay.pqact.templates import Template
from relay.pqact.words import Time, Word, parse_word, split_words
from relay.subscriptions.glibc import Regex, ldm_pattern
from relay.typed import refuse_curly_quotes
from relay.words import parse_duration

_NAMES_FOR_ELSE = "^([^_].*)?$|^_ELSE_$"
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "ksh", "tcsh", "zsh"}
_DIGITS = {"%Y": 4, "%j": 3, "%y": 2, "%m": 2, "%d": 2, "%H": 2, "%M": 2, "%S": 2}
_FUNCTION = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+")


def parse_rules(text: str, file: str = "pqact.conf") -> tuple[list[Rule], list[Problem]]:
    """The rules that have no error, and all problems in line order."""
    rules, problems = [], []
    for line, entry in entries(text):
        warnings: list[str] = []
        try:
            rules.append(_rule(file, line, entry, warnings.append))
            warnings += checks.about_rule(rules[-1])
        except RelayError as error:
            problems.append(Problem(file, line, str(error), is_error=True))
        problems += [Problem(file, line, warning) for warning in dict.fromkeys(warnings)]
    problems += [Problem(file, rule.line, warning) for rule, warning in checks.between_rules(rules)]
    return rules, sorted(problems, key=lambda problem: problem.line)


def _rule(file: str, line: int, entry: str, warn: Callable[[str], None]) -> Rule:
    fields = split_fields(entry)
    if fields.spaced:
        warn(f"A space stands for a tab, and the pattern is taken to be '{fields.pattern}'. Use tabs.")
    if fields.arguments.count('"') % 2:
        warn('A " is never closed, so the rest of the rule is one argument. Close it.')
    options, texts = take_options(fields.action, split_words(fields.arguments), warn)
    refuse_curly_quotes(*texts)
    feedtype, groups = parse_selector(fields.selector)
    source = ldm_pattern(fields.pattern)
    pattern = Regex(_NAMES_FOR_ELSE if source == ELSE else source)
    words = list(zip(map(parse_word, texts), _roles(fields.action, texts), strict=True))
    clauses = [(key.lower(), value) for key, _, value in (each.partition("=") for each in fields.clauses)]
    ages = [value for key, value in clauses if key == "expire"]
    return Rule(
        file=file,
        line=line,
        text=re.sub(r"\t+", "\t", entry),
        feedtype=feedtype,
        groups=groups,
        pattern=pattern,
        is_else=source == ELSE,
        excluded=tuple(_exclusion(value) for key, value in clauses if key == "except"),
        stop=("stop", "") in clauses,
        action=fields.action,
        options=options,
        template=Template(words, 0 if source == ELSE else pattern.groups),
        expiry=_expiry(fields.action, ages, words) if ages else None,
    )


def _roles(action: Action, texts: list[str]) -> list[Role]:
    roles = [Role.ARGUMENT] * len(texts)
    if action is Action.PYTHON:
        if not (texts and _FUNCTION.fullmatch(texts[0])):
            raise RelayError("PYTHON needs a function to call. Write it like mysite.radar:plot")
    elif action is not Action.NOOP and not texts:
        needed = "command" if action in COMMAND_ACTIONS else "path"
        raise RelayError(f"{action} has no {needed}. Add one after a tab.")
    elif action in FILE_ACTIONS:
        roles[-1] = Role.PATH
    elif action is Action.DBFILE:
        roles = [Role.PATH] + [Role.KEY] * (len(texts) - 1)
    elif action in COMMAND_ACTIONS:
        roles[0] = Role.PROGRAM
        shell = next(
            (index for index, text in enumerate(texts) if os.path.basename(text) in _SHELLS), len(texts)
        )
        for index in range(shell + 2, len(texts)):
            if re.fullmatch("-[a-z]*c[a-z]*", texts[index - 1]):
                roles[index] = Role.SCRIPT
    return roles


def _exclusion(pattern: str) -> Regex:
    if not pattern:
        raise RelayError("except= has no pattern. Write it like except=^TEST")
    return Regex(pattern)


def _expiry(action: Action, ages: list[str], words: list[tuple[Word, Role]]) -> Expiry:
    if action not in FILE_ACTIONS:
        raise RelayError(f"expire= is for FILE and STDIOFILE. List what {action} writes in a scour.conf.")
    if len(ages) > 1 or not ages[0][-1:].isalpha() or not (age := parse_duration(ages[0])):
        raise RelayError("expire= needs one age with a unit. Write it like expire=36h or expire=7d.")
    first, *rest = words[-1][0]
    directory, _, start = first.rpartition("/") if isinstance(first, str) else ("", "", "")
    if not os.path.normpath(directory).strip("./"):
        raise RelayError(
            "expire= would delete other files too, because the path does not start with a fixed directory. "
            r"Give it one, like radar/\1."
        )
    return Expiry(directory, age, paths="".join(map(_glob, (start, *rest))))


def _glob(part: object) -> str:
    if isinstance(part, Time) and part.format in _DIGITS:
        return "[0-9]" * _DIGITS[part.format]
    return glob.escape(part) if isinstance(part, str) else "*"
