"""`relay demo`."""

import sys
from pathlib import Path

import click


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--stay", is_flag=True, help="Then keep products flowing, and serve the web page until Ctrl-C.")
def demo(files: tuple[Path, ...], stay: bool) -> None:
    """Relay a feed through a small mesh, and kill a relay part-way.

    It runs four real sites and a reader on this machine, then checks that each got every product once, byte
    for byte. Without FILES, the feed is made up. Nothing is left behind.

    \b
    Examples:
      relay demo --stay
      relay demo radar/ notes.txt
    """
    from relay.demo.show import show

    sys.exit(not show(files, stay=stay))
