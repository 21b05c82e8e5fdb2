"""The commands. Each is imported only when it is run, so that small ones start fast."""

import os
import sys
from importlib import import_module

import click

from relay.cli.common import site_option
from relay.errors import RelayError
from relay.words import printable

_MODULES = {
    "init": "membership",
    "invite": "membership",
    "join": "membership",
    "revoke": "membership",
    "peer": "membership",
    "insert": "insert",
    "ls": "products",
    "cat": "products",
    "fetch": "products",
    "read": "read",
    "status": "status",
    "reload": "status",
    "daemon": "daemon",
    "demo": "demo",
    "encode": "textsafe",
    "decode": "textsafe",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(import_module(f"relay.cli.{module}"), cmd_name) if module else None


@click.group(cls=_LazyGroup)
@click.version_option(package_name="relayd")
@site_option
def relay() -> None:
    """Relay weather data between sites.

    \b
    Examples:
      relay demo
      relay read invitation.txt 'wx.text.*' --to data
    """


def main() -> None:
    _run(relay, "relay")


def daemon_main() -> None:
    _run(import_module("relay.cli.daemon").daemon, "relayd")


def _run(command: click.Command, name: str) -> None:
    try:
        command(prog_name=name, help_option_names=["-h", "--help"], max_content_width=100)
    except RelayError as error:
        sys.exit(f"{name}: {printable(str(error))}")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        sys.exit(f"{name}: {printable(where + (error.strerror or str(error)))}.")
