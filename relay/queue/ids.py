"""The history of product ids, which outlives the queue and tells duplicates."""

import struct
from collections.abc import Collection, Iterator, Sequence
from enum import Enum

from msgspec import Struct
from msgspec.structs import astuple
from xxhash import xxh3_64_digest

from relay import limits
from relay.codec.bundle import EPOCH_SHIFT, Bundle, ids_at
from relay.product import ID_BYTES
from relay.queue.entries import Entry
from relay.queue.history import History

_SIGHTING = struct.Struct("<QI3s?")
SIGHTING_BYTES = _SIGHTING.size


class Seen(bytes, Enum):
    """The ways in which an id can have been seen. Each is remembered apart, by network and group."""

    PRODUCT = b"p"
    NOTICE = b"n"
    CACHED = b"c"
    CHUNKED = b"l"  # The digest of a large product, which leads to its chunks.
    BATCH = b"b"
    ECHOED = b"e"  # Published here after another origin's copy had arrived.


class Sighting(Struct, frozen=True):
    position: int
    sealed: int
    source: bytes
    own: bool


class Ids:
    def __init__(self, history: History) -> None:
        self.history = history
        self.lost: Collection[int] = ()
        """Damaged positions. What lay there counts as never seen."""

    def find(self, seen: Seen, network: bytes, group: str, ids: bytes) -> dict[int, Sighting]:
        if not (found := self.history.find(_scope(seen, network, group), ids)):
            return {}
        sightings = {index: read_sighting(value) for index, value in found.items()}
        if self.lost:
            return {index: each for index, each in sightings.items() if each.position not in self.lost}
        return sightings

    def position(self, seen: Seen, network: bytes, group: str, key: bytes) -> int | None:
        found = self.find(seen, network, group, key)
        return found[0].position if found else None

    def duplicates(self, seen: Seen, network: bytes, origin: bytes, bundle: Bundle) -> set[int]:
        if not (sightings := self.find(seen, network, bundle.columns.id_space, bundle.columns.all_ids)):
            return set()
        return {index for index, earlier in sightings.items() if repeats(earlier, origin, bundle)}

    def add(self, entry: Entry, position: int) -> None:
        value, columns = sighting_of(entry, position), entry.bundle.columns
        for seen, ids in sightings_in(entry):
            space = columns.group if seen in (Seen.CHUNKED, Seen.BATCH) else columns.id_space
            self.add_keys(seen, entry.network, space, ids, value)

    def add_keys(self, seen: Seen, network: bytes, group: str, keys: bytes, sighting: Sighting) -> None:
        values = _SIGHTING.pack(*astuple(sighting)) * (len(keys) // ID_BYTES)
        self.history.add(_scope(seen, network, group), keys, values)


def sightings_in(entry: Entry) -> Iterator[tuple[Seen, bytes]]:
    columns = entry.bundle.columns
    present: Sequence[int] = entry.bundle.present
    if present:
        yield Seen.CACHED if entry.cached else Seen.PRODUCT, ids_at(columns.all_ids, present)
    if present and entry.bundle.large:
        yield Seen.CHUNKED, columns.digests
    if entry.listed:
        yield Seen.NOTICE, ids_at(columns.all_ids, entry.listed)
    if entry.batch:
        yield Seen.BATCH, entry.batch


def sighting_of(entry: Entry, position: int) -> Sighting:
    sealed = int(entry.bundle.header.sealed) % 2**32
    return Sighting(position, sealed, _source(entry.origin, entry.bundle), bool(entry.batch))


def repeats(earlier: Sighting, origin: bytes, bundle: Bundle) -> bool:
    """Whether a relayed product is a second copy of one with the same id.

    An origin that has forgotten an id may rightly publish it anew. A quiet site that remembers for months
    must not drop that, so only another origin's copy, sealed at about the same time, counts.
    """
    near = abs(int(bundle.header.sealed) % 2**32 - earlier.sealed) < limits.DUPLICATE_WINDOW
    return near and earlier.source != _source(origin, bundle)


def read_sighting(value: bytes) -> Sighting:
    return Sighting(*_SIGHTING.unpack(value))


def _source(origin: bytes, bundle: Bundle) -> bytes:
    return xxh3_64_digest(origin, bundle.first >> EPOCH_SHIFT)[:3]


def _scope(seen: Seen, network: bytes, group: str) -> bytes:
    return seen + network + group.encode()
