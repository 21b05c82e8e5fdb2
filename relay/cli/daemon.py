"""`relayd`."""

import re
import socket

import click

from relay.cli.common import site_option, start_logging
from relay.site.directory import Site


@click.command()
@click.version_option(package_name="relayd")
@site_option
def daemon() -> None:
    """Run a site in the foreground (the same as relayd).

    If there is no site yet, one is made with the defaults. The log goes to standard error. SIGHUP reloads
    the config, and SIGTERM or Ctrl-C stops it.

    \b
    Example:
      relayd --site /srv/relay
    """
    from relay.site.daemon import run_daemon

    start_logging(verbose=True)
    site = Site()
    if not site.config_file.exists():
        from relay.site.setup import create_site

        create_site(site, re.split(r"[^\w-]", socket.gethostname())[0][:60] or "site")
    run_daemon(site)
