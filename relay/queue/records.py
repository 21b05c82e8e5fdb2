"""The record: the unit of the queue, the spool and the archive. It has its position, and checksums."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, TypeAlias

from xxhash import xxh3_64_intdigest as checksum

from relay import limits
from relay.product import Buffer

MARKER_BYTES = 8

_GUARD = struct.Struct(f"<{MARKER_BYTES}sQ")
_FIELDS = struct.Struct("<QIIQIIQdd")
HEADER_BYTES = _GUARD.size + _FIELDS.size

Read: TypeAlias = Callable[[int, int], bytes]
"""Takes an offset and a length."""


class Kind(IntEnum):
    ENTRY = 1
    CHUNK = 2
    FACT = 3


class Record(NamedTuple):
    position: int
    """How many bytes the queue had taken before it. Positions only rise, and serve as sequence numbers."""
    meta_length: int
    body_length: int
    body_checksum: int
    kind: int
    epoch: int
    ordinal: int
    """How many products the queue had taken before it."""
    received: float
    latest: float
    """The highest `received` so far, which can be searched even if the clock has stepped back."""
    meta: bytes
    body: bytes = b""

    @property
    def length(self) -> int:
        return HEADER_BYTES + self.meta_length + self.body_length

    @property
    def end(self) -> int:
        return self.position + self.length


def encode_start(marker: bytes, position: int, meta: bytes, body: Buffer, *fields: float) -> bytes:
    """All of a record but its body. `fields` run from `kind` to `latest`."""
    guarded = _FIELDS.pack(position, len(meta), len(body), checksum(body), *fields) + meta
    return _GUARD.pack(marker, checksum(guarded)) + guarded


def encode_again(marker: bytes, record: Record) -> tuple[bytes, bytes]:
    """The bytes of a record that was read with its body."""
    return encode_start(marker, record.position, record.meta, record.body, *record[4:9]), record.body


def decode(read: Read, offset: int, with_body: bool) -> Record | None:
    """The record at an offset, or None if what is there fails its checks.

    It is copied before it is checked, so a writer that overtakes the reader is always noticed.
    """
    header = read(offset, HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        return None
    fields = _FIELDS.unpack_from(header, _GUARD.size)
    _, meta_length, body_length, body_checksum = fields[:4]
    if meta_length + body_length > limits.RECORD_BYTES:
        return None
    meta = read(offset + HEADER_BYTES, meta_length)
    if checksum(header[_GUARD.size :] + meta) != _GUARD.unpack_from(header)[1]:
        return None
    body = read(offset + HEADER_BYTES + meta_length, body_length) if with_body else b""
    if with_body and checksum(body) != body_checksum:
        return None
    return Record._make((*fields, meta, body))


@contextmanager
def reading(path: Path) -> Iterator[Read]:
    with path.open("rb", buffering=0) as file:
        yield lambda offset, length: os.pread(file.fileno(), length, offset)


def scan(read: Read, offset: int, marker: bytes) -> Iterator[tuple[int, Record]]:
    """The records of a file with their offsets and without their bodies, passing over damage."""
    while True:
        if record := decode(read, offset, with_body=False):
            if not read(offset + record.length - 1, 1):
                return
            yield offset, record
            offset += record.length
        elif len(window := read(offset + 1, limits.CHUNK_BYTES)) >= HEADER_BYTES:
            found = window.find(marker)
            offset += 1 + (found if found >= 0 else len(window) - len(marker))
        else:
            return
