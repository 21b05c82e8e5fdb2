"""`relay backup` and `restore`."""

from pathlib import Path

import click

from relay.cli.common import say, site_option
from relay.local.directory import Site
from relay.words import format_size, format_time


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@site_option
def backup(file: Path) -> None:
    """Save a site's key, passes, config and state in FILE. It may be running. Products are left out.

    \b
    Example:
      relay backup /mnt/backups/relay.zip
    """
    from relay.site.backup import back_up

    remarks = back_up(Site.existing(), file)
    say(f"Saved {format_size(file.stat().st_size)} in {file}. It holds the site's key, so keep it secret.")
    for remark in remarks:
        say(remark)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@site_option
def restore(file: Path) -> None:
    """Make a site from what `relay backup` saved, in a new directory.

    \b
    Example:
      relay restore /mnt/backups/relay.zip --site /srv/relay
    """
    from relay.site import backup

    site = Site()
    name, saved_at, problem = backup.restore(site, file)
    say(f"Restored {name} in {site.directory}, as it was at {format_time(saved_at)}.")
    if problem:
        say(f"Put this right first: {problem}")
    say("Start it with relayd, once the site that it was saved from is stopped for good.")
