"""What the queue's records say: a bundle as this site holds it, or a chunk of a large product."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import MethodType
from typing import NamedTuple, NoReturn

from msgspec import Struct
from msgspec.structs import astuple

from relay.codec import cbor
from relay.codec.bundle import Bundle, id_at
from relay.errors import RelayError
from relay.product import ID_BYTES, SITES_GROUP, Buffer, Product, decode_name
from relay.queue.records import Record
from relay.ranges import Ranges

type StreamKey = tuple[bytes, str]
"""An origin and a group. Products are numbered, ordered and routed by stream."""


class Entry(Struct):
    bundle: Bundle
    network: bytes
    origin: bytes
    path: bytes
    """The stamps of the sites that it came through, from the origin to this one."""
    via: Sequence[str]
    """The names of the same sites."""
    lacking: Sequence[int] = ()
    """Products that are wanted here, and whose bodies nobody supplied."""
    listed: Sequence[int] = ()
    """Products that are taken as notices, to be fetched on demand."""
    hidden: Sequence[int] = ()
    """Products that are held for this network's peers, and were already shown here through another."""
    late: bool = False
    cached: bool = False
    """A fetched copy. It is not offered onward, and consumers do not see it."""
    batch: bytes = b""
    """Identifies the request that published it here, so that a retry changes nothing."""
    chunks: Sequence[int] = ()
    """The positions of a large product's chunks."""
    superseded: Sequence[int] = ()
    """The bounds of earlier numbers that were not sent, since newer products have their names."""
    relayed: bool = False
    """It was published here for a gateway, and is owed to nobody."""
    replaces: int | None = None
    """The position of its damaged first copy. Only consumers that missed that one are shown this."""

    @property
    def key(self) -> StreamKey:
        return self.origin, self.bundle.group

    @property
    def settled(self) -> Ranges:
        """The numbers that need not be received again."""
        numbers = Ranges.span(self.bundle.start, self.bundle.end)
        if self.superseded:
            numbers |= Ranges(self.superseded)
        for index in self.lacking:
            numbers.remove(self.bundle.first + index, self.bundle.first + index + 1)
        return numbers

    @property
    def shown(self) -> Sequence[int]:
        """The products that consumers see."""
        if self.cached:
            return ()
        if not (self.listed or self.hidden):
            return self.bundle.present
        return sorted({*self.bundle.present, *self.listed}.difference(self.hidden))

    @property
    def counted(self) -> int:
        """How many products it adds to the queue's count."""
        return 0 if self.bundle.group == SITES_GROUP or self.replaces is not None else len(self.shown)

    def dump(self) -> bytes:
        return cbor.dumps([self.bundle.seal, sorted(self.bundle.absent), *astuple(self)[1:]])

    @classmethod
    def load(cls, record: Record) -> Entry:
        seal, absent, *rest = cbor.loads(record.meta)
        return cls(Bundle(seal, record.body, absent), *rest)

    def products(
        self, indexes: Iterable[int], received: float, content: Callable[[int], Iterable[Buffer]]
    ) -> Iterator[Product]:
        """`content` gives the bytes of the product with an index."""
        columns, absent, via, late = self.bundle.columns, self.bundle.absent, tuple(self.via), self.late
        ids, group, origin = columns.all_ids, columns.group, via[0]
        names, sizes, created = columns.names, columns.sizes, columns.created
        attribute_columns = columns.attributes.items()
        for index in indexes:
            product_id = ids[index * ID_BYTES : (index + 1) * ID_BYTES].hex()
            attributes = {}
            for key, column in attribute_columns:
                if (value := column[index]) is not None:
                    attributes[key] = value
            yield Product(
                product_id,
                group,
                decode_name(names[index]),
                sizes[index],
                created[index],
                received,
                origin,
                via,
                attributes,
                late,
                index in absent,
                partial(_not_held, product_id) if index in absent else MethodType(content, index),
            )


def _not_held(product_id: str) -> NoReturn:
    raise RelayError(f"Only the notice of {product_id} is here. Get it with `relay fetch {product_id}`.")


class ChunkLabel(NamedTuple):
    network: bytes
    group: str
    digest: bytes
    own: bool
    number: int

    @classmethod
    def load(cls, record: Record) -> ChunkLabel:
        return cls(*cbor.loads(record.meta))


class Query(NamedTuple):
    """Picks a product by id, or by group, name and time: the newest that was created by then."""

    id: bytes = b""
    group: str = ""
    name: bytes = b""
    time: float = float(2**35)
    after: float = -1.0
    """Only a product that was created after this will do."""

    def best_in(self, bundle: Bundle, indexes: Iterable[int]) -> int | None:
        columns = bundle.columns
        if self.group not in ("", bundle.group):
            return None
        if self.id:
            return next((index for index in indexes if id_at(columns.all_ids, index) == self.id), None)
        fitting = [
            i
            for i in indexes
            if columns.names[i] == self.name and self.after < columns.created[i] <= self.time
        ]
        return max(fitting, key=lambda index: (columns.created[index], index), default=None)
