"""Making products of files, as LDM's pqinsert and ldmsend do."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.gateways.ldm.protocol.messages import Info
from relay.local.content import check_size, load
from relay.product import encode_name
from relay.reports import log

BAD_FILE = 3
"""The exit status after a file that could not be used."""

_md5 = partial(hashlib.md5, usedforsecurity=False)


class Labels(NamedTuple):
    """What the command line says of the products."""

    feedtype: int
    origin: str
    first_sequence: int = 0
    identifier: str | None = None
    signs_identifier: bool = False


class Files:
    """With no paths, the one product is standard input."""

    def __init__(self, paths: Sequence[str], labels: Labels) -> None:
        self.failed = False
        self._paths = paths
        self._labels = labels

    def __iter__(self) -> Iterator[tuple[Info, bytes | BinaryIO]]:
        """A large product is an open file, which the caller must close."""
        for count, path in enumerate(self._paths or [None]):
            try:
                yield self._read(path, (self._labels.first_sequence + count) & 0xFFFFFFFF)
            except (OSError, RelayError) as error:
                self.failed = True
                cause = f"{error.strerror}." if isinstance(error, OSError) else error
                log.error("Skipped %s: %s", "standard input" if path is None else path, cause)

    def _read(self, path: str | None, sequence: int) -> tuple[Info, bytes | BinaryIO]:
        labels, identifier = self._labels, self._identifier(path, sequence)
        body = load(sys.stdin.buffer if path is None else Path(path))
        if not (size := len(body) if isinstance(body, bytes) else body.seek(0, os.SEEK_END)):
            raise RelayError("It is empty. Check what made it.")
        check_size(size)
        signature = _signature_for(identifier if labels.signs_identifier else body)
        origin = encode_name(labels.origin)
        return Info(time.time(), signature, origin, labels.feedtype, sequence, identifier, size), body

    def _identifier(self, path: str | None, sequence: int) -> bytes:
        if (text := self._labels.identifier) is None:
            text = "STDIN" if path is None else path
        elif len(self._paths) > 1:
            text = f"{text}.{sequence}"
        if len(identifier := encode_name(text)) > limits.LDM_IDENTIFIER_BYTES:
            raise RelayError(f"Its identifier is over {limits.LDM_IDENTIFIER_BYTES} bytes. Shorten it.")
        return identifier


def _signature_for(body: bytes | BinaryIO) -> bytes:
    if isinstance(body, bytes):
        return _md5(body).digest()
    hasher = _md5()
    for piece in pieces(body):
        hasher.update(piece)
    return hasher.digest()


def pieces(body: bytes | BinaryIO) -> Iterator[bytes]:
    if isinstance(body, bytes):
        yield body
    else:
        body.seek(0)
        yield from iter(partial(body.read, limits.LDM_BUFFER_BYTES), b"")
