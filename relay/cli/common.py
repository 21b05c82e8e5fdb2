"""Options and output that several commands share."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from relay.errors import RelayError
from relay.words import format_size, format_time, parse_duration, parse_time, printable

if TYPE_CHECKING:
    from relay.product import Product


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


def print_json(value: dict[str, Any]) -> None:
    import json

    sys.stdout.write(json.dumps(value) + "\n")


def print_product(product: "Product", as_json: bool, **extra: Any) -> None:
    if as_json:
        print_json(product.as_dict() | extra)
    else:
        marks = "  (on demand)" * product.on_demand + "  (late)" * product.late
        sys.stdout.write(
            f"{format_time(product.received)}  {product.id}  {format_size(product.size):>7}  "
            f"{product.group}  {printable(product.name)}{marks}\n"
        )
