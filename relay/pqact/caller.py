"""The child process in which a PYTHON rule's function runs, so that it can hang or crash on its own.

It answers each product with a dot. At an error it says why and ends, which keeps the rest in order.
"""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from relay import limits
from relay.product import Buffer, Product

DONE = b"."
_LENGTH_BYTES = 4
_LONGEST_COMPLAINT = 1000


def dump_header(product: Product) -> list[Any]:
    fields = [getattr(product, field) for field in product.__struct_fields__[:-1]]
    return [dict(field) if field is product.attributes else field for field in fields]


def load_header(fields: list[Any], content: Callable[[], Iterable[Buffer]]) -> Product:
    values: list[Any] = [*(tuple(field) if isinstance(field, list) else field for field in fields), content]
    return Product(*values)


def request(product: Product, args: Sequence[str]) -> Iterator[Buffer]:
    header = json.dumps([dump_header(product), product.size, args]).encode()
    yield len(header).to_bytes(_LENGTH_BYTES) + header
    yield from product.chunks()


def _read(descriptor: int, length: int) -> Iterator[bytes]:
    """Never more than is asked for, because the engine takes what has been read as begun."""
    while length:
        if not (piece := os.read(descriptor, min(length, limits.CHUNK_BYTES))):
            raise EOFError
        length -= len(piece)
        yield piece


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    offset = 0
    while file.seek(offset) == offset and (piece := file.read(limits.CHUNK_BYTES)):
        offset += len(piece)
        yield piece


def _requests(descriptor: int) -> Iterator[tuple[Product, list[str]]]:
    with suppress(EOFError):
        while True:
            length = int.from_bytes(b"".join(_read(descriptor, _LENGTH_BYTES)))
            header, size, args = json.loads(b"".join(_read(descriptor, length)))
            if size <= limits.CHUNK_BYTES:
                yield load_header(header, list(_read(descriptor, size)).copy), args
                continue
            with SpooledTemporaryFile(limits.CHUNK_BYTES) as file:
                for piece in _read(descriptor, size):
                    file.write(piece)
                yield load_header(header, partial(_pieces, file)), args


def _main(target: str, directory: str) -> None:
    # The function's own reading and printing must not disturb the conversation.
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.append(directory)
    module, _, name = target.partition(":")
    try:
        function = getattr(import_module(module), name)
        for product, args in _requests(requests):
            function(product, *args)
            sys.stdout.flush()
            with suppress(BrokenPipeError):
                os.write(answers, DONE)
    except Exception as error:  # noqa: BLE001 (whatever the function raises is reported as its failure)
        place = traceback.extract_tb(error.__traceback__)[-1]
        complaint = f"raised {error!r} at {place.filename}:{place.lineno}"
        os.write(answers, complaint.encode(errors="replace")[:_LONGEST_COMPLAINT])
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
