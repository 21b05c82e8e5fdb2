"""`relay check`."""

import os
from dataclasses import asdict

import click

from relay.cli.common import json_option, print_json, say, site_option
from relay.cli.display import paint
from relay.local.directory import Site
from relay.words import counted, listed, printable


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
    from relay.site.checking import Checker

    checker = Checker()
    if ldm_conf:
        checker.check(Site(), {"ldm": {"conf": os.path.abspath(ldm_conf)}})
    else:
        checker.check(Site.existing(), {})
    for problem in sorted(checker.problems):
        if as_json:
            print_json(asdict(problem))
        else:
            kind = paint("error", "critical") if problem.is_error else paint("warning", "warning")
            place = problem.file + f":{problem.line}" * bool(problem.line)
            click.echo(f"{printable(place)}: {kind}: {printable(problem.message)}")
    errors = sum(problem.is_error for problem in checker.problems)
    names = listed([os.path.basename(file) for file in checker.files])
    rules = f", with {counted(checker.rule_count, 'rule')}" * bool(checker.rule_count)
    warnings = counted(len(checker.problems) - errors, "warning")
    say(f"Checked {names}{rules}: {counted(errors, 'error')}, {warnings}.")
    if errors:
        raise click.exceptions.Exit(1)
