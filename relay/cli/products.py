"""`relay cat` and `fetch`."""

from collections.abc import Callable

import click

from relay import api
from relay.archive.archive import whole_log
from relay.cli.common import (
    TIME,
    open_output,
    output_option,
    site_option,
    start_logging,
)
from relay.errors import RelayError
from relay.local.directory import Site
from relay.product import Product


def _which_product(command: Callable[..., None]) -> Callable[..., None]:
    for parameter in (
        click.option("--at", type=TIME, help="With --name: the newest that was created by this time."),
        click.option("-n", "--name", help="The newest product of this name."),
        click.option("-g", "--group", help="The group to look in, which --name needs."),
        click.argument("product_id", metavar="[ID]", required=False),
    ):
        command = parameter(command)
    return command


@click.command()
@_which_product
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
    if not (product := log.product(query.id, query.group) if query.id else log.named(query)):
        raise RelayError(
            f"{product_id or repr(name)} is not in the queue or the archive. "
            "See `relay ls`, or ask peers with `relay fetch`."
        )
    _write(product, "-")


@click.command()
@_which_product
@click.option("--invitation", help="Fetch as a reader, without a site.")
@output_option
@site_option
def fetch(
    product_id: str | None,
    group: str | None,
    name: str | None,
    at: float | None,
    invitation: str | None,
    output: str,
) -> None:
    """Get an on-demand or missed product from whoever holds it.

    \b
    Examples:
      relay fetch 3f9a0c1d5e7b2a486c1d0e9f8b7a6c5d -o run.grib2
      relay fetch -g wx.sat.g19 -n latest.nc --at 2027-01-02T08:00 -o scene.nc
    """
    start_logging(verbose=False)
    _write(api.fetch(product_id, group=group, name=name, at=at, invitation=invitation), output)


def _write(product: Product, output: str) -> None:
    chunks = product.chunks()
    with open_output(output) as file:
        file.writelines(chunks)
