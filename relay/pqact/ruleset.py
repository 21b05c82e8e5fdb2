"""Deciding which rules fire for a product."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from os import PathLike
from typing import TypeAlias

from relay import limits
from relay.pqact.parsing import parse_rules
from relay.pqact.problems import Problem, raise_errors, read_text
from relay.pqact.rules import Firing, Rule
from relay.product import Product, encode_name
from relay.subscriptions.feedtypes import ANY, FEEDTYPE_KEY, feedtype_in
from relay.subscriptions.glibc import Regex, RegexSet

_Candidates: TypeAlias = Sequence[tuple[Rule, bool]]
"""Rules that may fire, each with whether its pattern must still be searched for."""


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
        self._patterns = RegexSet([rule.pattern for rule in self.rules])
        self._selected = lru_cache(limits.CACHED_GROUPS)(self._select)
        self._shared = lru_cache(limits.CACHED_GROUPS)(frozenset[int])
        self._shortlist = lru_cache(limits.PQACT_SHORTLISTS)(self._make_shortlist)

    @classmethod
    def parse(
        cls, text: str, file: str = "pqact.conf", feedtypes: int = ANY, pattern: Regex | None = None
    ) -> "RuleSet":
        """Raises RelayError, with the file and line, if any rule has an error."""
        rules, problems = parse_rules(text, file)
        raise_errors(problems)
        return cls(rules, problems, feedtypes, pattern)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "RuleSet":
        return cls.parse(read_text(path), str(path))

    def _select(self, group: str, carried: str | int | None) -> frozenset[int]:
        """Thousands of groups select the same rules, and share one set of their indices."""
        feedtype = feedtype_in(group, carried)
        if not feedtype & self._feedtypes:
            return frozenset()
        return self._shared(tuple(i for i, rule in enumerate(self.rules) if rule.selects(group, feedtype)))

    def firings(self, product: Product) -> list[Firing]:
        """In file order. Empty if no rule takes the product."""
        return list(self.firings_of([product])[0])

    def firings_of(self, products: Iterable[Product]) -> list[Sequence[Firing]]:
        results: list[Sequence[Firing]] = []
        select, sift, shortlist, only = (
            self._selected,
            self._patterns.candidates,
            self._shortlist,
            self._pattern,
        )
        for product in products:
            firings: Sequence[Firing] = ()
            if selected := select(product.group, product.attributes.get(FEEDTYPE_KEY)):
                name = encode_name(product.name)
                if not only or only.search(name):
                    firings, candidates = shortlist(selected, *sift(name) or ())
                    if candidates:
                        firings = _fire(candidates, product, name)
            results.append(firings)
        return results

    def _make_shortlist(self, selected: frozenset[int], *sifted: int) -> tuple[Sequence[Firing], _Candidates]:
        """The firings, if they are the same for every name that is sifted so. If not, the rules to try."""
        candidates = [
            (rule := self.rules[i], rule.template.captures or not (sifted and self._patterns.certain[i]))
            for i in sorted(selected.intersection(sifted) if sifted else selected)
        ]
        firings = []
        for rule, searched in candidates:
            if searched or rule.excluded or rule.is_else or rule.template.constant is None:
                return (), candidates
            firings.append(Firing(rule, rule.template.constant))
            if rule.stop:
                break
        return tuple(firings), ()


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
