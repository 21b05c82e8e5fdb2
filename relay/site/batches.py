"""Gathering a publisher's products into requests: small ones together, a large one chunk by chunk."""

import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from relay import limits
from relay.codec.bundle import AttributeMap, Columns
from relay.codec.records import convert
from relay.errors import Refusal, RelayError
from relay.product import Attributes, Buffer, chunk_hash, content_digest, keyed_id, large_digest
from relay.site import control
from relay.words import format_size

_ROW_BYTES = 48


class Batch:
    def __init__(self, group: str, network: str | None) -> None:
        self.group = group
        self.names: list[bytes] = []
        self.weight = 0
        self._network = network
        self._token = os.urandom(16)
        self._group_bytes = group.encode()
        self._bodies: list[bytes] = []
        self._sizes: list[int] = []
        self._created: list[float] = []
        self._digests: list[bytes] = []
        self._keyed_ids: dict[int, bytes] = {}
        self._attributes: dict[int, AttributeMap] = {}
        self._chunk_hashes = b""
        self._large: tuple[BinaryIO, int] | None = None

    def has_room(self, size: int) -> bool:
        return len(self.names) < limits.BUNDLE_PRODUCTS and self.weight + size <= limits.BUNDLE_BYTES

    def add(
        self,
        name: bytes,
        data: bytes,
        created: float | None,
        key: bytes | None,
        attributes: Attributes | None,
    ) -> None:
        self._add_row(
            name, len(data), content_digest(self._group_bytes, name, data), created, key, attributes
        )
        self._bodies.append(data)

    def add_large(
        self,
        name: bytes,
        file: BinaryIO,
        created: float | None,
        key: bytes | None,
        attributes: Attributes | None,
    ) -> None:
        """The file is read again when it is sent, and closed by `close`."""
        start = file.tell()
        size = file.seek(0, os.SEEK_END) - start
        self._large = file, start
        if size > limits.PRODUCT_BYTES:
            raise too_big()
        self._chunk_hashes = b"".join(map(chunk_hash, self._chunks(size)))
        self._add_row(
            name, size, large_digest(self._group_bytes, name, self._chunk_hashes), created, key, attributes
        )

    def _add_row(
        self,
        name: bytes,
        size: int,
        digest: bytes,
        created: float | None,
        key: bytes | None,
        attributes: Attributes | None,
    ) -> None:
        if len(name) > limits.NAME_BYTES:
            raise RelayError(f"A name of {len(name)} bytes is too long. The limit is {limits.NAME_BYTES}.")
        if created is None:
            created = time.time()
        elif not 0 <= created <= 2**35:
            raise RelayError(f"{created} is not a creation time. Give Unix seconds.")
        if attributes:
            self._attributes[len(self.names)] = _checked(attributes)
            self.weight += len(attributes) * 8 * limits.ATTRIBUTE_LENGTH
        if key is not None:
            self._keyed_ids[len(self.names)] = keyed_id(self._group_bytes, key)
        self.names.append(name)
        self._sizes.append(size)
        self._created.append(created)
        self._digests.append(digest)
        self.weight += size + len(name) + _ROW_BYTES

    def _chunks(self, size: int) -> Iterator[bytes]:
        assert self._large
        file, start = self._large
        file.seek(start)
        for offset in range(0, size, limits.CHUNK_BYTES):
            yield file.read(min(limits.CHUNK_BYTES, size - offset))

    def requests(self) -> Iterator[tuple[control.Publish | control.Upload, Buffer]]:
        rows = range(len(self.names))
        columns = Columns(
            self.group,
            self.names,
            self._sizes,
            self._created,
            b"".join(self._digests),
            b"".join(self._keyed_ids.get(row, self._digests[row]) for row in rows)
            if self._keyed_ids
            else b"",
            [self._attributes.get(row, {}) for row in rows] if self._attributes else [],
            self._chunk_hashes,
        )
        yield control.Publish(self._token, self._network, columns), b"".join(self._bodies)
        if self._large:
            yield from ((control.Upload(), chunk) for chunk in self._chunks(self._sizes[0]))

    def close(self) -> None:
        if self._large:
            self._large[0].close()


def too_big() -> RelayError:
    return RelayError(f"A product may have at most {format_size(limits.PRODUCT_BYTES)}. Split it.")


def _checked(attributes: Attributes) -> AttributeMap:
    try:
        return convert(dict(attributes), AttributeMap)
    except Refusal:
        raise RelayError(
            f"A product takes up to {limits.ATTRIBUTES} attributes. Their keys are text, and their values "
            f"are 64-bit integers, or text of length {limits.ATTRIBUTE_LENGTH} at most."
        ) from None
