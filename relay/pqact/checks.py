"""Warnings about rules that run, but probably not as their author meant."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter

from relay.pqact.confinement import Role
from relay.pqact.dates import DAY_CODES
from relay.pqact.rules import FILE_ACTIONS, Action, Rule
from relay.pqact.words import Capture, Day, Time, Word, captures_in
from relay.subscriptions.glibc import Regex
from relay.subscriptions.patterns import Patterns
from relay.words import counted

_TIME_LETTERS = "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ"
_PERL_ESCAPES = {"d": "[0-9]", "D": "[^0-9]", "t": "[[:blank:]]", "n": "[[:space:]]", "A": "^", "Z": "$"}


def about_rule(rule: Rule) -> Iterator[str]:
    if not rule.feedtype:
        yield "The feedtype is empty, so this rule never fires. Name a feed, or remove the rule."
    for regex in (rule.pattern, *rule.excluded):
        yield from _about_pattern(regex)
    if rule.options.edex:
        yield "-edex writes the file, but EDEX is not notified. Have EDEX watch the directory instead."
    yield from _about_arguments(rule)
    for word, role in rule.template.words:
        yield from _about_captures(word, role, 0 if rule.is_else else rule.pattern.groups)
        yield from _about_dates(word)


def _about_pattern(regex: Regex) -> Iterator[str]:
    if not regex.can_match:
        yield f"The pattern '{regex.pattern}' cannot match: remove what is before its ^ or after its $."
    if regex.pattern.strip("^$") == "_BEGIN_":
        yield "There is no _BEGIN_ product, so this does not fire at start-up. Use a service instead."
    if regex.pattern.strip("^$ ") == "_ELSE_":
        yield "Only the exact pattern ^_ELSE_$ takes what no earlier rule matched. Write it so."
    for letter in re.findall(r"\\(.)", regex.pattern):
        if letter in _PERL_ESCAPES:
            yield f"\\{letter} means the letter {letter} here. Write {_PERL_ESCAPES[letter]}."
    if not regex.exact:
        yield r"Back-references, \<, \> and counts over 1000 need a slow search. Avoid them on a busy feed."


def _about_arguments(rule: Rule) -> Iterator[str]:
    starts = [word[0] if isinstance(word[0], str) else "" for word, _ in rule.template.words]
    if rule.action is Action.NOOP:
        return
    if any(start.startswith("#") for start in starts):
        yield "A # starts a comment only in column 1, so this one is an argument. Move it there."
    if rule.action in FILE_ACTIONS and len(starts) > 1:
        yield f"{rule.action} writes only to the last of these {len(starts)} words. Quote or remove the rest."
    elif starts[0].startswith("-"):
        yield f"{starts[0]} is taken as the path or the program, not as an option. Correct it, or add those."
    elif {">", ">>", "|", "<", "2>"} & set(starts):
        yield 'There is no shell, so >, < and | are plain arguments. Write sh -c "command > file".'


def _about_captures(word: Word, role: Role, groups: int) -> Iterator[str]:
    numbers = captures_in(word)
    for number in sorted(numbers):
        if number > groups:
            yield (
                f"\\{number} gives nothing, because the pattern has {counted(groups, 'group')}. "
                "Correct the number, or add parentheses."
            )
    for part, following in pairwise(word):
        if isinstance(part, Capture) and isinstance(following, str):
            digits = f"{part.number}{following[0]}"
            if digits.isdecimal() and 10 <= int(digits) <= groups:
                yield f"\\{digits} is \\{part.number} and a digit. For that group, write \\({digits})."
    if numbers and role is Role.PROGRAM:
        yield "The product's name chooses the program. Name one program, and pass the text as an argument."
    if numbers and role is Role.SCRIPT:
        yield "In a shell script, captured spaces and punctuation are like %x20. Pass the text after, as $1."
    if numbers and role is Role.ARGUMENT and word[0] in ("-", "--"):
        yield "The product's name chooses an option. Spell the option out, and pass the text as its value."
    after = next((word[index:] for index, part in enumerate(word) if captures_in((part,))), ())
    if any(isinstance(part, str) and re.search(r"/\.\.(/|$)", part) for part in after):
        yield "A .. after a capture becomes %x2e%x2e, to stay in the directory. Write the path without it."


def _about_dates(word: Word) -> Iterator[str]:
    for part in word:
        if isinstance(part, Day) and part.code.lower() not in DAY_CODES:
            yield f"The date code {part.code!r} gives nothing. Use one of {', '.join(DAY_CODES)}."
        if isinstance(part, Time) and part.format[-1] not in _TIME_LETTERS:
            yield f"{part.format} is not a time format. Write %% for a percent sign."


def between_rules(rules: list[Rule]) -> Iterator[tuple[Rule, str]]:
    firsts: dict[str, Rule] = {}
    writers: dict[tuple[str, ...], Rule] = {}
    catch_alls: defaultdict[Patterns | None, dict[tuple[int, bool], Rule]] = defaultdict(dict)
    for rule in rules:
        if (first := firsts.setdefault(rule.text, rule)) is not rule:
            yield rule, f"This repeats the rule at line {first.line}. Remove one of them."
        rivals = sorted(
            {*catch_alls[None].values(), *catch_alls[rule.groups].values()}, key=attrgetter("line")
        )
        if hider := next((each for each in rivals if _hides(each, rule)), None):
            yield rule, f"This rule never fires: line {hider.line} takes its products first. Move it up."
        if not rule.excluded and (rule.is_else or rule.pattern.pattern in (".*", "^.*", "(.*)", "^", ".")):
            catch_alls[rule.groups].setdefault((rule.feedtype, rule.stop and not rule.is_else), rule)
        if rule.action in FILE_ACTIONS and rule.template.constant:
            other = writers.setdefault(rule.template.constant[-1:], rule)
            if other.options.overwrite != rule.options.overwrite:
                yield rule, f"Line {other.line} has this file too, but not both -overwrite. Make them agree."


def _hides(earlier: Rule, later: Rule) -> bool:
    covers = not later.feedtype & ~earlier.feedtype
    return covers and (later.is_else or (earlier.stop and not earlier.is_else))
