"""The queue's entries as articles. Bodies are read and encoded only when an article is asked for."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from relay import limits
from relay.codec.records import pack
from relay.errors import Reason, Refusal
from relay.gateways.nntp import articles, letters
from relay.gateways.nntp.letters import Label, Letter, Sealing
from relay.product import ID_BYTES, Buffer
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.queue.records import Record

_USUAL_LABEL = 32 * limits.KIB


class Bodies:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.at: Callable[[int], bytes] = lru_cache(4)(self._read)

    def _read(self, position: int) -> bytes:
        if not (record := self.log.read(position)):
            raise Refusal(Reason.GAP, "it has left the queue")
        return record.body


class Draft(NamedTuple):
    """An article without its body."""

    message_id: bytes
    subject: bytes
    date: bytes
    estimate: int
    """About how many bytes it has."""
    shipment: Shipment
    label: Label
    packed: bytes
    piece: int | None = None

    def head(self) -> bytes:
        own = b"Subject: %b\r\nDate: %b\r\nMessage-ID: %b\r\n" % (self.subject, self.date, self.message_id)
        return self.shipment.headers + own

    def body(self) -> bytes:
        letter = self.shipment.letter(self.label, self.packed)
        return articles.body_of(letter if self.piece is None else self.shipment.pieces(letter)[self.piece])


def chunks_per_article(article_bytes: int) -> int:
    room = min(articles.room_for_data(article_bytes, _USUAL_LABEL), limits.BUNDLE_BYTES)
    return max(1, room // limits.CHUNK_BYTES)


class Shipment:
    """One entry, laid out for articles of some size."""

    def __init__(
        self, record: Record, entry: Entry, chain: Sequence[bytes], bodies: Bodies, article_bytes: int
    ) -> None:
        self.entry = entry
        self.tag = letters.short_hash(entry.bundle.seal)
        self.path = ""
        self.groups = [entry.bundle.group]
        # A bundle with no bodies here still goes, or the far side would take its numbers for a gap.
        self.slots = letters.slots_of_letters(entry.bundle, chunks_per_article(article_bytes)) or [range(0)]
        self._position, self._received = record.position, record.received
        self._chain = chain
        self._bodies = bodies
        self._article_bytes = article_bytes

    @cached_property
    def headers(self) -> bytes:
        return articles.shared_headers(self.path, self.groups, self._received, self.entry.path)

    def draft(self, number: int) -> Draft:
        """For one of its letters, whatever the length."""
        bundle = self.entry.bundle
        label = letters.label_of(bundle, self.tag, self.slots[number])
        if number == 0:
            label.sealing = Sealing(list(self._chain), bundle.seal, sorted(bundle.absent))
        packed = pack(label)
        return Draft(
            letters.message_id(label, packed),
            articles.subject_of(label, number + 1, len(self.slots) if bundle.large else 1),
            articles.date_of(int(label.created)),
            len(self.headers) + int(1.01 * label.length + 1.35 * len(packed)) + 300,
            self,
            label,
            packed,
        )

    def drafts(self, number: int) -> list[Draft]:
        """For one of its letters, in pieces if need be."""
        whole = self.draft(number)
        if whole.label.length <= articles.room_for_data(self._article_bytes, len(whole.packed)):
            return [whole]
        return [
            whole._replace(
                message_id=letters.message_id(piece, packed),
                subject=articles.subject_of_piece(whole.subject, piece),
                estimate=len(data),
                piece=piece.number,
            )
            for piece, packed, data in self.pieces(self.letter(whole.label, whole.packed))
            if isinstance(piece, letters.Piece)
        ]

    def pieces(self, letter: Letter) -> list[Letter]:
        label_bytes = limits.NNTP_PIECES * ID_BYTES + 2 * limits.GROUP_LENGTH
        return letters.cut(letter, articles.room_for_data(self._article_bytes, label_bytes))

    def letter(self, label: Label, packed: bytes) -> Letter:
        return Letter(label, packed, self._data(label) if label.hashes else b"")

    def _data(self, label: Label) -> Buffer:
        bundle = self.entry.bundle
        if bundle.large:
            return b"".join(self._bodies.at(self.entry.chunks[slot]) for slot in label.slots)
        bundle.bodies = self._bodies.at(self._position)
        data, bundle.bodies = bundle.body(label.place), b""  # Many shipments may be open at once.
        return data
