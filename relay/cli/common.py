"""Options and output that several commands share."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any

import click

from relay.errors import RelayError
from relay.words import counted, format_size, format_time, parse_duration, parse_time, printable

if TYPE_CHECKING:
    from relay.product import Product
    from relay.subscriptions.patterns import Patterns


class _Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except RelayError as error:
            self.fail(str(error), param, ctx)


TIME = _Parsed("time", parse_time)
DURATION = _Parsed("duration", parse_duration)


def _choose_site(context: click.Context, option: click.Parameter, directory: str | None) -> None:
    if directory:
        os.environ["RELAY_SITE"] = directory


site_option = click.option(
    "--site",
    metavar="DIR",
    expose_value=False,
    callback=_choose_site,
    help="The site's directory. Default: RELAY_SITE, or else your data directory.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
network_option = click.option("--network", metavar="NAME", help="Which network, if the site is in several.")
expires_option = click.option(
    "--expires", type=DURATION, default="1y", help="How long it lasts. Default: 1y."
)
wmo_option = click.option(
    "--wmo", is_flag=True, help="Take each name, and a group below GROUP, from the WMO heading."
)
output_option = click.option(
    "-o",
    "--output",
    metavar="OUT",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    default="-",
    help="Write to OUT, not standard output. OUT appears only when whole.",
)


def say(sentence: str) -> None:
    """Remarks go to standard error, which leaves standard output to results."""
    click.echo(printable(sentence), err=True)


def start_logging(*, verbose: bool, as_json: bool = False) -> None:
    import logging

    from relay.logs import start_log

    if verbose:
        start_log(as_json=as_json)
    else:
        logging.basicConfig(format="relay: %(message)s", level=logging.WARNING)


def print_json(value: Any) -> None:
    """In printable ASCII, so that no name can break a line or steer a terminal."""
    import msgspec

    try:
        spaced = msgspec.json.format(msgspec.json.encode(value), indent=0)
        line = spaced.decode("ascii").replace("\x7f", "\\u007f")
    except UnicodeError:
        import json

        line = json.dumps(msgspec.to_builtins(value))
    sys.stdout.write(line + "\n")


def print_product(product: Product, as_json: bool, **extra: Any) -> None:
    if as_json:
        print_json(product.as_dict() | extra)
    else:
        marks = "  (on demand)" * product.on_demand + "  (late)" * product.late
        sys.stdout.write(
            f"{format_time(product.received)}  {product.id}  {format_size(product.size):>7}  "
            f"{product.group}  {printable(product.name)}{marks}\n"
        )


def say_published(count: int, duplicates: int, where: str = "") -> None:
    repeats = f", and skipped {counted(duplicates, 'duplicate')}" * bool(duplicates)
    say(f"Published {counted(count, 'product')}{where}{repeats}.")


def open_output(output: str) -> AbstractContextManager[IO[bytes]]:
    """A file appears only when it is whole. A device or a named pipe is written to, and never replaced."""
    from pathlib import Path

    from relay.files import replacing

    if output == "-" or (os.path.exists(output) and not os.path.isfile(output)):
        return click.open_file(output, "wb")
    return replacing(Path(output))


def check_period(since: float, until: float | None) -> None:
    if until is not None and until < since:
        raise RelayError("--until is earlier than --since. Swap them.")


def rights_in(patterns: str | None) -> Patterns:
    from relay.subscriptions.parsing import load_subscription
    from relay.subscriptions.patterns import Patterns

    if not patterns:
        return Patterns([])
    subscription = load_subscription(patterns)
    if subscription.groups != subscription.unfiltered_groups:
        raise RelayError(f"Rights go by whole groups. Take the filters out of {patterns!r}.")
    return subscription.groups
