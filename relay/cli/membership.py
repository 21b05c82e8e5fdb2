"""`relay init`, `invite`, `join` and `peer`."""

import click

from relay.cli.common import (
    TIME,
    expires_option,
    json_option,
    network_option,
    print_json,
    rights_in,
    say,
    site_option,
)
from relay.local import control
from relay.local.directory import Site
from relay.queue.log import Log
from relay.site import setup
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.subscriptions.parsing import load_subscription
from relay.trust.invitations import load_invitation
from relay.words import format_time, is_loopback


@click.command()
@click.option("--name", required=True, help="What other sites will call this one.")
@click.option(
    "--listen", metavar="HOST:PORT", help="Where to accept peers, or 'none'. Default: 127.0.0.1:7388."
)
@click.option("--address", metavar="HOST:PORT", help="Where others reach it, if that differs from --listen.")
@click.option("--queue-size", metavar="SIZE", help="Default: 1GB.")
@click.option("--no-discover", is_flag=True, help="Dial only the peers that you name.")
@site_option
def init(
    name: str, listen: str | None, address: str | None, queue_size: str | None, no_discover: bool
) -> None:
    """Make a site: its key, config and queue.

    \b
    Example:
      relay init --name ou-metlab --listen 0.0.0.0:7388 --queue-size 20GB
    """
    site = Site()
    setup.create_site(
        site, name, listen=listen, address=address, queue_size=queue_size, discover=not no_discover
    )
    say(f"Made the site {name} in {site.directory}. Start it with relayd.")


@click.command()
@click.argument("name")
@click.option("--read", metavar="PATTERNS", default="*", help="The groups that it may read. Default: all.")
@click.option("--publish", metavar="PATTERNS", help="The groups that it may publish to. Default: none.")
@click.option("--may-invite", is_flag=True, help="Let it invite others, within its own rights.")
@click.option("--may-export", is_flag=True, help="Let it pass products on through gateways.")
@expires_option
@network_option
@site_option
def invite(
    name: str, read: str, publish: str | None, expires: float, network: str | None, **rights: bool
) -> None:
    """Print a secret line that lets a site join, or a reader read.

    \b
    Example:
      relay invite ou-metlab --read 'wx.*' --publish 'wx.mesonet.*' > invitation.txt
    """
    site = Site.existing()
    invitation = setup.invite(
        site,
        name,
        read=rights_in(read),
        publish=rights_in(publish),
        lifetime=expires,
        network=network,
        **rights,
    )
    control.reload(site)
    click.echo(invitation)
    credentials = load_credentials(site)
    if not network and len(credentials.passes) > 1 and invitation.ticket.network == credentials.own.network:
        say(
            f"This site may not invite others to {credentials.passes[-1].network_name}, so this invitation "
            "is to its own network, and gives only what is published there."
        )
    if invitation.addresses and all(map(is_loopback, invitation.addresses)):
        say(f"It works only on this machine. For others, first set `listen` in {site.config_file}.")


@click.command()
@click.argument("invitation")
@click.option("--want", metavar="PATTERNS", help="What to take. Default: all that the invitation allows.")
@click.option("--since", type=TIME, help="How far back to start, like 10m or all. Default: 1h.")
@click.option("--shadow", is_flag=True, help="Make this a site for testing, which can send nothing back.")
@site_option
def join(invitation: str, want: str | None, since: float | None, shadow: bool) -> None:
    """Join a network, with an invitation or a file that holds one.

    If there is no site yet, one is made with the defaults.

    \b
    Example:
      relay join invitation.txt --want 'wx.*,!wx.nexrad2.*'
    """
    site, loaded = Site(), load_invitation(invitation)
    if want is not None:
        loaded.check_readable(load_subscription(want).groups)
    if not site.config_file.exists():
        setup.create_site(site, loaded.ticket.name)
    first_network = len(load_credentials(site).passes) == 1
    member = setup.join(site, loaded, want, since, shadow=shadow)
    start = "" if control.reload(site) else " Start relayd to connect."
    say(f"Joined {member.network_name} as {member.name}, until {format_time(member.expires)}.{start}")
    if first_network and Log(site.directory).ring.ordinal:
        say(f"Earlier inserts do not go to {member.network_name}. Insert them again if they should.")


@click.group()
@site_option
def peer() -> None:
    """Add, remove or list the peers that this site dials.

    \b
    Example:
      relay peer add relay.example.edu:7388
    """


@peer.command()
@click.argument("address", metavar="HOST:PORT")
@network_option
@site_option
def add(address: str, network: str | None) -> None:
    """Keep a link to a peer at all times.

    \b
    Example:
      relay peer add relay.example.edu:7388
    """
    site = Site.existing()
    member = setup.add_peer(site, address, network)
    control.reload(site)
    say(f"Added {address} as a peer in the network {member.network_name}.")


@peer.command()
@click.argument("address", metavar="HOST:PORT")
@site_option
def remove(address: str) -> None:
    """Stop keeping a link to a peer.

    \b
    Example:
      relay peer remove relay.example.edu:7388
    """
    site = Site.existing()
    setup.remove_peer(site, address)
    control.reload(site)
    again = " It may still be chosen as a source, unless discover = false." * load_config(site).discover
    say(f"Removed {address}.{again}")


@peer.command("list")
@json_option
@site_option
def list_peers(as_json: bool) -> None:
    """List pinned peers, and the seeds that came with invitations.

    \b
    Example:
      relay peer list --json
    """
    site = Site.existing()
    config, credentials = load_config(site), load_credentials(site)
    memberships = {credentials.own.network: config.own} | config.joined
    for own in (own for own in credentials.passes if own.network in memberships):
        membership = memberships[own.network]
        kinds = dict.fromkeys(membership.seeds, "seed") | dict.fromkeys(membership.peers, "pinned")
        for address, kind in kinds.items():
            if as_json:
                print_json({"address": address, "kind": kind, "network": own.network_name})
            else:
                click.echo(f"{address}  {kind}  {own.network_name}")
