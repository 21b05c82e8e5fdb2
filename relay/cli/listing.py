"""`relay ls`."""

import sys

import click

from relay.cli.common import TIME, check_period, json_option, print_product, site_option, start_logging
from relay.consumer import Products
from relay.errors import RelayError
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.local.latest import LatestCursor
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
    check_period(since, until)
    start_logging(verbose=False)
    cursor = (LatestCursor if latest else Cursor)(
        Site.existing(), load_subscription(patterns), since, until=until, with_bodies=False, follow=follow
    )
    with Products(cursor, follow=follow) as products:
        for product in products:
            print_product(product, as_json)
            if follow:
                sys.stdout.flush()
