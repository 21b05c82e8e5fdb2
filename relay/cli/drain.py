"""`relay drain`."""

import time

import click

from relay.cli.common import DURATION, say, site_option
from relay.errors import RelayError
from relay.insight.snapshot import Drain
from relay.insight.views import read_snapshot
from relay.local import control
from relay.local.directory import Site
from relay.words import format_duration

_LOOK_INTERVAL = 0.2
_REPORT_INTERVAL = 5.0


@click.command()
@click.option("--undo", is_flag=True, help="Put it back in service.")
@click.option("--wait", type=DURATION, default="10m", help="How long to wait for it to empty. Default: 10m.")
@site_option
def drain(undo: bool, wait: float) -> None:
    """Move a running site's work to the rest of its pool, so that it can be stopped unnoticed.

    It returns once no downstream is left, another member leads, and a peer has all that was published here.
    A restart puts the site back in service.

    \b
    Example:
      relay drain && systemctl restart relayd
    """
    site, started = Site.existing(), time.monotonic()
    if not control.ask(site, control.Drain(undo)):
        raise RelayError("relayd is not running, so it serves nobody. It is in service whenever it starts.")
    if undo:
        return say("Back in service.")
    reported_at = started
    while (left := _left(site)).remainder:
        if (now := time.monotonic()) > started + wait:
            raise RelayError(
                f"After {format_duration(wait)} it is still draining: {left.remainder}. "
                "See `relay status`, and then run `relay drain` again, or with --undo."
            )
        if now > reported_at + _REPORT_INTERVAL:
            reported_at = now
            say(f"Draining: {left.remainder}.")
        time.sleep(_LOOK_INTERVAL)
    return say("Drained. It can be stopped now.")


def _left(site: Site) -> Drain:
    if not (left := read_snapshot(site).drain):
        raise RelayError("The drain was undone, or relayd stopped or does not answer. See `relay status`.")
    return left
