"""`relay check` and `reload`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from relay.cli.common import json_option, print_json, say, site_option
from relay.cli.display import paint
from relay.local.directory import Site
from relay.words import counted, listed, printable

if TYPE_CHECKING:
    from relay.pqact.problems import Problem


@click.command()
@click.option("--ldm-conf", metavar="FILE", help="Check this ldmd.conf and its rules too. Needs no site.")
@json_option
@site_option
def check(ldm_conf: str | None, as_json: bool) -> None:
    """Check relay.toml and every file that it names, without starting anything.

    It also notes rules that no subscription feeds. The exit status is 1 if there are errors, and 0 if there
    are only warnings.

    \b
    Examples:
      relay check
      relay check --ldm-conf /home/ldm/etc/ldmd.conf
    """
    from relay.site.inquiry.checking import Checker

    checker = Checker()
    if ldm_conf:
        checker.check(Site(), {"ldm": {"conf": os.path.abspath(ldm_conf)}})
    else:
        checker.check(Site.existing(), {})
    names = listed([os.path.basename(file) for file in checker.files])
    rules = f", with {counted(checker.rule_count, 'rule')}" * bool(checker.rule_count)
    report_problems(sorted(checker.problems), as_json, f"Checked {names}{rules}:")


def report_problems(problems: Sequence[Problem], as_json: bool, preamble: str) -> None:
    """It exits with 1 if any is an error."""
    for problem in problems:
        if as_json:
            print_json(problem)
        else:
            kind = paint("error", "critical") if problem.is_error else paint("warning", "warning")
            place = problem.file + f":{problem.line}" * bool(problem.line)
            click.echo(f"{printable(place)}: {kind}: {printable(problem.message)}")
    errors = sum(problem.is_error for problem in problems)
    say(f"{preamble} {counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}.")
    if errors:
        raise click.exceptions.Exit(1)


@click.command()
@site_option
def reload() -> None:
    """Apply changes to relay.toml, subscription files and rules.

    \b
    Example:
      relay reload
    """
    from relay.local import control
    from relay.site.config import load_config

    site = Site.existing()
    if actions := load_config(site).setups.get("actions"):
        actions.check()
    say("Reloaded." if control.ask(site, control.Reload()) else "The config is valid. relayd is not running.")
