"""Reading what a publisher is given: a small product into memory, a large one as a file to read twice."""

import errno
import io
import os
import stat
from typing import BinaryIO

from relay import limits
from relay.errors import RelayError
from relay.product import Buffer
from relay.words import format_size

type Content = Buffer | os.PathLike[str] | BinaryIO


def load(content: Content) -> bytes | BinaryIO:
    """A file that is returned is the caller's to close."""
    if hasattr(content, "__fspath__"):
        return _read(os.fspath(content))
    if isinstance(content, bytes | bytearray | memoryview):
        data = bytes(content)
        return data if len(data) <= limits.CHUNK_BYTES else io.BytesIO(data)
    if isinstance(content, str):
        raise TypeError("data must be bytes, a Path or a binary file. For text, pass text.encode().")
    return _copied(content)


def _read(path: str) -> bytes | BinaryIO:
    """A file object would double the cost of a small file."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status, start = os.fstat(descriptor), b""
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if stat.S_ISREG(status.st_mode):
            if status.st_size > limits.CHUNK_BYTES:
                return open(os.dup(descriptor), "rb", buffering=0)
            if len(start := os.read(descriptor, status.st_size + 1)) == status.st_size:
                return start
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return _copied(file, start)
    finally:
        os.close(descriptor)


def _copied(source: BinaryIO, data: bytes = b"") -> bytes | BinaryIO:
    while len(data) <= limits.CHUNK_BYTES and (more := source.read(limits.CHUNK_BYTES + 1)):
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
