"""The bundle: products of one group under one seal, the unit of all work."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import Annotated

from blake3 import blake3
from msgspec import Meta

from relay import limits
from relay.codec.records import Count, Group, Id, Name, Record, Time, unpack
from relay.errors import Excusable, Reason, Refusal
from relay.product import ID_BYTES, Buffer, chunk_hash, content_digest, large_digest

SIGNATURE_BYTES = 64
EPOCH_SHIFT = 32  # A product's number is its origin's epoch, followed by this many bits of count.

Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Short = Meta(max_length=limits.ATTRIBUTE_LENGTH)
_Text = Annotated[str, _Short]
_Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Few = Meta(max_length=limits.ATTRIBUTES)
AttributeMap = Annotated[dict[_Text, _Text | _Whole], _Few]


class Columns(Record):
    """What a publisher says of some products: one column for each field."""

    group: Group
    names: Annotated[list[Name], Meta(min_length=1, max_length=limits.BUNDLE_PRODUCTS)]
    sizes: list[Annotated[int, Meta(ge=0, le=limits.PRODUCT_BYTES)]]
    created: list[Time]
    digests: bytes
    ids: bytes = b""
    """Empty when each product's id is its digest."""
    attributes: Annotated[dict[_Text, list[_Text | _Whole | None]], _Few] = {}
    """A column for each key, with None for a product that lacks it."""
    chunks: bytes = b""
    """The chunk hashes of a large product, which has a bundle to itself."""
    scope: Annotated[str, Meta(max_length=limits.GROUP_LENGTH)] = ""
    """The group, or one above it, in all of whose subgroups these ids mean the same product."""

    def __post_init__(self) -> None:
        count = len(self.names)
        chunk_count = -(-self.sizes[0] // limits.CHUNK_BYTES) if self.chunks and self.sizes else 0
        if not (
            len(self.sizes) == len(self.created) == count
            and len(self.digests) == count * ID_BYTES
            and len(self.ids) in (0, count * ID_BYTES)
            and (not self.scope or f"{self.group}.".startswith(f"{self.scope}."))
            and {count}.issuperset(map(len, self.attributes.values()))
            and len(self.chunks) == chunk_count * ID_BYTES
            and (count == 1 if self.chunks else max(self.sizes) <= limits.CHUNK_BYTES)
        ):
            raise ValueError("its columns do not agree")

    @property
    def all_ids(self) -> bytes:
        return self.ids or self.digests

    @property
    def id_space(self) -> str:
        """Where a second product with the same id is a duplicate."""
        return f"{self.scope}.*" if self.scope else self.group

    @property
    def chunk_count(self) -> int:
        return len(self.chunks) // ID_BYTES

    def check_chunk(self, index: int, chunk: Buffer) -> None:
        length = min(limits.CHUNK_BYTES, self.sizes[0] - index * limits.CHUNK_BYTES)
        if len(chunk) != length or chunk_hash(chunk) != id_at(self.chunks, index):
            raise Refusal(Reason.TAMPERED, f"a chunk of a product in {self.group} does not match its hash")


class Header(Record):
    """What the origin signs."""

    pass_id: Id
    first: Number
    """The number of the first product, in the stream of this origin and group."""
    skipped: Count
    """How many numbers just below `first` were never used, because a new epoch began."""
    sealed: Time
    whole: Annotated[bytes, Meta(max_length=ID_BYTES)]
    """One hash of all the bodies, if there are several. It is quicker to check than each digest."""
    columns: Columns

    def __post_init__(self) -> None:
        if self.skipped > self.first or self.first + len(self.columns.names) >= 2**63:
            raise ValueError("its numbers are out of range")


class Bundle:
    """A seal and the bodies that travel with it. `absent` lists the products whose bodies do not."""

    def __init__(
        self,
        seal: bytes,
        bodies: Buffer = b"",
        absent: Iterable[int] = (),
        header: Header | None = None,
        start: int = 0,
    ) -> None:
        """A `start` makes it stand for earlier numbers too."""
        self.seal = seal
        self.bodies = bodies
        self.absent = frozenset(absent)
        self.header = header or unpack(seal[SIGNATURE_BYTES:], Header)
        self.columns = self.header.columns
        self.group = self.columns.group
        self.count = len(self.columns.names)
        self.large = bool(self.columns.chunks)
        self.first = self.header.first
        self.start = start or self.first - self.header.skipped
        self.end = self.first + self.count
        self.present: Sequence[int] = range(self.count)
        sizes = [0] if self.large else self.columns.sizes
        if self.absent:
            self.present = [index for index in self.present if index not in self.absent]
            sizes = [0 if index in self.absent else size for index, size in enumerate(sizes)]
        self._offsets = list(accumulate(sizes, initial=0))

    def id(self, index: int) -> bytes:
        return id_at(self.columns.all_ids, index)

    def body(self, index: int) -> memoryview:
        return memoryview(self.bodies)[self._offsets[index] : self._offsets[index + 1]]

    def without(self, indexes: Collection[int]) -> Bundle:
        if self.absent.issuperset(indexes):
            return self
        absent = self.absent.union(indexes)
        bodies = b"".join(self.body(index) for index in self.present if index not in absent)
        return Bundle(self.seal, bodies, absent, self.header, self.start)

    def merged(self, other: Bundle) -> Bundle:
        """The bodies of two copies of one bundle, together."""
        bodies = b"".join((other if i in self.absent else self).body(i) for i in range(self.count))
        return Bundle(self.seal, bodies, self.absent & other.absent, self.header, self.start)

    def check_bodies(self) -> None:
        """Check the bodies against the header. The header's signature is the caller's business."""
        if self.absent and max(self.absent) >= self.count:
            raise Refusal(Reason.MALFORMED, f"a bundle in {self.group} omits a product that it does not list")
        if not self.large and len(self.seal) + sum(self.columns.sizes) > 1.25 * limits.BUNDLE_BYTES:
            raise Refusal(Reason.OVER_LIMIT, f"a bundle in {self.group} is too big")
        if len(self.bodies) != self._offsets[-1] or not self._hashes_match():
            # An origin can seal digests that belie its one hash. A relay that checked only one cannot know.
            kind = Excusable if self.header.whole else Refusal
            raise kind(Reason.TAMPERED, f"the content of a bundle in {self.group} does not match its seal")

    def gives_its_id(self, index: int) -> bool:
        """Whether a product that is here has the id that its content gives. A publisher can claim any."""
        if self.large:
            return self.id(index) == self.columns.digests
        return self.id(index) == content_digest(
            self.group.encode(), self.columns.names[index], self.body(index)
        )

    def _hashes_match(self) -> bool:
        columns, group = self.columns, self.group.encode()
        if self.large:
            return large_digest(group, columns.names[0], columns.chunks, columns.sizes[0]) == columns.digests
        if self.header.whole and not self.absent:
            return whole_hash(self.bodies) == self.header.whole
        digests = [content_digest(group, columns.names[index], self.body(index)) for index in self.present]
        return b"".join(digests) == ids_at(columns.digests, self.present)


def whole_hash(bodies: Buffer) -> bytes:
    return blake3(bodies).digest(ID_BYTES)


def id_at(ids: bytes, index: int) -> bytes:
    return ids[index * ID_BYTES : (index + 1) * ID_BYTES]


def ids_at(ids: bytes, indexes: Sequence[int]) -> bytes:
    if len(indexes) * ID_BYTES == len(ids):
        return ids
    return b"".join(id_at(ids, index) for index in indexes)
