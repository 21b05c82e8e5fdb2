"""Putting products together from saved articles, which may come in any order, and more than once."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import IO

from relay import limits
from relay.errors import DamagedError, Reason, Refusal
from relay.gateways.nntp import articles, letters
from relay.gateways.nntp.letters import Label, Letter, Piece
from relay.product import Buffer, Product, chunks_of, decode_name
from relay.words import counted

_MOST_BLOCKS = limits.NNTP_ARTICLE_BYTES // limits.CHUNK_BYTES

_Span = tuple[int, int]


@dataclass
class _Unfinished:
    label: Label | Piece
    count: int
    spans: dict[int, _Span] = field(default_factory=dict)


class Collection:
    def __init__(self, scratch: IO[bytes]) -> None:
        """`scratch` is an empty file, for parts."""
        self._scratch = scratch
        self._unfinished: dict[bytes, _Unfinished] = {}
        self._done: set[bytes] = set()
        self._newest: dict[tuple[str, bytes], float] = {}

    def add_text(self, label_lines: list[bytes], blocks: Iterator[bytes]) -> Product | None:
        """The product that an article makes whole, if it does."""
        data = b"".join(islice(blocks, _MOST_BLOCKS))
        try:
            return self._add(letters.opened(articles.read_label(label_lines), data))
        except Refusal as refusal:
            fix = "" if refusal.reason is Reason.VERSION else " Save it again, as raw text."
            raise DamagedError(f"An article cannot be read: {refusal.detail}.{fix}") from None

    def _add(self, letter: Letter) -> Product | None:
        label = letter.label
        if isinstance(label, Piece):
            spans = self._keep(label.family, label, label.count, {label.number: letter.data})
            return self._add(letters.join(label, self._read(spans))) if spans else None
        key = label.tag + label.id
        if not label.hashes or key in self._done:
            return None
        if label.chunk is None:
            return self._product(key, label, partial(iter, [letter.data]))
        chunks = dict(zip(label.slots, chunks_of(letter.data), strict=True))
        spans = self._keep(key, label, -(-label.size // limits.CHUNK_BYTES), chunks)
        return self._product(key, label, partial(self._read, spans)) if spans else None

    def _keep(self, key: bytes, label: Label | Piece, count: int, parts: Mapping[int, Buffer]) -> list[_Span]:
        """Where all the parts lie, in order, once they have all come."""
        unfinished = self._unfinished.setdefault(key, _Unfinished(label, count))
        for number, data in parts.items():
            unfinished.spans[number] = self._scratch.seek(0, os.SEEK_END), self._scratch.write(data)
        if len(unfinished.spans) < unfinished.count:
            return []
        del self._unfinished[key]
        return [span for _, span in sorted(unfinished.spans.items())]

    def _read(self, spans: list[_Span]) -> Iterator[bytes]:
        for offset, length in spans:
            self._scratch.seek(offset)
            yield self._scratch.read(length)

    def _product(self, key: bytes, label: Label, content: Callable[[], Iterable[Buffer]]) -> Product:
        self._done.add(key)
        newest = max(label.created, self._newest.get((label.group, label.name), 0.0))
        self._newest[label.group, label.name] = newest
        facts = label.id.hex(), label.group, decode_name(label.name), label.size, label.created
        return Product(*facts, label.created, "", (), {}, label.created < newest, False, content)

    def check_finished(self) -> None:
        lacking = {
            each.label.id: each.label
            for each in self._unfinished.values()
            if each.label.tag + each.label.id not in self._done
        }
        if label := next(iter(lacking.values()), None):
            name = repr(decode_name(label.name)) if isinstance(label, Label) else label.id.hex()
            others = f", and of {counted(len(lacking) - 1, 'other product')}," * (len(lacking) > 1)
            raise DamagedError(
                f"Some parts of {name} in {label.group}{others} are missing. Give all the articles at once."
            )
