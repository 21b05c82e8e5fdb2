"""The `relay pqact` commands that concern running rules: status, failures, retry and replay."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relay.cli.common import TIME, check_period, json_option, print_json, say, site_option, start_logging
from relay.cli.scores import status_lines, worth_showing
from relay.errors import RelayError
from relay.words import counted, format_time, printable

if TYPE_CHECKING:
    from relay.pqact.backlog import Backlog

_reader_option = click.option(
    "--reader",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Not the site's rules, but those of the `relay read` that ran in DIR, or with --to DIR.",
)


@contextmanager
def _backlogs(reader: Path | None) -> Iterator[dict[str, Backlog]]:
    """By the name of the worker."""
    from relay.local.directory import Site
    from relay.pqact.backlog import BACKLOG_FILE, Backlog
    from relay.pqact.setup import LEADER_NAME, STATE_NAME
    from relay.reader.folder import STATE_DIRECTORY

    home = reader / STATE_DIRECTORY if reader else Site.existing().directory
    if not (names := [name for name in (STATE_NAME, LEADER_NAME) if (home / name / BACKLOG_FILE).exists()]):
        fix = "Give the directory that holds .relay" if reader else "Add an [actions] table to relay.toml"
        raise RelayError(f"No rules have run in {reader or home}. {fix}.")
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(Backlog(home / name))) for name in names}


@click.command()
@_reader_option
@json_option
@site_option
def status(reader: Path | None, as_json: bool) -> None:
    """Show every rule's count, lag and last match, and the products that no rule took.

    \b
    Example:
      relay pqact status
    """
    from relay.local import control
    from relay.local.directory import Site
    from relay.pqact.backlog import STATUS_NOTE
    from relay.pqact.setup import LEADER_NAME

    answer = None if reader else control.ask(Site.existing(), control.Status())
    if not (
        engines := [each for each in (answer.result["workers"] if answer else {}).values() if "rules" in each]
    ):
        with _backlogs(reader) as backlogs:
            saved = {name: backlog.recall(STATUS_NOTE) for name, backlog in backlogs.items()}
        engines = [
            each | ({"leading": False} if name == LEADER_NAME else {}) for name, each in saved.items() if each
        ]
    if not engines:
        raise RelayError("The rules have not started yet. See the log for why.")
    for snapshot in worth_showing(engines):
        if as_json:
            print_json(snapshot)
        else:
            click.echo("\n".join(map(printable, status_lines(snapshot, every_rule=True))))


@click.command()
@_reader_option
@json_option
@site_option
def failures(reader: Path | None, as_json: bool) -> None:
    """List the actions that failed every try. Their products are kept for `relay pqact retry`.

    \b
    Example:
      relay pqact failures
    """
    with _backlogs(reader) as backlogs:
        if not sum(_print_failures(backlog, as_json) for backlog in backlogs.values()):
            say("There are no failures.")


def _print_failures(backlog: Backlog, as_json: bool) -> int:
    count = 0
    for job, moment, error in backlog.failures():
        step, product, count = job.step, job.product, count + 1
        if as_json:
            rule = {"file": step.file, "line": step.line, "action": step.action, "args": job.args}
            about = {"id": product.id, "group": product.group, "name": product.name}
            print_json({"number": job.row, "time": moment, **about, **rule, "error": error})
        else:
            click.echo(printable(f"{job.row}  {format_time(moment)}  {product.group}  {product.name}"))
            click.echo(printable(f"  {step}: {shlex.join([step.action, *job.args])}"))
            click.echo(f"  {error}")
    return count


@click.command()
@click.argument("numbers", nargs=-1, type=int)
@click.option("--forget", is_flag=True, help="Take them off the list without trying again.")
@_reader_option
@site_option
def retry(numbers: tuple[int, ...], forget: bool, reader: Path | None) -> None:
    """Try failed actions again: those with these NUMBERS in `relay pqact failures`, or all.

    \b
    Examples:
      relay pqact retry
      relay pqact retry 17 18 --forget
    """
    with _backlogs(reader) as backlogs:
        count = sum(backlog.settle_failures(numbers, retry=not forget) for backlog in backlogs.values())
        if count < len(set(numbers)):
            raise RelayError("Not all of those are failures. Take the numbers from `relay pqact failures`.")
        for backlog in backlogs.values():
            backlog.commit()
    outcome = "forgotten" if forget else "will be tried again, as soon as the rules are running"
    say(f"{counted(count, 'failure')} {outcome}.")


@click.command()
@click.argument("patterns", default="*")
@click.option("--since", type=TIME, required=True, help="From this time of receipt, like 2h or all.")
@click.option("--until", type=TIME, help="Up to this time. Default: now.")
@click.option(
    "--pqact",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="These rules, from the current directory. Default: the site's, from its data directory.",
)
@json_option
@site_option
def replay(patterns: str, since: float, until: float | None, files: tuple[Path, ...], as_json: bool) -> None:
    """Run the products of a time range, from the queue and the archive, through the rules again.

    Files are appended to again, but -overwrite never puts an older product in place of a newer one.
    Failures are listed, and make the exit status 1.

    \b
    Example:
      relay pqact replay 'idd.nexrad3.*' --since 2027-01-02T06:00 --until 2027-01-02T08:00
    """
    from tempfile import TemporaryDirectory

    from relay.local.cursor import Cursor
    from relay.local.directory import Site
    from relay.pqact.engine import Engine
    from relay.pqact.running import run
    from relay.pqact.setup import Setup
    from relay.pqact.signals import Signals
    from relay.site.actions import own_files
    from relay.site.config import load_config
    from relay.subscriptions.parsing import load_subscription

    start_logging(verbose=False)
    site, subscription = Site.existing(), load_subscription(patterns)
    config = None if files else load_config(site)
    if not (setup := config.setups.get("actions") if config else Setup.of(files, Path.cwd())):
        raise RelayError(f"{site.config_file} names no rules. Give --pqact FILE.")
    if config and config.shadow:
        setup = setup.share(leader_only=False)
    check_period(since, until)
    signals = Signals()
    with (
        TemporaryDirectory(prefix="replay-", dir=site.directory) as state,
        Engine(setup, Path(state), replaying=True, own=lambda: own_files(site)) as engine,
    ):
        cursor = Cursor(site, subscription, since, until=until, follow=False)
        run(engine, cursor, signals, lambda: setup, follow=False)
        engine.sync()
        failed, done = _print_failures(engine.backlog, as_json), engine.status()
    failed += sum(rule["lost"] for rule in done["rules"])
    say(
        f"Replayed {counted(done['products'], 'product')}: {done['unmatched']:,} taken by no rule, "
        f"{counted(failed, 'failure')}."
    )
    sys.exit(128 + signals.stopped_by if signals.stopped_by else bool(failed))
