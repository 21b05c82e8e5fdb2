"""`relay encode` and `relay decode`."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from io import UnsupportedOperation
from pathlib import Path
from typing import IO

import click

from relay.codec import textsafe
from relay.errors import RelayError
from relay.files import replacing

Codec = Callable[[Iterable[bytes]], Iterator[bytes]]

_source_argument = click.argument("source", metavar="[FILE]", type=click.File("rb"), default="-")
_output_option = click.option(
    "-o",
    "--output",
    metavar="OUT",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    default="-",
    help="Write to OUT, not standard output. OUT appears only when whole.",
)


@click.command()
@_source_argument
@_output_option
def encode(source: IO[bytes], output: str) -> None:
    """Turn any data into text that survives news and mail.

    Reads FILE, or standard input. The result is 8-bit text, at most 2% plus 128 bytes larger.

    \b
    Example:
      relay encode gfs.grib2 -o gfs.txt
    """
    _convert(textsafe.encode, source, output)


@click.command()
@_source_argument
@_output_option
def decode(source: IO[bytes], output: str) -> None:
    """Check and restore data from 'relay encode'.

    Reads FILE, or standard input. Text around the encoded part, such as mail headers, is skipped.
    Several encodings are decoded one after another into the same output.

    \b
    Example:
      relay decode article.txt -o gfs.grib2
    """
    _convert(textsafe.decode, source, output)


def _convert(codec: Codec, source: IO[bytes], output: str) -> None:
    chunks = iter(partial(source.read, textsafe.BLOCK_SIZE), b"")
    with _open_output(output, source) as sink:
        for chunk in codec(chunks):
            sink.write(chunk)
            sink.flush()


def _open_output(output: str, source: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if output == "-":
        stdout = click.open_file("-", "wb")
        if _same_regular_file(source, stdout):
            raise RelayError("Standard output is the input file. Use -o to convert a file in place.")
        return nullcontext(stdout)
    path = Path(output)
    if path.exists() and not path.is_file():
        # Renaming over a device or a named pipe would destroy it.
        return path.open("wb")
    return replacing(path)


def _same_regular_file(first: IO[bytes], second: IO[bytes]) -> bool:
    try:
        status = os.fstat(first.fileno())
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(second.fileno()))
    except UnsupportedOperation:
        return False
