"""Gathering a publisher's products into requests: small ones together, a large one chunk by chunk."""

import io
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from relay import limits
from relay.codec.bundle import AttributeMap, Columns
from relay.codec.records import Record, convert
from relay.errors import Refusal, RelayError
from relay.local import control
from relay.local.content import check_size
from relay.product import Attributes, Buffer, chunk_hash, chunks_of, content_digest, keyed_id, large_digest

type Details = tuple[float | None, bytes | None, Attributes | None]
"""A product's creation time, key and attributes."""

_ROW_BYTES = 64


class GivenId(bytes):
    """A key that is the id itself, so that a copy through a gateway and one from a peer are one product."""


class _Attributes(Record):
    """msgspec remembers how to check a record. It would analyse a bare type anew for each product."""

    values: AttributeMap


class Batch:
    def __init__(self, group: str, network: str | None, scope: str = "", *, relayed: bool = False) -> None:
        self._relayed = relayed
        self.group = group
        self._scope = scope
        self.names: list[bytes] = []
        self.weight = 0
        self.opened = time.monotonic()
        self._network = network
        self._token = os.urandom(16)
        self._group_bytes = group.encode()
        self._key_space = (scope or group).encode()
        self._bodies: list[bytes] = []
        self._sizes: list[int] = []
        self._created: list[float] = []
        self._digests: list[bytes] = []
        self._keyed_ids: dict[int, bytes] = {}
        self._attributes: dict[int, AttributeMap] = {}
        self._keys: dict[str, object] = {}
        self._chunk_hashes = b""
        self._large: BinaryIO | None = None

    def has_room(self, size: int, attributes: Attributes | None = None) -> bool:
        if attributes and len(self._keys.keys() | attributes) > limits.ATTRIBUTES:
            return False
        return len(self.names) < limits.BUNDLE_PRODUCTS and self.weight + size <= limits.BUNDLE_BYTES

    def add(self, name: bytes, data: bytes, details: Details) -> None:
        self._add_row(name, len(data), content_digest(self._group_bytes, name, data), details)
        self._bodies.append(data)

    def add_large(self, name: bytes, file: BinaryIO, details: Details) -> None:
        """The file is read again when it is sent, and closed by `close`."""
        self._large = file
        check_size(size := file.seek(0, os.SEEK_END))
        self._chunk_hashes = b"".join(map(chunk_hash, _chunks(file, size)))
        self._add_row(name, size, large_digest(self._group_bytes, name, self._chunk_hashes, size), details)

    def _add_row(self, name: bytes, size: int, digest: bytes, details: Details) -> None:
        created, key, attributes = details
        if len(name) > limits.NAME_BYTES:
            raise RelayError(f"A name of {len(name)} bytes is too long. The limit is {limits.NAME_BYTES}.")
        if created is None:
            created = time.time()
        elif not 0 <= created <= 2**35:
            raise RelayError(f"{created} is not a creation time. Give Unix seconds.")
        if attributes:
            self._attributes[len(self.names)], weight = _checked(attributes)
            self._keys |= attributes
            self.weight += weight
        if key is not None:
            is_id = isinstance(key, GivenId)
            self._keyed_ids[len(self.names)] = key if is_id else keyed_id(self._key_space, key)
        self.names.append(name)
        self._sizes.append(size)
        self._created.append(float(created))
        self._digests.append(digest)
        self.weight += size + len(name) + _ROW_BYTES

    def requests(self) -> Iterator[tuple[control.Publish | control.Upload, Buffer]]:
        rows = range(len(self.names))
        attributes = [self._attributes.get(row, {}) for row in rows] if self._keys else []
        columns = Columns(
            self.group,
            self.names,
            self._sizes,
            self._created,
            b"".join(self._digests),
            b"".join(self._keyed_ids.get(row, self._digests[row]) for row in rows)
            if self._keyed_ids
            else b"",
            {key: [each.get(key) for each in attributes] for key in self._keys},
            self._chunk_hashes,
            self._scope,
        )
        yield control.Publish(self._token, self._network, columns, self._relayed), b"".join(self._bodies)
        if self._large:
            yield from ((control.Upload(), chunk) for chunk in _chunks(self._large, self._sizes[0]))

    def close(self) -> None:
        if self._large:
            self._large.close()


def _chunks(file: BinaryIO, size: int) -> Iterator[Buffer]:
    if isinstance(file, io.BytesIO):
        return chunks_of(file.getvalue())  # This copies nothing.
    file.seek(0)
    starts = range(0, size, limits.CHUNK_BYTES)
    return (file.read(min(limits.CHUNK_BYTES, size - start)) for start in starts)


def _checked(attributes: Attributes) -> tuple[AttributeMap, int]:
    """A copy, and the most bytes that it takes as CBOR, which is within two an item of MessagePack."""
    try:
        values = convert((dict(attributes),), _Attributes).values
        return values, len(msgspec.msgpack.encode(values)) + 2 * len(values)
    except Refusal, UnicodeEncodeError:
        raise RelayError(
            f"A product takes up to {limits.ATTRIBUTES} attributes. Their keys are text, and their values "
            f"are 64-bit integers, or text of length {limits.ATTRIBUTE_LENGTH} at most."
        ) from None
