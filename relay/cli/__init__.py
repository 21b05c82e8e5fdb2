"""The commands. Each is imported only when it is run, so that small ones start fast."""

import io
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from relay.cli.common import site_option
from relay.errors import RelayError
from relay.process import prepare_process
from relay.words import printable

_SECTIONS = {
    "Getting products": {"demo": "demo", "read": "read", "groups": "groups", "fetch": "products"},
    "Running a site": {
        **dict.fromkeys(("init", "join", "invite", "peer"), "membership"),
        "daemon": "daemon",
        **dict.fromkeys(("check", "reload"), "check"),
    },
    "Publishing and using products": {
        "insert": "insert",
        "watch": "watch",
        "ls": "listing",
        "cat": "products",
        "pqact": "pqact",
        "ldm": "ldm",
        **dict.fromkeys(("encode", "decode"), "textsafe"),
    },
    "Seeing what happens": {"status": "status", "trace": "trace", "doctor": "doctor", "web": "web"},
    "Upkeep": {
        **dict.fromkeys(("renew", "revoke", "rekey"), "passes"),
        "drain": "drain",
        **dict.fromkeys(("backup", "restore"), "backup"),
        "completion": "completion",
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str()) for name in names])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES:
            from difflib import get_close_matches

            guesses = [f" Did you mean {each}?" for each in get_close_matches(args[0], _MODULES, 1)]
            ctx.fail(f"There is no command {args[0]!r}.{''.join(guesses)}")
        return super().resolve_command(ctx, args)


def _load(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"relay.cli.{_MODULES[name]}"), name)
    for each in (command, *getattr(command, "commands", {}).values()):
        each.short_help = each.get_short_help_str(sys.maxsize)  # Wrapped, where click would cut it short.
    return command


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
    prepare_process()
    _run(relay, "relay")


def daemon_main() -> None:
    prepare_process()
    _run(import_module("relay.cli.daemon").daemon, "relayd")


def _run(command: click.Command, name: str) -> None:
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            sys.exit(_invoke(command, name))
        finally:
            _flush_output()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except RelayError as error:
        sys.exit(f"{name}: {printable(str(error))}")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        sys.exit(f"{name}: {printable(where + (error.strerror or str(error)))}.")


def _invoke(command: click.Command, name: str) -> int:
    """Click's own `main` would make a failure of Ctrl-C and of a closed pipe."""
    if f"_{name.upper()}_COMPLETE" in os.environ:
        command.main(prog_name=name)
    settings: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    try:
        with command.make_context(name, sys.argv[1:], **settings) as context:
            command.invoke(context)
    except click.exceptions.Exit as ending:
        return ending.exit_code
    return 0


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and complain with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
