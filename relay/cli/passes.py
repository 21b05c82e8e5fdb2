"""`relay renew`, `revoke` and `rekey`."""

import click

from relay.cli.common import expires_option, say, site_option
from relay.local import control
from relay.local.directory import Site
from relay.site import renewing
from relay.trust.invitations import load_invitation
from relay.words import counted, format_time, listed


def _tell_network(site: Site) -> None:
    if not control.reload(site):
        say("The network hears of it when relayd starts.")


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@expires_option
@site_option
def renew(names: tuple[str, ...], expires: float) -> None:
    """Extend passes that this site gave. Their holders need do nothing.

    \b
    Example:
      relay renew ou-metlab --expires 2y
    """
    site = Site.existing()
    try:
        for name in names:
            say(f"The pass of {name} lasts until {format_time(renewing.renew(site, name, expires))}.")
    finally:
        _tell_network(site)


@click.command()
@click.argument("name")
@click.option(
    "--old", is_flag=True, help="Spare its newest invitation, and keep serving what it has published."
)
@site_option
def revoke(name: str, old: bool) -> None:
    """Withdraw a name's invitations, and all their descendants.

    \b
    Example:
      relay revoke ou-metlab
    """
    site = Site.existing()
    say(f"Revoked {counted(len(renewing.revoke(site, name, spare_newest=old)), 'invitation')} of {name}.")
    _tell_network(site)


@click.command()
@click.argument("invitations", metavar="[INVITATION]...", nargs=-1)
@site_option
def rekey(invitations: tuple[str, ...]) -> None:
    """Change this site's key, with an invitation to each network that it has joined.

    \b
    Example:
      relay rekey invitation.txt
    """
    site = Site.existing()
    guests = renewing.rekey(site, list(map(load_invitation, invitations)))
    say("The site has a new key.")
    _tell_network(site)
    if invitations:
        say("To shut out the old one, ask who invited this site to run `relay revoke NAME --old`.")
    if guests:
        say(f"That also shuts out {listed(guests)}, whom this site invited. First invite them again.")
