"""`relayd`."""

import os
import re
import socket

import click

from relay.cli.common import site_option, start_logging
from relay.local.directory import Site


@click.command()
@click.version_option(package_name="relayd")
@click.option("--web", metavar="HOST:PORT", help="Serve the web page and the metrics here.")
@click.option("--ldm-conf", metavar="FILE", help="Take an LDM's place, running its ldmd.conf.")
@click.option("--ldm-listen", metavar="HOST:PORT", help="Where LDMs connect.")
@click.option("--log-json", is_flag=True, help="Write the log as JSON, one object a line.")
@site_option
def daemon(web: str | None, ldm_conf: str | None, ldm_listen: str | None, log_json: bool) -> None:
    """Run a site in the foreground (the same as relayd).

    If there is no site yet, one is made with the defaults. The log goes to standard error. SIGHUP reloads
    the config, and SIGTERM or Ctrl-C stops it.

    \b
    Example:
      relayd --site /srv/relay
    """
    from relay.site.startup import run_daemon

    start_logging(verbose=True, as_json=log_json)
    site = Site()
    if not site.config_file.exists():
        from relay.site.setup import create_site

        create_site(site, re.split(r"[^\w-]", socket.gethostname())[0][:60] or "site")
    ldm = {"conf": ldm_conf and os.path.abspath(ldm_conf), "listen": ldm_listen}
    given = {"web": {"listen": web}, "ldm": ldm}
    overrides = {name: {key: value for key, value in table.items() if value} for name, table in given.items()}
    run_daemon(site, {name: table for name, table in overrides.items() if table})
