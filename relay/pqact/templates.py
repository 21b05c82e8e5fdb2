"""Expanding a rule's arguments in one pass.

Each word is compiled to a format string, so text from a name is only ever a value in it, and is never read
for `%Y`, `(seq)`, quotes or spaces.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from relay.pqact import confinement
from relay.pqact.confinement import Role
from relay.pqact.dates import creation_second, format_day, format_times
from relay.pqact.words import Capture, Day, Part, Time, Word, captures_in
from relay.product import Product, decode_name, encode_name
from relay.subscriptions.feedtypes import sequence_of

# After these, a program would take a capture as the start of a path: -o\1, --out=\1, "cat >\1".
_OPENING = re.compile(r"(?:(?:^|\s)-[A-Za-z]|[=\s<>|;'])\Z")
_SHORT = confinement.LONGEST_FILE_NAME // 4  # However it is encoded, this many characters fit.


class Template:
    def __init__(self, words: Iterable[tuple[Word, Role]], groups: int) -> None:
        self._groups = groups
        self._times: tuple[str, ...] = ()
        self._days: dict[str, tuple[str, ...]] = {}
        self._numbered = False
        self.words = tuple(words)
        self.captures = any(captures_in(word) for word, _ in self.words)
        """Whether `expand` needs the spans of the match."""
        self._arguments = [_Argument(word, role, list(map(self._field, word))) for word, role in self.words]
        fixed = all(isinstance(part, str) for word, _ in self.words for part in word)
        self.constant = tuple(each.format() for each in self._arguments) if fixed else None
        """The arguments, if they are the same for every product."""

    def _field(self, part: Part) -> str:
        if isinstance(part, str):
            return part.replace("{", "{{").replace("}", "}}")
        if isinstance(part, Capture):
            return f"{{0[{part.number}]}}" if part.number <= self._groups else ""
        if isinstance(part, Time):
            self._times += (part.format,)
            return f"{{1[{len(self._times) - 1}]}}"
        if isinstance(part, Day):
            day = "".join(map(self._field, part.day))
            self._days[day] = (*self._days.get(day, ()), part.code)
            return f"{{2[{list(self._days).index(day)}][{len(self._days[day]) - 1}]}}"
        self._numbered = True
        return "{3}"

    def expand(self, product: Product, spans: Sequence[tuple[int, int]]) -> tuple[str, ...]:
        name = product.name
        if plain := name.isascii() and name.isprintable() and "%" not in name:
            captured = [name[start:end] for start, end in spans]
        else:
            encoded = encode_name(name)
            captured = [confinement.without_controls(decode_name(encoded[a:b])) for a, b in spans]
        times = days = None
        if self._times:
            times = format_times(self._times, creation_second(product.created))
        if self._days:
            hour = creation_second(product.created) // 3600
            days = [format_day(day.format(captured, times), codes, hour) for day, codes in self._days.items()]
        sequence = sequence_of(product) if self._numbered else 0
        longest = confinement.LONGEST_FILE_NAME if plain else _SHORT
        args = []
        for argument in self._arguments:
            text = argument.format(captured, times, days, sequence)
            if argument.guarded and (
                argument.always
                or ".." in text
                or text[-1:] in "/."
                or len(text) > longest
                or (argument.opens and text[0] in "/-~")
            ):
                text = argument.confined(captured, times, days, sequence)
            if text:
                args.append(text)
        return tuple(args)


class _Argument:
    """A word as a head, which the name cannot affect, and tails, which each stay below their start."""

    def __init__(self, word: Word, role: Role, fields: list[str]) -> None:
        self.format = "".join(fields).format
        self._role = role
        self._head = ""
        self._tails: list[str] = []
        self._opening: list[bool] = []
        for part, field in zip(word, fields, strict=True):
            self._add(field, captured=bool(captures_in((part,))))
        self.guarded = bool(self._tails) and role is not Role.KEY
        self.opens = self.guarded and self._opening[0]
        self.always = role in (Role.SCRIPT, Role.PROGRAM) or any(self._opening[not self._head :])
        """The quick tests of the whole word are not enough."""

    def _add(self, field: str, *, captured: bool) -> None:
        before = self._head + "".join(self._tails)
        if captured and (
            not (before or self._tails) or (self._role is not Role.PATH and _OPENING.search(before))
        ):
            self._tails.append(field)
            self._opening.append(True)
        elif self._tails:
            self._tails[-1] += field
        elif captured:
            directory, slash, start = self._head.rpartition("/")
            self._head = directory + slash
            self._tails.append(start + field)
            self._opening.append(False)
        else:
            self._head += field

    def confined(self, captured: list[str], times: Any, days: Any, sequence: int) -> str:
        if self._role is Role.SCRIPT:
            captured, days = confinement.for_shell(captured), list(map(confinement.for_shell, days or ()))
        values = (captured, times, days, sequence)
        text = self._head.format(*values)
        for tail, opening in zip(self._tails, self._opening, strict=True):
            piece = confinement.below(tail.format(*values), self._role)
            is_value = text.endswith("=") and piece.startswith("-")
            text += confinement.relative(piece) if opening and not is_value else piece
        if self._role is Role.PROGRAM and "/" not in text and self.opens:
            return f"./{text}"
        return confinement.file_path(text) if self._role is Role.PATH else text
