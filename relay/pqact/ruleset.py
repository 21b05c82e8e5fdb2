"""Deciding which rules fire for a product."""

from collections.abc import Iterable
from functools import lru_cache
from os import PathLike

from relay import limits
from relay.pqact.parsing import parse_rules
from relay.pqact.problems import Problem, raise_errors, read_text
from relay.pqact.rules import Firing, Rule
from relay.product import Product, encode_name
from relay.subscriptions.feedtypes import ANY, FEEDTYPE_KEY, feedtype_in
from relay.subscriptions.glibc import Regex, RegexSet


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
        selected = self._selected(product.group, product.attributes.get(FEEDTYPE_KEY))
        name = encode_name(product.name)
        if self._pattern and selected and not self._pattern.search(name):
            return []
        sifted = self._patterns.candidates(name) if len(selected) > 1 else None
        firings: list[Firing] = []
        for index in sorted(selected.intersection(sifted) if sifted else selected):
            rule = self.rules[index]
            template = rule.template
            if rule.is_else and firings and name != b"_ELSE_":
                continue
            spans = None
            searched = template.captures or not (sifted and self._patterns.certain[index])
            if searched and not (spans := rule.pattern.search(name)):
                continue
            if rule.excluded and any(pattern.search(name) for pattern in rule.excluded):
                continue
            args = template.constant
            firings.append(Firing(rule, template.expand(product, spans or ()) if args is None else args))
            if rule.stop:
                break
        return firings
