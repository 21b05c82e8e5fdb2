"""`relay insert`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import click

from relay.cli.common import (
    json_option,
    network_option,
    print_json,
    say,
    say_published,
    site_option,
    wmo_option,
)
from relay.errors import RelayError
from relay.local.content import Content, load
from relay.local.inlet import Receipt
from relay.product import parse_group
from relay.site.publisher import Publisher
from relay.words import format_size, printable

_PROGRESS_INTERVAL = 1.0


@click.command()
@click.argument("sources", metavar="FILE|DIR|- ...", nargs=-1, required=True)
@click.option("-g", "--group", required=True, help="The group to publish to, like wx.text.")
@click.option("-n", "--name", help="The product's name. Default: the file's own, or its path below DIR.")
@wmo_option
@network_option
@json_option
@site_option
def insert(
    sources: tuple[str, ...], group: str, name: str | None, wmo: bool, network: str | None, as_json: bool
) -> None:
    """Publish files, whole directories, or standard input.

    Each id is printed once its product is on disk. This works whether or not relayd is running.

    \b
    Examples:
      relay insert -g wx.model.wrf output/
      relay insert -g wx.text --wmo bulletins/
      date | relay insert -g wx.test -n hello -
    """
    group = parse_group(group)
    for source in sources:
        if source != "-" and not os.path.exists(source):
            raise RelayError(f"There is no file or directory {source!r}. Nothing was inserted.")
    if name is not None and wmo:
        raise RelayError("--name and --wmo both give the name. Leave one out.")
    is_single = len(sources) == 1 and not os.path.isdir(sources[0])
    if name is not None and not is_single:
        raise RelayError(
            "--name is for one file. Insert the others separately, or let them keep their names."
        )

    def print_receipt(receipt: Receipt) -> None:
        if as_json:
            print_json(receipt._asdict())
        else:
            sys.stdout.write(
                f"{receipt.id}  {printable(receipt.name)}{'  (duplicate)' * receipt.duplicate}\n"
            )

    failures: list[OSError] = []
    unnamed = 0
    with Publisher(network=network, on_receipt=print_receipt, on_progress=_Progress()) as publisher:
        put = publisher.publish if is_single else publisher.send
        for own_name, content in _products(sources, failures):
            try:
                if wmo:
                    unnamed += not _send_bulletin(publisher, group, own_name, content)
                else:
                    put(group, own_name if name is None else name, content)
            except (FileNotFoundError, PermissionError) as error:
                failed_file = os.fspath(error.filename or "")
                if not isinstance(content, os.PathLike) or failed_file != os.fspath(content):
                    raise
                failures.append(error)
    networks = f" in {' and '.join(publisher.networks)}" * bool(publisher.networks)
    say_published(publisher.published, publisher.duplicates, f" to {group}{'.*' * wmo}{networks}")
    for failure in failures:
        say(f"Could not read {failure.filename}: {failure.strerror}.")
    sys.exit(bool(failures or unnamed))


def _send_bulletin(publisher: Publisher, prefix: str, label: str, content: Content) -> bool:
    from relay.site.watching.reading import summarise
    from relay.wmo import parse_heading

    loaded = load(content)
    with nullcontext() if isinstance(loaded, bytes) else loaded:
        reading = summarise(loaded)
        try:
            heading = parse_heading(reading.head)
        except RelayError as error:
            say(f"Could not publish {label}: {error}.")
            return False
        publisher.send(heading.group(prefix), heading.name, reading.content, key=heading.key(reading.digest))
    return True


def _products(sources: tuple[str, ...], failures: list[OSError]) -> Iterator[tuple[str, Content]]:
    for source in sources:
        if source == "-":
            yield "stdin", sys.stdin.buffer
        elif os.path.isdir(source):
            yield from _walk(source, "", failures, above=frozenset())
        else:
            yield os.path.basename(source), Path(source)


def _walk(
    directory: str, prefix: str, failures: list[OSError], above: frozenset[str]
) -> Iterator[tuple[str, Content]]:
    """The files below a directory, in the order of their names. Links are followed, but not in circles."""
    if (real := os.path.realpath(directory)) in above:
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        failures.append(error)
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", failures, above | {real})
        elif entry.is_file():
            yield prefix + entry.name, entry
        else:
            failures.append(OSError(0, "it is not a regular file", entry.path))


class _Progress:
    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()

    def __call__(self, sent: int) -> None:
        now = time.monotonic()
        on_terminal = sys.stderr.isatty()
        if now > self._shown + _PROGRESS_INTERVAL * (1 if on_terminal else 5):
            self._shown = now
            line = f"{format_size(sent)} so far, at {format_size(sent / (now - self._started))}/s"
            sys.stdout.flush()
            click.echo(f"\x1b[K{line}\r" if on_terminal else f"{line}\n", err=True, nl=False)
