"""`relay ls`, `cat` and `fetch`."""

import sys
from pathlib import Path

import click

from relay import api
from relay.archive.archive import whole_log
from relay.cli.common import TIME, json_option, print_product, site_option, start_logging
from relay.consumer import Products
from relay.errors import RelayError
from relay.files import replacing
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.local.latest import LatestCursor
from relay.product import Product
from relay.subscriptions.parsing import load_subscription


@click.command()
@click.argument("patterns", default="*")
@click.option(
    "--since", type=TIME, default="all", help="Only what arrived since, like 10m or 2027-01-02T08:00."
)
@click.option("--until", type=TIME, help="Only what arrived before this time.")
@click.option("--latest", is_flag=True, help="Begin with only the newest product of each name.")
@click.option("-f", "--follow", is_flag=True, help="Go on listing products as they arrive.")
@json_option
@site_option
def ls(patterns: str, since: float, until: float | None, latest: bool, follow: bool, as_json: bool) -> None:
    """List the products in the queue and the archive, oldest first.

    \b
    Examples:
      relay ls 'wx.*,!wx.nexrad2.*' --since 10m --follow
      relay ls 'wx.text.* name=^SXUS' --since 2027-01-02T08:00 --until 2027-01-02T08:15
    """
    if until is not None and follow:
        raise RelayError("--follow never ends, and --until does. Give only one of them.")
    if until is not None and until < since:
        raise RelayError("--until is earlier than --since. Swap them.")
    start_logging(verbose=False)
    cursor = (LatestCursor if latest else Cursor)(
        Site.existing(), load_subscription(patterns), since, until=until, with_bodies=False, follow=follow
    )
    with Products(cursor, follow=follow) as products:
        for product in products:
            print_product(product, as_json)
            if follow:
                sys.stdout.flush()


@click.command()
@click.argument("product_id", metavar="[ID]", required=False)
@click.option("-g", "--group", help="With --name: the group to look in.")
@click.option("-n", "--name", help="Write the newest product of this name.")
@click.option("--at", type=TIME, help="With --name: the newest that was created by this time.")
@site_option
def cat(product_id: str | None, group: str | None, name: str | None, at: float | None) -> None:
    """Write a product from the queue or the archive to standard output.

    \b
    Examples:
      relay cat 3f9a0c1d5e7b2a486c1d0e9f8b7a6c5d > sweep.bin
      relay cat -g wx.sat.g19 -n latest.nc --at 2027-01-02T08:00 > scene.nc
    """
    start_logging(verbose=False)
    query, log = api.query_for(product_id, group, name, at), whole_log(Site.existing().directory)
    if not (product := log.product(query.id) if query.id else log.named(query)):
        raise RelayError(
            f"{product_id or repr(name)} is not in the queue or the archive. "
            "See `relay ls`, or ask peers with `relay fetch`."
        )
    _write(product, None)


@click.command()
@click.argument("product_id", metavar="[ID]", required=False)
@click.option("-g", "--group", help="With --name: the group to look in.")
@click.option("-n", "--name", help="Fetch the newest product of this name.")
@click.option("--at", type=TIME, help="With --name: the newest that was created by this time.")
@click.option("--invitation", help="Fetch as a reader, without a site.")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output."
)
@site_option
def fetch(
    product_id: str | None,
    group: str | None,
    name: str | None,
    at: float | None,
    invitation: str | None,
    output: Path | None,
) -> None:
    """Get an on-demand or missed product from whoever holds it.

    \b
    Examples:
      relay fetch 3f9a0c1d5e7b2a486c1d0e9f8b7a6c5d -o run.grib2
      relay fetch -g wx.sat.g19 -n latest.nc --at 2027-01-02T08:00 -o scene.nc
    """
    start_logging(verbose=False)
    _write(api.fetch(product_id, group=group, name=name, at=at, invitation=invitation), output)


def _write(product: Product, output: Path | None) -> None:
    chunks = product.chunks()
    if output and (output.is_file() or not output.exists()):
        with replacing(output) as file:
            file.writelines(chunks)
    else:
        with click.open_file(output or "-", "wb") as stream:
            stream.writelines(chunks)
