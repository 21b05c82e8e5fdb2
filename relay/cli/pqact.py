"""`relay pqact`, and its commands that run nothing: `check` and `try`."""

import json
import shlex
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relay.cli import actions
from relay.cli.check import report_problems
from relay.cli.common import TIME, json_option, print_json, say
from relay.errors import RelayError
from relay.words import counted, printable

if TYPE_CHECKING:
    from relay.pqact.rules import Firing
    from relay.product import Product


@click.group()
def pqact() -> None:
    """Check, try, watch and replay the rules in a pqact.conf.

    \b
    Example:
      relay pqact check etc/pqact.conf
    """


for _command in (actions.status, actions.failures, actions.retry, actions.replay):
    pqact.add_command(_command)


@pqact.command()
@click.argument("file")
@click.option("--scour", is_flag=True, help="FILE is a scour.conf. Assumed if its name starts with scour.")
@json_option
def check(file: str, scour: bool, as_json: bool) -> None:
    """List every problem in FILE, with its line.

    The exit status is 1 if there are errors, and 0 if there are only warnings.

    \b
    Example:
      relay pqact check etc/pqact.conf
    """
    from relay.pqact.expiry import parse_scour
    from relay.pqact.parsing import parse_rules
    from relay.pqact.problems import read_text

    parse = parse_scour if scour or Path(file).name.startswith("scour") else parse_rules
    rules, problems = parse(read_text(file), file)
    report_problems(problems, as_json, f"{file}: {counted(len(rules), 'rule')},")


@pqact.command("try")
@click.argument("file")
@click.argument("name", required=False)
@click.option("-f", "--feedtype", metavar="FEEDTYPE", help="The product's feedtype. Default: any.")
@click.option("-g", "--group", metavar="GROUP", help="The product's group.")
@click.option("--created", type=TIME, help="When the product was made. Default: now.")
@json_option
def try_(file: str, name: str | None, as_json: bool, **given: Any) -> None:
    """Show what the rules in FILE would do with a product called NAME. Nothing is run.

    With no NAME, reads one JSON header a line from standard input: name, and any of feedtype, group,
    created and seq. The output of 'relay ls --json' will do.

    \b
    Examples:
      relay pqact try etc/pqact.conf 'SAUS70 KWBC 021200' --feedtype DDPLUS
      relay ls --json | relay pqact try etc/pqact.conf
    """
    from relay.pqact.ruleset import RuleSet
    from relay.subscriptions.feedtypes import sequence_of

    rules = RuleSet.load(file)
    defaults = {key: value for key, value in given.items() if value is not None}
    for product in _read_products(defaults) if name is None else [_product(defaults | {"name": name})]:
        firings = rules.firings(product)
        if name is not None and not firings:
            say(f"No rule in {file} takes {name!r}.")
        if name is None and not as_json:
            click.echo(printable(product.name) + ("" if firings else "  (no rule)"))
        for firing in firings:
            if as_json:
                print_json({"seq": sequence_of(product), "action": firing.action, "args": firing.args})
            else:
                click.echo("  " * (name is None) + printable(_described(firing)))


def _described(firing: Firing) -> str:
    options = [f"-{name}" for name, chosen in asdict(firing.options).items() if chosen]
    return f"{firing.rule.file}:{firing.rule.line}: {shlex.join([firing.action, *options, *firing.args])}"


def _read_products(defaults: dict[str, Any]) -> Iterator[Product]:
    if sys.stdin.isatty():
        raise RelayError("Give a NAME to try, or pipe in headers, as from `relay ls --json`.")
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if line.strip():
                yield _product(defaults | json.loads(line))
        except RelayError as error:
            raise RelayError(f"Line {number} of the input: {error}") from None
        except ValueError, TypeError, KeyError, AttributeError, OverflowError:
            raise RelayError(
                f"Line {number} of the input is not a header. Write one JSON object a line, like "
                '{"feedtype": "DDPLUS", "name": "SAUS70 KWBC 021200", "created": 1798891200, "seq": 1}.'
            ) from None


def _product(header: dict[str, Any]) -> Product:
    from relay.product import Product, decode_name, encode_name, parse_group
    from relay.subscriptions import feedtypes

    attributes = {key: each for key, each in header.get("attributes", {}).items() if type(each) in (str, int)}
    if "seq" in header:
        attributes[feedtypes.SEQUENCE_KEY] = int(header["seq"])
    if "feedtype" in header or "group" not in header:
        attributes[feedtypes.FEEDTYPE_KEY] = feedtypes.parse_feedtype(header.get("feedtype", "ANY"))
    group = header.get("group") or feedtypes.feed_group(attributes[feedtypes.FEEDTYPE_KEY])
    name, created = decode_name(encode_name(header["name"])), float(header.get("created", time.time()))
    return Product("", parse_group(group), name, 0, created, created, "", (), attributes, False, False, tuple)
