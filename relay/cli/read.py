"""`relay read`."""

import signal
import sys
from functools import partial
from pathlib import Path

import click

from relay.cli.common import TIME, json_option, print_product, say, start_logging
from relay.consumer import Products
from relay.subscriptions.parsing import load_subscription
from relay.trust.invitations import load_invitation


@click.command()
@click.argument("invitation")
@click.argument("patterns", default="*")
@click.option(
    "--to", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Write DIR/GROUP/NAME."
)
@click.option(
    "--since", type=TIME, help="How far back to start the first time, like 10m or all. Default: 1h."
)
@click.option("--once", is_flag=True, help="Stop when caught up.")
@json_option
def read(
    invitation: str, patterns: str, to: Path | None, since: float | None, once: bool, as_json: bool
) -> None:
    """Receive products, with no site, daemon or open port.

    INVITATION is the line from `relay invite`, or a file that holds it. Run again with the same DIR, the
    reader resumes where it stopped. Without --to, products are only listed.

    \b
    Example:
      relay read invitation.txt 'wx.text.*,wx.nexrad3.tlx.*' --to data
    """
    from relay.reader.folder import STATE_DIRECTORY, Folder
    from relay.reader.reader import Reader

    start_logging(verbose=not once)
    loaded, subscription = load_invitation(invitation), load_subscription(patterns)
    loaded.check_readable(subscription.groups)
    reader = partial(Reader, loaded, subscription, since=since, patient=not once)
    folder = None
    if to:
        folder = Folder(to)
        reader = partial(reader, directory=to / STATE_DIRECTORY, sync=folder.sync)
    else:
        say("Products are listed, not saved. Give --to DIR to keep them.")
    with Products(reader(), follow=not once) as products:
        received = _stop_on_signals(products)
        for product in products:
            file = str(folder.write(product)) if folder and not product.on_demand else None
            print_product(product, as_json, file=file)
            sys.stdout.flush()
    if once and received:
        sys.exit(128 + received[0])


def _stop_on_signals(products: Products) -> list[int]:
    """The first signal lets the product in hand finish, so that a restart does not repeat it."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        products.stop()
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    return received
