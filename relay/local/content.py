"""Reading what a publisher is given: a small product into memory, a large one as a file to read twice."""

import io
import os
import stat
from typing import BinaryIO, TypeAlias

from relay import limits
from relay.errors import RelayError
from relay.product import Buffer
from relay.words import format_size

Content: TypeAlias = Buffer | os.PathLike[str] | BinaryIO


def load(content: Content) -> bytes | BinaryIO:
    """A file that is returned is the caller's to close."""
    if isinstance(content, bytes | bytearray | memoryview):
        data = bytes(content)
        return data if len(data) <= limits.CHUNK_BYTES else io.BytesIO(data)
    if isinstance(content, str):
        raise TypeError("data must be bytes, a Path or a binary file. For text, pass text.encode().")
    if not isinstance(content, os.PathLike):
        return _copied(content, limits.CHUNK_BYTES)
    file = open(content, "rb", buffering=0)  # noqa: SIM115
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size > limits.CHUNK_BYTES:
        return file
    with file:
        return _copied(file, status.st_size)


def _copied(source: BinaryIO, expected: int) -> bytes | BinaryIO:
    data = source.read(expected + 1)
    while len(data) <= limits.CHUNK_BYTES and (more := source.read(io.DEFAULT_BUFFER_SIZE)):
        data += more
    if len(data) <= limits.CHUNK_BYTES:
        return data
    from tempfile import TemporaryFile

    copy = TemporaryFile()  # noqa: SIM115
    while data:
        copy.write(data)
        check_size(copy.tell())
        data = source.read(limits.MIB)
    return copy


def check_size(size: int) -> None:
    if size > limits.PRODUCT_BYTES:
        raise RelayError(f"A product may have at most {format_size(limits.PRODUCT_BYTES)}. Split it.")
