"""`relay encode` and `relay decode`."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from io import UnsupportedOperation
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relay.cli.common import open_output, output_option
from relay.codec import textsafe
from relay.errors import DamagedError, RelayError
from relay.words import printable

if TYPE_CHECKING:
    from relay.gateways.nntp.saved import Collection
    from relay.product import Buffer, Product

_SOURCE = click.Path(exists=True, dir_okay=False, allow_dash=True)


@click.command()
@click.argument("source", metavar="[FILE]", type=_SOURCE, default="-")
@output_option
def encode(source: str, output: str) -> None:
    """Turn any data into text that survives news and mail.

    Reads FILE, or standard input. The result is 8-bit text, at most 2% plus 128 bytes larger.

    \b
    Example:
      relay encode gfs.grib2 -o gfs.txt
    """
    _write(textsafe.encode(_chunks(source)), [source], output)


@click.command()
@click.argument("sources", metavar="[FILE]...", nargs=-1, type=_SOURCE)
@output_option
@click.option(
    "--to",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the product in each news article to DIR/GROUP/NAME.",
)
def decode(sources: tuple[str, ...], output: str, folder: Path | None) -> None:
    """Check and restore data from 'relay encode', or products from saved news articles.

    Reads each FILE, or standard input. Text around the encoded part, such as mail headers, is skipped.
    The parts of a product may come in any order. Without --to, everything goes into the same output.

    \b
    Example:
      relay decode article.txt -o gfs.grib2
      relay decode saved/* --to data
    """
    sources = sources or ("-",)
    if not folder:
        contents = (each if isinstance(each, Iterator) else each.chunks() for each in _decoded(sources))
        return _write(chain.from_iterable(contents), sources, output)
    if output != "-":
        raise click.UsageError("Give either -o or --to.")
    from relay.reader.folder import Folder

    files = Folder(folder)
    for each in _decoded(sources):
        if isinstance(each, Iterator):
            raise RelayError(
                "This text is not from a news article, so its data has no name. Use -o, not --to."
            )
        click.echo(printable(files.write(each)))
    return files.sync()


def _chunks(source: str) -> Iterator[bytes]:
    with click.open_file(source, "rb") as file:
        yield from iter(partial(file.read, textsafe.BLOCK_SIZE), b"")


def _decoded(sources: Sequence[str]) -> Iterator[Product | Iterator[bytes]]:
    """Each product once it is whole, and the blocks of each encoding that has no label."""
    with ExitStack() as cleanup:
        articles = None
        for source in sources:
            shown = source if len(sources) > 1 else ""
            with _naming(shown):
                for label, blocks in textsafe.encodings(_chunks(source)):
                    if not label:
                        yield _named_blocks(blocks, shown)
                    elif product := (articles := articles or _collection(cleanup)).add_text(label, blocks):
                        yield product
        if articles:
            articles.check_finished()


def _collection(cleanup: ExitStack) -> Collection:
    """Importing this takes longer than decoding 10 MB."""
    from tempfile import SpooledTemporaryFile

    from relay.gateways.nntp.saved import Collection

    return Collection(cleanup.enter_context(SpooledTemporaryFile(textsafe.BLOCK_SIZE)))


def _named_blocks(blocks: Iterator[bytes], source: str) -> Iterator[bytes]:
    with _naming(source):
        yield from blocks


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise DamagedError(f"{source}: {error}" if source else str(error)) from None


def _write(chunks: Iterable[Buffer], sources: Sequence[str], output: str) -> None:
    if output == "-" and any(map(_is_standard_output, sources)):
        raise RelayError("Standard output is the input file. Use -o to convert a file in place.")
    with open_output(output) as sink:
        for chunk in chunks:
            sink.write(chunk)
            sink.flush()


def _is_standard_output(source: str) -> bool:
    try:
        status = os.stat(sys.stdin.fileno() if source == "-" else source)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(sys.stdout.fileno()))
    except UnsupportedOperation:
        return False
