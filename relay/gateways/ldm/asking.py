"""Turning group patterns into a request that brings all that they select, and not much more."""

import re
from collections import defaultdict
from contextlib import suppress

from relay.errors import RelayError
from relay.gateways.ldm.protocol.messages import EVERYTHING, Spec
from relay.gateways.ldm.sorting import FEEDS, Rule
from relay.subscriptions.feedtypes import ANY, feed_group
from relay.subscriptions.patterns import Pattern, Patterns, example, parse_patterns

_LITERAL = re.compile(r"[a-z0-9_+-]+")


def specs_for(groups: Patterns, rules: list[Rule]) -> tuple[Spec, ...]:
    """Their feedtypes do not overlap, which LDM would refuse, and their patterns are safe to send."""
    branches: defaultdict[int, set[str]] = defaultdict(set)
    for feedtype in FEEDS:
        found = _branches(groups, feedtype, rules)
        for bit in FEEDS:
            if found and bit & feedtype and bit.bit_count() == 1:
                branches[bit] |= found
    masks: defaultdict[str, int] = defaultdict(int)
    for bit, patterns in branches.items():
        masks[_joined(patterns)] |= bit
    if not masks:
        raise RelayError(f"An LDM has nothing in {groups.text!r}. Its groups are like idd.nexrad2.ktlx.")
    return tuple(Spec(ANY if mask == ANY >> 1 else mask, pattern) for pattern, mask in masks.items())


def _branches(groups: Patterns, feedtype: int, rules: list[Rule]) -> set[str]:
    feed = feed_group(feedtype)
    if feed in groups:
        return {EVERYTHING}
    branches = set()
    for rule in rules:
        made = parse_patterns(feed + rule.form.replace("%s", "*"))
        for pattern in groups.patterns if rule.feedtypes & feedtype else ():
            if pattern.wanted and example((groups, Patterns([pattern]), made)):
                branches.add(
                    _needle(pattern, rule) or (rule.regex.pattern if rule.regex.exact else EVERYTHING)
                )
    return branches


def _needle(pattern: Pattern, rule: Rule) -> str:
    """What an identifier must contain for this rule to put it in a group that the pattern selects."""
    captured = []
    for word, form in zip(pattern.glob.split("."), f"idd.feed{rule.form}".split("."), strict=False):
        if not _LITERAL.fullmatch(word):
            break
        if form == "%s" and word != "other":
            captured.append(word)
    longest = max(captured, key=len, default="")
    return "".join(map(_any_case, longest))


def _any_case(character: str) -> str:
    if character == "_":
        return "."
    return f"[{character.upper()}{character}]" if character.isalpha() else f"[{character}]"


def _joined(patterns: set[str]) -> str:
    joined = "|".join(f"({each})" for each in sorted(patterns))
    with suppress(RelayError):
        if EVERYTHING not in patterns and Spec(ANY, joined).regex().exact:
            return joined
    return EVERYTHING
