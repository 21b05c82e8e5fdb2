"""Reading an extended regular expression into a tree, as glibc's `regcomp` does in the C locale."""

import re
import string
from typing import NamedTuple

from relay.errors import RelayError

MOST_REPEATS = 32_767
EVERY_BYTE = frozenset(range(256))
WORD = frozenset(f"{string.ascii_letters}{string.digits}_".encode())

_CLASSES = {
    name: frozenset(members.encode())
    for name, members in {
        "alnum": string.ascii_letters + string.digits,
        "alpha": string.ascii_letters,
        "blank": " \t",
        "cntrl": "".join(map(chr, [*range(32), 127])),
        "digit": string.digits,
        "graph": "".join(map(chr, range(33, 127))),
        "lower": string.ascii_lowercase,
        "print": "".join(map(chr, range(32, 127))),
        "punct": string.punctuation,
        "space": string.whitespace,
        "upper": string.ascii_uppercase,
        "xdigit": string.hexdigits,
    }.items()
}
_ESCAPES = {"w": WORD, "W": EVERY_BYTE - WORD, "s": _CLASSES["space"], "S": EVERY_BYTE - _CLASSES["space"]}
_ANCHORS = {"`": "^", "'": "$", "b": "b", "B": "B", "<": "<", ">": ">"}
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Byte(NamedTuple):
    members: frozenset[int]


class Anchor(NamedTuple):
    kind: str


class Reference(NamedTuple):
    number: int


class Repeat(NamedTuple):
    body: Node
    least: int
    most: int | None


class Group(NamedTuple):
    """Alternatives in parentheses. The whole pattern is group 0."""

    number: int
    branches: tuple[tuple[Node, ...], ...]


type Node = Byte | Anchor | Reference | Repeat | Group


class Parser:
    """Takes a pattern with one character for each byte."""

    def __init__(self, pattern: str, *, ignore_case: bool) -> None:
        self._rest = pattern
        self._ignore_case = ignore_case
        self._closed: set[int] = set()
        self.groups = 0
        self.referenced: set[int] = set()
        self.tree = self._group(0)

    def _take(self, syntax: str) -> re.Match[str] | None:
        if match := re.match(syntax, self._rest, re.DOTALL):
            self._rest = self._rest[match.end() :]
        return match

    def _group(self, number: int) -> Group:
        before, anywhere = set(self._closed), {number}
        branches: list[list[Node]] = [[]]
        while not self._take(r"\)" if number else r"\Z"):
            if not self._rest:
                raise RelayError(r"a ( is never closed. Add the ), or write \( for the character itself")
            if self._take(r"\|"):
                anywhere |= self._closed
                self._closed = set(before)
                branches.append([])
            else:
                branches[-1].append(self._repeated(self._atom()))
        self._closed |= anywhere
        return Group(number, tuple(map(tuple, branches)))

    def _atom(self) -> Node:
        first, self._rest = self._rest[0], self._rest[1:]
        if first in "*+?{":
            raise RelayError(
                f"a {first} has nothing before it to repeat. "
                f"Write .* for any text, or \\{first} for the character itself"
            )
        if first == "(":
            self.groups += 1
            return self._group(self.groups)
        if first == "[":
            return self._bracket()
        if first == "\\":
            return self._escape()
        if first in "^$":
            return Anchor(first)
        return Byte(EVERY_BYTE if first == "." else self._folded({ord(first)}))

    def _escape(self) -> Node:
        if not (match := self._take(".")):
            raise RelayError(r"it ends with a backslash. Remove that, or write \\")
        letter = match[0]
        if letter in "123456789":
            if int(letter) not in self._closed:
                raise RelayError(f"\\{letter} refers to no group before it. Add the group, or remove it")
            self.referenced.add(int(letter))
            return Reference(int(letter))
        if letter in _ANCHORS:
            return Anchor(_ANCHORS[letter])
        return Byte(_ESCAPES.get(letter) or self._folded({ord(letter)}))

    def _repeated(self, node: Node) -> Node:
        while not isinstance(node, Anchor) and (match := self._take("[*+?{]")):
            node = Repeat(node, *(_REPEATS.get(match[0]) or self._counts()))
        return node

    def _counts(self) -> tuple[int, int | None]:
        if not (match := self._take(r"(?!\})([0-9]*)(,?)([0-9]*)\}")):
            raise RelayError(r"a { starts no count. Write it like {2} or {2,4}, or \{ for the character")
        least = int(match[1] or 0)
        most = int(match[3]) if match[3] else None if match[2] else least
        if not least <= (least if most is None else most) <= MOST_REPEATS:
            raise RelayError(f"{{{match[0]} is out of range. Count upwards, to at most {MOST_REPEATS}")
        return least, most

    def _bracket(self) -> Byte:
        negated = self._take(r"\^")
        members: set[int] = set()
        while not (members and self._take(r"\]")):
            if members and self._take(r"-(?!\])"):
                raise RelayError("a - inside [ ] is not part of a range. Put it first or last")
            low = self._element()
            if isinstance(low, int) and self._take(r"-(?!\])"):
                high = self._element()
                if not isinstance(high, int) or high < low:
                    raise RelayError("a range inside [ ] does not run upwards. Write it like [a-z]")
                members.update(range(low, high + 1))
            else:
                members.update([low] if isinstance(low, int) else low)
        return Byte(EVERY_BYTE - self._folded(members) if negated else self._folded(members))

    def _element(self) -> int | frozenset[int]:
        """A byte, which may end a range, or a class, which may not."""
        if match := self._take(r"\[([:.=])(.*?)\1\]"):
            kind, name = match.groups()
            if kind == ":" and name in _CLASSES:
                return _CLASSES[name]
            if kind != ":" and len(name) == 1:
                return ord(name) if kind == "." else frozenset({ord(name)})
            raise RelayError(f"{match[0]} names no class or character. Write it like [[:digit:]] or [[.-.]]")
        if match := self._take(r"(?!\[[:.=])."):
            return ord(match[0])
        raise RelayError(r"a [ is never closed. Add the ], or write \[ for the character itself")

    def _folded(self, members: set[int]) -> frozenset[int]:
        return frozenset(members).union(bytes(members).swapcase() if self._ignore_case else b"")
