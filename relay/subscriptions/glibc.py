"""glibc's extended regular expressions, which LDM uses, checked and translated for RE2."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import re2

from relay import limits
from relay.errors import RelayError
from relay.product import encode_name
from relay.subscriptions import glibc_search
from relay.subscriptions.glibc_syntax import EVERY_BYTE, Anchor, Byte, Group, Node, Parser, Reference, Repeat
from relay.subscriptions.searching import compile_search

_ANCHORS = {"^": r"\A", "$": r"\z", "B": r"\B", "b": r"\b", "<": r"\b", ">": r"\b"}
_WHOLE_TEXT = {f"{start}{body}{end}" for start in ("", "^") for body in (".*", "(.*)") for end in ("", "$")}


def ldm_pattern(pattern: str) -> str:
    """LDM cuts a leading `.*` off any longer pattern, which changes what the groups capture."""
    while len(pattern) > 2 and pattern.startswith(".*"):
        pattern = pattern[2:]
    return pattern


class Regex:
    """A pattern that glibc accepts. Any other raises RelayError."""

    def __init__(self, pattern: str, *, ignore_case: bool = False) -> None:
        self.pattern = pattern
        self._ignore_case = ignore_case
        self._takes_all = pattern in _WHOLE_TEXT
        source = encode_name(pattern).decode("latin-1")
        try:
            if len(source) > limits.REGEX_BYTES:
                raise RelayError(f"it has over {limits.REGEX_BYTES:,} bytes. Split it into several")
            self._parsed = Parser(source, ignore_case=ignore_case)
            self._compile()
        except (RelayError, RecursionError) as error:
            cause = error if isinstance(error, RelayError) else "it is nested too deeply. Simplify it"
            raise RelayError(f"The pattern '{pattern[:255]}' is not valid: {cause}.") from None
        self.groups = self._parsed.groups

    def _compile(self) -> None:
        tree = self._parsed.tree
        self.exact = not any(map(_beyond_re2, _nodes(tree)))
        """RE2 can run it alone. If not, RE2 picks the candidates for a slow search."""
        self._counted = True
        try:
            self._search = compile_search(_translate(tree, counted=True).encode(), _options())
        except re2.error:
            self.exact = self._counted = False
            self._search = compile_search(_translate(tree, counted=False).encode(), _options())

    def search(self, text: bytes) -> Sequence[tuple[int, int]] | None:
        """The spans of the leftmost longest match and of each group, with (-1, -1) for an unset group."""
        if self._takes_all:
            return [(0, len(text))] * (self.groups + 1)
        spans = self._search(text, 0, len(text))
        if spans[0][0] < 0:
            return None
        return spans if self.exact else glibc_search.search(self._parsed, text, ignore_case=self._ignore_case)

    @property
    def can_match(self) -> bool:
        """False if the anchors rule out every text, as in `a^b`."""
        return bool(_progress(self._parsed.tree, {(False, False)}))

    def sieve(self) -> tuple[bytes, bool]:
        """A pattern for an RE2 set that lets every match through, and whether it lets nothing else through.

        A set's automaton has a state for each combination of patterns that are waiting in a `.*`, so it
        would keep building states for new names. Only one stretch between such gaps goes into it.
        """
        texts, whole = [], self.exact
        for branch in self._parsed.tree.branches:
            nodes = list(_ungrouped(branch))
            while nodes and _is_gap(nodes[-1]) and _may_be_empty(nodes[-1]):
                nodes.pop()
            stretches = [list(run) for gap, run in groupby(nodes, _is_gap) if not gap]
            best = max(reversed(stretches), key=_selectivity, default=[])
            whole = whole and len(best) == len(nodes)
            texts.append("".join(_translate(node, counted=self._counted) for node in best))
        return "|".join(texts).encode(), whole

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regex) and self._parsed.tree == other._parsed.tree

    def __hash__(self) -> int:
        return hash(self._parsed.tree)

    def __repr__(self) -> str:
        return f"Regex({self.pattern!r})"


class RegexSet:
    """Finds in one pass which of many patterns may match."""

    def __init__(self, regexes: Sequence[Regex]) -> None:
        sieves = [regex.sieve() for regex in regexes]
        self.certain = [whole for _, whole in sieves]
        """For each pattern, whether being a candidate proves that it matches."""
        self._set = re2.Set.SearchSet(_options(limits.RULE_SET_MEMORY))
        try:
            for text, _ in sieves:
                self._set.Add(text)
            # RE2 reports running out of memory as no match, which this pattern tells apart.
            self._set.Add(rb"\A")
            self._set.Compile()
        except re2.error:
            cause = f"Together the patterns need over {limits.RULE_SET_MEMORY:,} bytes of memory"
            raise RelayError(f"{cause}. Split them between two files.") from None

    @property
    def candidates(self) -> Callable[[bytes], list[int]]:
        """Gives indices in no order, with one extra past the end, or none if each must be tried alone."""
        match: Callable[[bytes], list[int]] = self._set._set.Match  # The public method takes twice as long.
        return match


def _options(memory: int = 8 * limits.MIB) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.longest_match = options.dot_nl = True
    options.log_errors = False
    options.max_mem = memory
    return options


def _translate(node: Node, *, counted: bool) -> str:
    """RE2's syntax for a node, or for something wider where RE2 has none."""
    match node:
        case Byte(members):
            return _byte_class(members)
        case Anchor(kind):
            return _ANCHORS[kind]
        case Reference():
            return ".*"
        case Repeat(body, least, most):
            count = f"{{{least},{'' if most is None else most}}}" if counted else "*"
            return f"(?:{_translate(body, counted=counted)}){count}"
        case Group(number, branches):
            texts = ["".join([_translate(each, counted=counted) for each in branch]) for branch in branches]
            if len(texts) > 1 and not texts[0]:  # glibc prefers the second branch to an empty first one.
                texts[:2] = texts[1], ""
            return f"({'|'.join(texts)})" if number else "|".join(texts)


def _byte_range(low: int, high: int) -> str:
    return f"\\x{low:02x}" if low == high else f"\\x{low:02x}-\\x{high:02x}"


def _byte_class(members: frozenset[int]) -> str:
    if members == EVERY_BYTE:
        return "."
    lows = sorted(each for each in members if each - 1 not in members)
    highs = sorted(each for each in members if each + 1 not in members)
    return f"[{''.join(map(_byte_range, lows, highs, strict=True))}]" if members else r"[^\x00-\xff]"


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Repeat):
        yield from _nodes(node.body)
    elif isinstance(node, Group):
        for branch in node.branches:
            for each in branch:
                yield from _nodes(each)


def _beyond_re2(node: Node) -> bool:
    return isinstance(node, Reference) or (isinstance(node, Anchor) and node.kind in "<>")


def _ungrouped(branch: Sequence[Node]) -> Iterator[Node]:
    for node in branch:
        if isinstance(node, Group) and len(node.branches) == 1:
            yield from _ungrouped(node.branches[0])
        else:
            yield node


def _is_gap(node: Node) -> bool:
    return any(
        isinstance(each, Repeat)
        and each.most is None
        and isinstance(each.body, Byte)
        and len(each.body.members) > len(EVERY_BYTE) // 2
        for each in _nodes(node)
    )


def _may_be_empty(node: Node) -> bool:
    return isinstance(node, Repeat) and node.least == 0


def _selectivity(nodes: list[Node]) -> int:
    return sum(not isinstance(node, Byte) or len(node.members) == 1 for node in nodes)


def _progress(node: Node, states: set[tuple[bool, bool]]) -> set[tuple[bool, bool]]:
    """How a match can stand after a node: whether it has taken a byte, and whether it has passed a `$`."""
    match node:
        case Byte(members):
            return {(True, False) for _, ended in states if members and not ended}
        case Anchor("^"):
            return {(begun, ended) for begun, ended in states if not begun}
        case Anchor("$"):
            return {(begun, True) for begun, _ in states}
        case Repeat(body, least, _) if least:
            return _progress(body, states)
        case Group(_, branches):
            after = set()
            for branch in branches:
                along = states
                for each in branch:
                    along = _progress(each, along)
                after |= along
            return after
    return states
