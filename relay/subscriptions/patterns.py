"""INN's wildmat lists, matched and compared with one automaton.

Each step of each pattern is one bit of an integer, so a group is matched against a whole list in one
pass, without backtracking. Walking several automata together compares lists exactly.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.product import SITES_GROUP

ALPHABET = "xabcdefghijklmnopqrstuvwyz0123456789_+-."  # Examples prefer the letters that come first.

_STAR = "*"
_END = "$"
_SET = r"\[\^?+\]?+[^\]]{0,100}\]"
_STEP = re.compile(rf"\*+|{_SET}|\\.|.", re.DOTALL)
_ITEM = re.compile(rf"(?:{_SET}|\\.|[^,])+", re.DOTALL)


class Pattern(NamedTuple):
    glob: str
    wanted: bool

    def __str__(self) -> str:
        return self.glob if self.wanted else f"!{self.glob}"

    def overlooks(self, group: str) -> bool:
        """The group of relay's own reports goes only to those who name it."""
        return group == SITES_GROUP and not self.glob.startswith("relay.")


class Patterns:
    """A list in which the last pattern that matches a group decides."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = tuple(patterns)
        self.text = ",".join(map(str, self.patterns))
        steps: list[str] = []
        self._index_of_end: dict[int, int] = {}
        for index, pattern in enumerate(self.patterns):
            steps += *_steps(pattern.glob), _END
            self._index_of_end[len(steps)] = index
        self._advancing: dict[str, int] = {}
        places = _places(steps)
        self._stars, self._ends = _mask(places.pop(_STAR, ())), _mask(places.pop(_END, ()))
        for step, bits in places.items():
            mask = _mask(bits)
            for character in step:
                self._advancing[character] = self._advancing.get(character, 0) | mask
        starts = (self._ends << 1 | 1) & ~(1 << len(steps))
        self.start = starts | (starts & self._stars) << 1
        self._decided: dict[str, int | None] = {}  # An lru_cache for each reader would be thrice as big.

    def step(self, state: int, character: str) -> int:
        state = (state & self._advancing.get(character, 0)) << 1 | state & self._stars
        return state | (state & self._stars) << 1

    def last_match(self, state: int) -> int | None:
        return self._index_of_end.get((state & self._ends).bit_length())

    def accepts(self, state: int) -> bool:
        index = self.last_match(state)
        return index is not None and self.patterns[index].wanted

    def accepts_all_from(self, state: int) -> bool:
        """Whether the last pattern that can still match is wanted, and has reached a closing star."""
        top = state.bit_length()
        return top in self._index_of_end and bool((state & self._stars) >> top - 2) and self.accepts(state)

    def parents(self, groups: Iterable[str]) -> dict[Pattern, str]:
        """The patterns that match none of the groups but a parent of one, each with the first such group."""
        children: dict[int, str] = {}
        unexplained, matched = self._ends, 0
        for group in groups:
            state = self.start
            for character in group:
                while character == "." and (ends := state & unexplained):
                    children[ends.bit_length()] = group
                    unexplained ^= 1 << ends.bit_length() - 1
                if not (state := self.step(state, character)):
                    break
            matched |= state
        unmatched = (end for end in sorted(children) if not matched >> end - 1 & 1)
        return {self.patterns[self._index_of_end[end]]: children[end] for end in unmatched}

    def matches(self, group: str) -> Iterator[int]:
        """The indices of the patterns that match a group, last first."""
        state = self.start
        for character in group:
            if not (state := self.step(state, character)):
                break
        ends = state & self._ends
        while ends:
            yield self._index_of_end[ends.bit_length()]
            ends ^= 1 << ends.bit_length() - 1

    def decider(self, group: str) -> int | None:
        """The index of the pattern that decides about a group."""
        if (index := self._decided.get(group, -1)) == -1:
            index = next(self.matches(group), None)
            if index is not None and self.patterns[index].overlooks(group):
                index = None
            if len(self._decided) >= limits.CACHED_GROUPS:
                self._decided.clear()
            self._decided[group] = index
        return index

    def __contains__(self, group: str) -> bool:
        index = self.decider(group)
        return index is not None and self.patterns[index].wanted

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patterns) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Patterns({self.text!r})"


class PatternLists:
    """Finds in one pass which of many lists take a group."""

    def __init__(self, lists: Sequence[Patterns]) -> None:
        self._together = Patterns(pattern for each in lists for pattern in each.patterns)
        self._owners = [number for number, each in enumerate(lists) for _ in each.patterns]

    def taking(self, group: str) -> list[int]:
        deciders: dict[int, Pattern] = {}
        for index in self._together.matches(group):
            deciders.setdefault(self._owners[index], self._together.patterns[index])
        return [number for number, each in deciders.items() if each.wanted and not each.overlooks(group)]


type Reach = tuple[Patterns, ...]
"""The groups that are in every one of these lists."""


@lru_cache(1024)
def parse_patterns(text: str) -> Patterns:
    return Patterns(split_patterns(text))


def parse_selection(text: str) -> Patterns:
    """A list that is of no use unless it takes some group."""
    if example((groups := parse_patterns(text),)) is None:
        raise RelayError(f"{text!r} selects nothing. Put exclusions last, like '*,!wx.radar.*'.")
    return groups


def split_patterns(text: str) -> list[Pattern]:
    patterns = []
    for item in filter(None, map(str.strip, _ITEM.findall(text.lower()))):
        excluded = item[0] in "!@"
        pattern = Pattern(item[excluded:].lstrip(), not excluded)
        steps = list(_steps(pattern.glob))
        if not steps:
            raise RelayError(f"{item!r} has no pattern after it. Write it like '*,!wx.radar.*'.")
        if "" in steps or (".", ".") in pairwise([".", *steps, "."]):
            raise RelayError(
                f"No group can match {pattern.glob!r}. Put a word or a wildcard on each side of a dot, "
                "like wx.radar.*, and write ranges upwards, like [a-c]."
            )
        patterns.append(pattern)
    return patterns


def _steps(glob: str) -> Iterator[str]:
    """For each step of a pattern, the characters that it takes, or a star."""
    for step in _STEP.findall(glob):
        if step[0] == "*":
            yield _STAR
        elif step == "?":
            yield ALPHABET
        elif step[0] == "[" and len(step) > 1:
            yield _members(step[1:-1])
        elif step[-1] in ALPHABET:
            yield step[-1]
        elif step == "[":
            raise RelayError(f"The pattern {glob!r} opens a set with [ and never closes it. Add the ].")
        else:
            raise RelayError(
                f"The pattern {glob!r} has {step[-1]!r} in it, which no group has. "
                "Use letters, digits, . - _ + and the wildcards * ? [ ], with commas between patterns."
            )


def _places(steps: list[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, step in enumerate(steps):
        places[step].append(place)
    return places


def _mask(rising: Sequence[int]) -> int:
    """Setting the bits of an integer one by one would copy all of it each time."""
    octets = bytearray(rising[-1] // 8 + 1 if rising else 0)
    for bit in rising:
        octets[bit // 8] |= 1 << bit % 8
    return int.from_bytes(octets, "little")


def _members(inside: str) -> str:
    spans = [(low, high or low) for low, high in re.findall(r"(.)(?:-(.))?", inside.removeprefix("^"))]
    return "".join(
        each for each in ALPHABET if any(low <= each <= high for low, high in spans) != inside.startswith("^")
    )


def reaches(reach: Reach, group: str) -> bool:
    return all(map(Patterns.__contains__, reach, repeat(group)))


def covers(wide: Reach, narrow: Reach) -> bool:
    return example(narrow, outside=wide) is None


@lru_cache(8192)
def example(inside: Reach, outside: Reach | None = None) -> str | None:
    """A shortest group in one reach and not in the other, or None if there is none.

    Lists too intricate to compare are taken to differ.
    """
    if outside is not None:
        outside = tuple(each for each in outside if each.text != "*" and each not in inside)
        if not outside:
            return None
    lists = inside + (outside or ())
    split = len(inside)
    start = (False, tuple(patterns.start for patterns in lists))
    seen, frontier = {start}, deque([("", start)])
    while frontier:
        group, (complete, states) = frontier.popleft()
        verdicts = [patterns.accepts(state) for patterns, state in zip(lists, states, strict=True)]
        if complete and all(verdicts[:split]) and (outside is None or not all(verdicts[split:])):
            return group
        if outside and all(map(Patterns.accepts_all_from, outside, states[split:], strict=True)):
            continue
        if len(seen) > limits.PATTERN_STATES:
            return f"{group}*"
        for character in ALPHABET if complete else ALPHABET[:-1]:
            following = tuple(each.step(state, character) for each, state in zip(lists, states, strict=True))
            if all(following[:split]) and (place := (character != ".", following)) not in seen:
                seen.add(place)
                frontier.append((group + character, place))
    return None
