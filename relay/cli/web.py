"""`relay web`."""

import time

import click
import msgspec

from relay import limits
from relay.cli.common import expires_option, json_option, print_json, rights_in, say, site_option
from relay.errors import RelayError
from relay.local.directory import Site
from relay.trust.passes import NEVER
from relay.web import tokens
from relay.words import counted, format_time, printable


@click.group()
def web() -> None:
    """Let callers on other machines use the web page, the metrics and the catalogue.

    \b
    Example:
      relay web token ou-metlab --read 'wx.*'
    """


@web.command()
@click.argument("name")
@click.option("--read", metavar="PATTERNS", help="The groups that it may list and download. Default: none.")
@click.option("--status", is_flag=True, help="It may see the site's figures, peers, map and metrics.")
@expires_option
@site_option
def token(name: str, read: str | None, status: bool, expires: float) -> None:
    """Print a secret that gives read-only access over HTTP.

    \b
    Examples:
      relay web token ou-metlab --read 'wx.*' --expires 90d > token.txt
      relay web token prometheus --status
    """
    if not 0 < len(name := name.strip()) <= limits.SITE_NAME_LENGTH or not name.isprintable():
        raise RelayError(f"Name the token for who gets it, in at most {limits.SITE_NAME_LENGTH} characters.")
    if not (read or status):
        raise RelayError("That token would open nothing. Add --read PATTERNS, --status or both.")
    until = min(time.time() + expires, NEVER)
    granted = tokens.Token(name, rights_in(read).text, until, status)
    click.echo(tokens.issue(Site.existing(), granted))
    say(f"It lasts until {format_time(until)}, and cannot be shown again.")


@web.command("list")
@json_option
@site_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets.

    \b
    Example:
      relay web list
    """
    for each in tokens.load(Site.existing()).values():
        if as_json:
            print_json(msgspec.structs.asdict(each))
        else:
            rights = " and ".join(
                [f"reads {each.read}"] * bool(each.read) + ["sees the status"] * each.status
            )
            ending = "expired" if each.expires < time.time() else "until"
            click.echo(printable(f"{each.name}: {rights}, {ending} {format_time(each.expires)}"))


@web.command()
@click.argument("name")
@site_option
def revoke(name: str) -> None:
    """End every token of a name, at once.

    \b
    Example:
      relay web revoke ou-metlab
    """
    say(f"Revoked {counted(tokens.revoke(Site.existing(), name), 'token')}.")
