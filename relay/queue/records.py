"""The record: the unit of the queue, the spool and the archive. It has its position, and checksums."""

import errno
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from relay import limits
from relay.product import Buffer

MARKER_BYTES = 8

_GUARD = struct.Struct(f"<{MARKER_BYTES}sQ")
_FIELDS = struct.Struct("<QIIQIIQdd")
HEADER_BYTES = _GUARD.size + _FIELDS.size
_FIRST_READ = 4096  # A small record is then read by one call.

type Read = Callable[[int, int], bytes]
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
    start = read(offset, _FIRST_READ)
    if len(start) < HEADER_BYTES:
        return None
    fields = _FIELDS.unpack_from(start, _GUARD.size)
    _, meta_length, body_length, body_checksum = fields[:4]
    if meta_length + body_length > limits.RECORD_BYTES:
        return None
    middle = HEADER_BYTES + meta_length
    end = middle + body_length * with_body
    if middle > len(start):
        start += read(offset + len(start), middle - len(start))
    if checksum(start[_GUARD.size : middle]) != _GUARD.unpack_from(start)[1]:
        return None
    meta = start[HEADER_BYTES:middle]
    body = start[middle:end] if end <= len(start) else read(offset + middle, end - middle)
    if with_body and checksum(body) != body_checksum:
        return None
    return Record._make((*fields, meta, body))


def read_at(descriptor: int, offset: int, length: int) -> bytes:
    """What the disk cannot read comes back as zeros, which fail the checks like any other damage."""
    try:
        return os.pread(descriptor, length, offset)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return bytes(max(0, min(length, os.fstat(descriptor).st_size - offset)))


def erase(descriptor: int, offset: int) -> None:
    os.pwrite(descriptor, bytes(_GUARD.size), offset)


@contextmanager
def reading(path: Path) -> Iterator[Read]:
    with path.open("rb", buffering=0) as file:
        yield partial(read_at, file.fileno())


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
