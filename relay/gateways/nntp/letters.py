"""What articles carry. A letter is one small product, or some chunks of a large one, under a label.

The first letter of a bundle has its seal, and the others name that seal. A label has the hashes of its data,
and a Message-ID has the hash of its label, so that no forgery can take the place of a real article.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, NamedTuple

from blake3 import blake3
from msgspec import Meta
from msgspec.structs import replace

from relay import limits
from relay.codec.bundle import Bundle, id_at
from relay.codec.records import Count, Group, Id, Name, Record, Time, pack, unpacker
from relay.errors import Reason, Refusal
from relay.product import ID_BYTES, Buffer, chunk_hash, chunks_of, content_digest

TAG_BYTES = 12
_DOMAIN = b"relay.invalid"
_MESSAGE_ID = re.compile(rb"<[0-9a-f]{32}\.([0-9a-f]{24})\.([0-9a-f]{24})@(?i:relay\.invalid)>")

_Tag = Annotated[bytes, Meta(min_length=TAG_BYTES, max_length=TAG_BYTES)]
_Place = Annotated[int, Meta(ge=0, lt=limits.BUNDLE_PRODUCTS)]
_Grant = Annotated[bytes, Meta(max_length=3 * limits.RIGHTS_LENGTH)]


class Sealing(Record):
    chain: Annotated[list[_Grant], Meta(min_length=1, max_length=limits.CHAIN_PASSES)]
    """The pass of the bundle's origin."""
    seal: Annotated[bytes, Meta(max_length=limits.BUNDLE_BYTES * 5 // 4)]
    absent: Annotated[list[_Place], Meta(max_length=limits.BUNDLE_PRODUCTS)]
    """The products that the sender does not have. Nobody vouches for this."""


class Label(Record, tag=1):
    group: Group
    id: Id
    tag: _Tag
    name: Name
    created: Time
    size: Annotated[int, Meta(ge=0, le=limits.PRODUCT_BYTES)]
    place: _Place
    """Which product of its bundle it is."""
    chunk: Annotated[int, Meta(ge=0, lt=limits.PRODUCT_BYTES // limits.CHUNK_BYTES)] | None
    """The first of its chunks, if the product is large."""
    hashes: bytes
    """The digest of a small product, or the hash of each chunk. Empty if it has only the seal."""
    sealing: Sealing | None = None

    @property
    def slots(self) -> range:
        """What it fills in its bundle: the place of a small product, or the numbers of its chunks."""
        first = self.place if self.chunk is None else self.chunk
        return range(first, first + len(self.hashes) // ID_BYTES)

    @property
    def length(self) -> int:
        """Of its data."""
        return min(self.size - (self.chunk or 0) * limits.CHUNK_BYTES, len(self.slots) * limits.CHUNK_BYTES)


class Piece(Record, tag=2):
    """The label of a slice of a letter that is too long for one article."""

    group: Group
    id: Id
    tag: _Tag
    hashes: Annotated[bytes, Meta(min_length=2 * ID_BYTES)]
    """Of all the slices, so that forged ones cannot mix with them."""
    number: Count

    @property
    def count(self) -> int:
        return len(self.hashes) // ID_BYTES

    @property
    def family(self) -> bytes:
        return short_hash(pack(replace(self, number=0)))


unpack_label: Callable[[Buffer], Label | Piece] = unpacker(Label, Piece)


class Letter(NamedTuple):
    label: Label | Piece
    packed: bytes
    """The label, as it travels."""
    data: Buffer


def short_hash(data: bytes) -> bytes:
    """Of a seal, it is the bundle's tag. Of a packed label, it is the article's mark."""
    return blake3(data).digest(TAG_BYTES)


def message_id(label: Label | Piece, packed: bytes) -> bytes:
    parts = label.id.hex(), label.tag.hex(), short_hash(packed).hex()
    return b"<%b@%b>" % (".".join(parts).encode(), _DOMAIN)


def tag_and_mark(message_id: bytes) -> tuple[bytes, bytes] | None:
    """None if the Message-ID is not one that relay makes."""
    match = _MESSAGE_ID.fullmatch(message_id)
    return (bytes.fromhex(match[1].decode()), bytes.fromhex(match[2].decode())) if match else None


def label_of(bundle: Bundle, tag: bytes, slots: range) -> Label:
    columns = bundle.columns
    place, hashes = (0, columns.chunks) if bundle.large else (slots.start, columns.digests)
    return Label(
        columns.group,
        bundle.id(place),
        tag,
        columns.names[place],
        columns.created[place],
        columns.sizes[place],
        place,
        slots.start if bundle.large else None,
        hashes[slots.start * ID_BYTES : slots.stop * ID_BYTES],
    )


def slots_of_letters(bundle: Bundle, chunks_each: int) -> Sequence[range]:
    """How the bodies of a bundle are shared out."""
    if not bundle.large or bundle.absent:
        return [range(place, place + 1) for place in bundle.present]
    count = bundle.columns.chunk_count
    return [range(first, min(first + chunks_each, count)) for first in range(0, count, chunks_each)]


def cut(letter: Letter, room: int) -> list[Letter]:
    label, whole = letter.label, len(letter.packed).to_bytes(4) + letter.packed + letter.data
    room = min(room, -(-len(whole) // 2))
    slices = [whole[start : start + room] for start in range(0, len(whole), room)]
    hashes = b"".join(map(chunk_hash, slices))
    pieces = [Piece(label.group, label.id, label.tag, hashes, number) for number in range(len(slices))]
    return [Letter(piece, pack(piece), data) for piece, data in zip(pieces, slices, strict=True)]


def join(piece: Piece, slices: Iterable[Buffer]) -> Letter:
    gathered = bytearray()
    for each in slices:
        gathered += each
        if len(gathered) > limits.NNTP_LETTER_BYTES:
            raise Refusal(Reason.OVER_LIMIT, f"its pieces come to over {limits.NNTP_LETTER_BYTES:,} bytes")
    whole = bytes(gathered)
    end = 4 + int.from_bytes(whole[:4])
    letter = opened(whole[4:end], whole[end:])
    if isinstance(letter.label, Piece) or (letter.label.group, letter.label.tag) != (piece.group, piece.tag):
        raise Refusal(Reason.MALFORMED, "its pieces are not what their labels say")
    return letter


def opened(packed: bytes, data: Buffer) -> Letter:
    """A letter whose data matches its label. Whether the label matches a seal is still to be seen."""
    label = unpack_label(packed)
    if isinstance(label, Piece):
        if label.count > limits.NNTP_PIECES:
            detail = f"it is one of {label.count:,} pieces, and the limit is {limits.NNTP_PIECES}"
            raise Refusal(Reason.OVER_LIMIT, detail)
        intact = chunk_hash(data) == id_at(label.hashes, label.number)
    else:
        sealed = not label.sealing or short_hash(label.sealing.seal) == label.tag
        intact = sealed and len(data) == label.length and _hashes(label, data) == label.hashes
        intact &= bool(label.hashes or label.sealing)
    if not intact:
        raise Refusal(Reason.TAMPERED, "its content does not match its label")
    return Letter(label, packed, data)


def _hashes(label: Label, data: Buffer) -> bytes:
    if label.chunk is not None:
        return b"".join(map(chunk_hash, chunks_of(data)))
    return label.hashes and content_digest(label.group.encode(), label.name, data)


def check_against_seal(label: Label, bundle: Bundle) -> None:
    bare = replace(label, sealing=None) if label.sealing else label
    in_range = label.slots.start < (bundle.columns.chunk_count or bundle.count)
    if not in_range or bare != label_of(bundle, label.tag, label.slots):
        raise Refusal(Reason.TAMPERED, f"it is not what its seal lists for {bundle.group}")
