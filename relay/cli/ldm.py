"""`relay ldm`: LDM's own tools, for the scripts that use them."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from relay import limits
from relay.cli.common import say, site_option
from relay.errors import RelayError
from relay.local.directory import Site

if TYPE_CHECKING:
    from relay.gateways.ldm.setup import Setup

_NO_QUEUE = 2


@click.group()
def ldm() -> None:
    """Stand in for LDM's tools.

    \b
    Examples:
      relay ldm pqinsert -f EXP report.txt
      relay ldm link ~/bin
    """


class _Tool(click.Command):
    """It logs as LDM's tools do, and exits with their 1 after a mistake, since 2 means something else."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += [
            click.Option(["-v", "verbose"], is_flag=True, help="Log each product."),
            click.Option(["-x", "debug"], is_flag=True, help="Log each product with its signature."),
            click.Option(["-l", "log"], metavar="FILE", default="-", help="Log there. '' is the system log."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.exit_code = 1  # type: ignore[misc]
            raise

    def invoke(self, ctx: click.Context) -> None:
        from relay.gateways.ldm.tools.logbook import open_log
        from relay.reports import log

        take = ctx.params.pop
        open_log(str(self.name), take("log"), verbose=take("verbose"), debug=take("debug"))
        try:
            ctx.exit(super().invoke(ctx) or 0)
        except RelayError as error:
            log.error("%s", error)
            ctx.exit(1)


def _ignored(flag: str, value: str | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(flag, metavar=value, is_flag=not value, expose_value=False, help="Has no effect.")


def _feedtype(default: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("-f", "feed", metavar="FEEDTYPE", default=default, help=f"Default: {default}.")


_queue = _ignored("-q", "QUEUE")
_pattern = click.option("-p", "pattern", default=".*", help="Only identifiers that match this pattern.")
_offset = click.option("-o", "offset", type=int, metavar="SECONDS", help="Start this long ago.")
_origin = click.option("-O", "with_origin", is_flag=True, help="With -v: add each product's origin.")
_sequence = click.option("-s", "sequence", default=0, help="The first sequence number. Default: 0.")
_host = click.option("-h", "host", metavar="HOST[:PORT]", default="localhost", help="Default: localhost.")
_port = click.option("-P", "port", type=click.IntRange(1, 65535), default=388, help="Default: 388.")
_seconds = click.IntRange(0, 2**31)


@ldm.command(cls=_Tool)
@click.argument("paths", metavar="[FILE]...", nargs=-1)
@_feedtype("EXP")
@click.option("-p", "identifier", help="The identifier. Several files get ID.SEQUENCE. Default: the path.")
@_sequence
@click.option("-i", "signs_identifier", is_flag=True, help="Tell duplicates by identifier, not by content.")
@_queue
@_ignored("-n", "SIZE")
@_ignored("-r", None)
@site_option
def pqinsert(
    paths: tuple[str, ...], feed: str, identifier: str | None, sequence: int, signs_identifier: bool
) -> int:
    """Publish files, or standard input, as LDM products.

    The exit status is 0 once all are on disk, 2 with no site, 3 after a bad file, 4 after a duplicate, and
    1 after any other failure.

    \b
    Example:
      relay ldm pqinsert -v -f EXP -p 'campus tower 20270102' tower.csv
    """
    from relay.gateways.ldm.tools.files import Files, Labels
    from relay.gateways.ldm.tools.pqinsert import Inserter
    from relay.reports import log
    from relay.site.publisher import Publisher

    class Anytime(Inserter, Publisher):
        """It writes the queue itself while relayd is not running."""

    feedtype = _some_feed(feed)
    try:
        site = Site.existing()
    except RelayError as error:
        log.error("%s", error)
        return _NO_QUEUE
    setup = _setup(site)
    files = Files(paths, Labels(feedtype, setup.hostname, sequence, identifier, signs_identifier))
    return Anytime(setup).insert(files)


@ldm.command(cls=_Tool)
@click.argument("output", type=click.File("ab"), default="-")
@_feedtype("ANY")
@_pattern
@_offset
@click.option("-i", "interval", type=_seconds, default=0, metavar="SECONDS", help="If not 0, wait for more.")
@_origin
@click.option("-c", "checks_md5", is_flag=True, help="Log signatures that are not the MD5 of the data.")
@click.option("-s", "sanity", is_flag=True, help="Only check that the products can be read.")
@_queue
@site_option
def pqcat(
    output: BinaryIO, feed: str, pattern: str, offset: int | None, interval: int, sanity: bool, **flags: bool
) -> int:
    """Write the queue's products to standard output, or append them to OUTPUT.

    \b
    Example:
      relay ldm pqcat -v -f 'IDS|DDPLUS' -p '^WFUS' -o 3600 > warnings.txt
    """
    from relay.gateways.ldm.tools.pqcat import Choice, pqcat
    from relay.subscriptions.glibc import Regex, ldm_pattern

    choice = Choice(_some_feed(feed), Regex(ldm_pattern(pattern)), offset, follow=interval > 0)
    with open(output.fileno(), "wb", buffering=2**16, closefd=False) as buffered:
        return pqcat(Site.existing(), choice, None if sanity else buffered, **flags)


@ldm.command(cls=_Tool)
@click.option("-S", "sizes", is_flag=True, help="Print twelve numbers on standard output.")
@click.option("-e", "extended", is_flag=True, help="Add the column maxbytes.")
@click.option("-i", "interval", type=_seconds, default=0, metavar="SECONDS", help="Repeat this often.")
@_queue
@site_option
def pqmon(sizes: bool, extended: bool, interval: int) -> None:
    """Show how full the queue is, and how old its products are.

    \b
    Example:
      relay ldm pqmon -S
    """
    from relay.gateways.ldm.tools.pqmon import pqmon

    with _until_stopped():
        pqmon(Site.existing(), interval, sizes=sizes, extended=extended)


@ldm.command(cls=_Tool)
@_host
@_port
@_feedtype("ANY")
@_pattern
@_offset
@_origin
@_ignored("-t", "SECONDS")
@_ignored("-T", "SECONDS")
def notifyme(host: str, port: int, feed: str, pattern: str, offset: int | None, with_origin: bool) -> None:
    """With -v, log each product that an LDM or a gateway gets, until stopped.

    \b
    Example:
      relay ldm notifyme -v -h idd.example.edu -f NEXRAD2 -p KTLX -o 600
    """
    from relay.gateways.ldm.conf.reading import parse_host
    from relay.gateways.ldm.protocol.messages import ProductClass, Spec
    from relay.gateways.ldm.tools.notifyme import notifyme

    start = min(max(0, time.time() - (offset or 0)), 2**31 - 1)
    wanted = ProductClass((Spec(_some_feed(feed), pattern),), start)
    with _until_stopped():
        notifyme(*parse_host(host, port), wanted, with_origin=with_origin)


@ldm.command(cls=_Tool)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@_host
@_port
@_feedtype("EXP")
@_sequence
@site_option
def ldmsend(paths: tuple[str, ...], host: str, port: int, feed: str, sequence: int) -> int:
    """Send files to an LDM or a gateway that has an ACCEPT entry for this host.

    The exit status is 0 once it has them, 3 after a bad file, and 5 if it refuses or cannot be reached.

    \b
    Example:
      relay ldm ldmsend -v -h ldm.example.edu -f EXP tower.csv
    """
    from relay.gateways.ldm.conf.reading import parse_host
    from relay.gateways.ldm.tools.files import Files, Labels
    from relay.gateways.ldm.tools.ldmsend import ldmsend

    labels = Labels(_some_feed(feed), _setup(Site()).hostname, sequence)
    return ldmsend(*parse_host(host, port), labels.feedtype, Files(paths, labels))


@ldm.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@site_option
def link(folder: Path) -> None:
    """Put pqinsert, pqcat, pqmon, notifyme and ldmsend in FOLDER, under those names.

    They use this site unless RELAY_SITE names another. No file of anybody else's is replaced.

    \b
    Example:
      relay ldm link ~/bin
    """
    from shutil import which

    from relay.gateways.ldm.tools.links import link_tools

    paths = link_tools(folder, Site().directory)
    say(f"Put {', '.join(path.name for path in paths)} in {folder}, for the site in {Site().directory}.")
    if not all((found := which(path.name)) and path.samefile(found) for path in paths):
        say(f"Scripts will find them once {folder.absolute()} comes first on their PATH.")


def _some_feed(text: str) -> int:
    from relay.subscriptions.feedtypes import parse_feedtype

    if not (feedtype := parse_feedtype(text)):
        raise RelayError(f"{text!r} is no feed at all. Name one, like EXP.")
    return feedtype


def _setup(site: Site) -> Setup:
    """The `[ldm]` table alone. Loading the whole config would double the time that pqinsert takes."""
    from relay.gateways.ldm.setup import parse
    from relay.settings import Mistake
    from relay.site.config_text import parse_toml
    from relay.typed import read_typed

    try:
        text = read_typed(site.config_file, limits.CONFIG_BYTES) if site.config_file.exists() else ""
        return parse(dict(parse_toml(text, site.config_file).get("ldm", {})), site.directory)
    except (ValueError, TypeError, Mistake) as error:
        raise RelayError(f"{site.config_file}: {str(error).rstrip('.')}. See `relay check`.") from None


def _until_stopped() -> suppress:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)
