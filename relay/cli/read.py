"""`relay read`."""

import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from os.path import isfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relay.api import reader_for
from relay.cli.common import TIME, json_option, print_product, say, start_logging
from relay.consumer import Products, Supply
from relay.product import Product
from relay.subscriptions.parsing import load_subscription
from relay.words import counted

if TYPE_CHECKING:
    from relay.pqact.protection import Ward
    from relay.pqact.setup import Setup
    from relay.reader.folder import Folder

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("invitation")
@click.argument("patterns", default="*")
@click.option(
    "--to", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Write DIR/GROUP/NAME."
)
@click.option("--pqact", metavar="FILE", type=_FILE, multiple=True, help="Run the rules in this pqact.conf.")
@click.option(
    "--scour", metavar="FILE", type=_FILE, multiple=True, help="Expire files as this scour.conf says."
)
@click.option(
    "--since", type=TIME, help="How far back to start the first time, like 10m or all. Default: 1h."
)
@click.option("--latest", is_flag=True, help="Begin with only the newest product of each name, however old.")
@click.option("--once", is_flag=True, help="Stop when caught up.")
@json_option
def read(
    invitation: str,
    patterns: str,
    to: Path | None,
    pqact: tuple[Path, ...],
    scour: tuple[Path, ...],
    since: float | None,
    latest: bool,
    once: bool,
    as_json: bool,
) -> None:
    """Receive products, with no site, daemon or open port.

    INVITATION is the line from `relay invite`, or a file that holds it, or ldm://HOST[:PORT] for an LDM.
    Run again with the same DIR, the reader resumes where it stopped. Without --to or --pqact, products are
    only listed.

    Rules run in the current directory, which is also where the reader keeps its place if there is no DIR.
    SIGHUP reloads them.

    \b
    Examples:
      relay read invitation.txt 'wx.text.*,wx.nexrad3.tlx.*' --to data
      relay read invitation.txt 'idd.*' --pqact etc/pqact.conf
    """
    from relay.pqact.protection import OWN, Protection, wards_for
    from relay.pqact.setup import Setup
    from relay.reader.folder import STATE_DIRECTORY, Folder

    start_logging(verbose=not once)
    reader = reader_for(invitation, load_subscription(patterns), since, latest=latest, patient=not once)
    own = [ward for each in (invitation, patterns) if isfile(each) for ward in wards_for(each, OWN)]
    folder = Folder(to, Protection(own).what_is) if to else None
    state = (to or Path.cwd()) / STATE_DIRECTORY
    keep = partial(_keep, folder, as_json)
    if pqact or scour:
        setup = Setup.of(pqact, Path.cwd(), scour)
        stopped_by = _act(partial(reader, directory=state), setup, state, own, folder, keep, follow=not once)
    else:
        if folder:
            reader = partial(reader, directory=state, sync=folder.sync)
        else:
            say("Products are listed, not saved. Give --to DIR to keep them.")
        with Products(reader(), follow=not once) as products:
            received = _stop_on_signals(products)
            for product in products:
                keep([product])
        stopped_by = received[0] if received else None
    if once and stopped_by:
        sys.exit(128 + stopped_by)


def _keep(folder: Folder | None, as_json: bool, products: Iterable[Product]) -> None:
    for product in products:
        file = folder.write(product) if folder and not product.on_demand else None
        print_product(product, as_json, file=file)
    sys.stdout.flush()


def _act(
    reader: Callable[..., Supply],
    setup: Setup,
    state: Path,
    own: list[Ward],
    folder: Folder | None,
    keep: Callable[[Iterable[Product]], None],
    *,
    follow: bool,
) -> int | None:
    """Returns the signal that stopped it, if one did."""
    from relay.pqact.engine import Engine
    from relay.pqact.running import run
    from relay.pqact.setup import STATE_NAME
    from relay.pqact.signals import Signals

    def sync() -> None:
        engine.sync()
        if folder:
            folder.sync()

    if not follow:  # Otherwise it may be restarting unattended, and the last good rules serve, as at a site.
        setup.check()
    signals = Signals()
    with Engine(setup, state / STATE_NAME, own=own.copy) as engine:
        if folder:
            folder.protected = lambda path: engine.protection.what_is(path)
        run(engine, reader(sync=sync), signals, lambda: setup, follow=follow, admit=keep)
        if failed := engine.status()["failed"]:
            say(f"{counted(failed, 'action')} failed. See `relay pqact failures --reader {state.parent}`.")
    return signals.stopped_by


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
