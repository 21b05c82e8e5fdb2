"""Deciding which rules fire for a product."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from os import PathLike

from relay import limits
from relay.codec.bundle import Columns
from relay.pqact.parsing import parse_rules
from relay.pqact.problems import Problem, raise_errors, read_text
from relay.pqact.rules import Firing, Rule
from relay.product import Product, encode_name
from relay.subscriptions.feedtypes import ANY, FEEDTYPE_KEY, feedtype_in
from relay.subscriptions.glibc import Regex, RegexSet
from relay.subscriptions.patterns import PatternLists

type _Candidates = Sequence[tuple[Rule, bool]]
"""Rules that may fire, each with whether its pattern must still be searched for."""
type _Shortlist = tuple[Sequence[Firing], _Candidates] | None
"""The firings, if all names with this shortlist have the same, or else the rules to try. None for neither."""


class _Selectors:
    """The different first fields of some rules, numbered. A new group is not tried against each rule."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        lists = list(dict.fromkeys(rule.groups for rule in rules if rule.groups))
        feedtypes = list(dict.fromkeys(rule.feedtype for rule in rules if not rule.groups))
        numbers = {selector: number for number, selector in enumerate([*lists, *feedtypes])}
        self.of_rule = [numbers[rule.groups or rule.feedtype] for rule in rules]
        self._lists = PatternLists(lists)
        self._has_lists = bool(lists)
        self._feedtypes = list(enumerate(feedtypes, len(lists)))

    def satisfied_by(self, group: str, feedtype: int) -> tuple[int, ...]:
        by_group = self._lists.taking(group) if self._has_lists else ()
        return *by_group, *(number for number, each in self._feedtypes if each & feedtype)


class RuleSet:
    def __init__(
        self,
        rules: Iterable[Rule],
        warnings: Iterable[Problem] = (),
        feedtypes: int = ANY,
        pattern: Regex | None = None,
    ) -> None:
        """The rules see only products that have one of the `feedtypes` and match the `pattern`."""
        self._feedtypes, self._pattern = feedtypes, pattern
        self.rules = tuple(rules)
        self.warnings = tuple(warnings)
        self._selectors = _Selectors(self.rules)
        self._sifted: list[int] = []
        self._catch_alls: defaultdict[int, list[int]] = defaultdict(list)
        """By selector. In the set, every one of them would be a candidate for every product."""
        for index, rule in enumerate(self.rules):
            takes_all = rule.pattern.sieve() in ((b"", True), (rb"\A", True))
            (self._catch_alls[self._selectors.of_rule[index]] if takes_all else self._sifted).append(index)
        self._patterns = RegexSet([self.rules[index].pattern for index in self._sifted])
        self._selected = lru_cache(limits.CACHED_GROUPS)(self._select)
        self._shared = lru_cache(limits.CACHED_GROUPS)(frozenset[int])
        self._shortlist = lru_cache(limits.PQACT_SHORTLISTS)(self._make_shortlist)

    @classmethod
    def parse(
        cls, text: str, file: str = "pqact.conf", feedtypes: int = ANY, pattern: Regex | None = None
    ) -> RuleSet:
        """Raises RelayError, with the file and line, if any rule has an error."""
        rules, problems = parse_rules(text, file)
        raise_errors(problems)
        return cls(rules, problems, feedtypes, pattern)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> RuleSet:
        return cls.parse(read_text(path), str(path))

    def _select(self, group: str, carried: str | int | None) -> frozenset[int]:
        """Thousands of groups satisfy the same selectors, and share one set of their numbers."""
        feedtype = feedtype_in(group, carried)
        if not feedtype & self._feedtypes:
            return frozenset()
        return self._shared(self._selectors.satisfied_by(group, feedtype))

    def firings(self, product: Product) -> list[Firing]:
        """In file order. Empty if no rule takes the product."""
        return list(self.firings_of([product])[0])

    def firings_of(self, products: Iterable[Product]) -> list[Sequence[Firing]]:
        products, select = list(products), self._selected
        names = [encode_name(product.name) for product in products]
        selections = [select(product.group, product.attributes.get(FEEDTYPE_KEY)) for product in products]
        return [
            (found[0] or _fire(found[1], product, name)) if found else ()
            for found, product, name in zip(self._shortlists(selections, names), products, names, strict=True)
        ]

    def may_take(self, columns: Columns, part: slice = slice(None)) -> Sequence[object]:
        """Something true for each product that may fire a rule, and for few others."""
        names, carried = columns.names[part], columns.attributes.get(FEEDTYPE_KEY)
        selections = map(self._selected, repeat(columns.group), carried[part] if carried else repeat(None))
        return self._shortlists(selections, names)

    def _shortlists(self, selections: Iterable[frozenset[int]], names: list[bytes]) -> list[_Shortlist]:
        shortlist, sift, only = self._shortlist, self._patterns.candidates, self._pattern
        return [
            shortlist(selected, *sift(name)) if selected and (not only or only.search(name)) else None
            for selected, name in zip(selections, names, strict=False)
        ]

    def _make_shortlist(self, selected: frozenset[int], *sifted: int) -> _Shortlist:
        certain = {index: True for selector in selected for index in self._catch_alls.get(selector, ())}
        for place in sifted or range(len(self._sifted)):
            if place < len(self._sifted) and self._selectors.of_rule[self._sifted[place]] in selected:
                certain[self._sifted[place]] = bool(sifted) and self._patterns.certain[place]
        candidates = [
            (rule := self.rules[index], rule.template.captures or not certain[index])
            for index in sorted(certain)
        ]
        firings = []
        for rule, searched in candidates:
            if searched or rule.excluded or rule.is_else or rule.template.constant is None:
                return (), candidates
            firings.append(Firing(rule, rule.template.constant))
            if rule.stop:
                break
        return (tuple(firings), ()) if firings else None


def _fire(candidates: _Candidates, product: Product, name: bytes) -> list[Firing]:
    firings: list[Firing] = []
    for rule, searched in candidates:
        if rule.is_else and firings and name != b"_ELSE_":
            continue
        spans = None
        if searched and not (spans := rule.pattern.search(name)):
            continue
        if rule.excluded and any(pattern.search(name) for pattern in rule.excluded):
            continue
        args = rule.template.constant
        firings.append(Firing(rule, rule.template.expand(product, spans or ()) if args is None else args))
        if rule.stop:
            break
    return firings
