"""`relay watch`."""

import signal
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relay import limits
from relay.cli.common import (
    DURATION,
    json_option,
    network_option,
    print_json,
    say,
    say_published,
    site_option,
    wmo_option,
)
from relay.errors import RelayError
from relay.product import parse_group
from relay.words import printable

if TYPE_CHECKING:
    from relay.local.inlet import Receipt


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("-g", "--group", help="The group to publish to. With --rules, for files that no rule matches.")
@click.option("--rules", "rules_file", metavar="FILE", help="Lines of a path pattern and its group.")
@wmo_option
@click.option("--settle", type=DURATION, help="Also wait until a file has been unchanged for this long.")
@click.option("--poll", type=DURATION, help="Scan this often, instead of relying on events.")
@click.option("--once", is_flag=True, help="Publish what is new and complete, then stop.")
@network_option
@json_option
@site_option
def watch(
    directory: str,
    group: str | None,
    rules_file: str | None,
    wmo: bool,
    settle: float | None,
    poll: float | None,
    once: bool,
    network: str | None,
    as_json: bool,
) -> None:
    """Publish the files below a directory, each as soon as it is complete.

    That includes those already there, unless an earlier run published them. Files are never changed or
    deleted. This works whether or not relayd is running.

    \b
    Examples:
      relay watch -g wx.model.wrf output/
      relay watch -g wx.text --wmo /data/bulletins
      relay watch --rules watch.rules /data/outgoing
    """
    from relay.site.watching.judging import Options
    from relay.site.watching.rules import Rules, load_rules
    from relay.site.watching.watcher import watching

    if group is None and rules_file is None:
        raise RelayError("Say where the files go, with -g GROUP or --rules FILE.")
    if poll == 0:
        raise RelayError("--poll needs a pause between scans. Give one like 2s.")
    group = None if group is None else parse_group(group)
    rules = Rules([] if rules_file is None else load_rules(Path(rules_file)), group, wmo)
    output, say_once = _Output(as_json), lru_cache(limits.WATCH_FILES)(say)
    options = Options(rules, network, settle, poll, output.receipts, output.failure, say_once)
    if not once:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), watching(directory, group, options) as watcher:
            say(f"Watching {directory}. Stop with Ctrl-C.")
            watcher.run()
        return
    with watching(directory, group, options) as watcher:
        watcher.run_once()
        for path in watcher.judge.waiting.notes:
            say(f"Left {path} for the next run: it is still being written.")
        say_published(output.published, output.duplicates)
        sys.exit(bool(watcher.judge.failures.notes))


class _Output:
    def __init__(self, as_json: bool) -> None:
        self.published = self.duplicates = 0
        self._as_json = as_json

    def receipts(self, receipts: list[tuple[str, Receipt]]) -> None:
        for path, receipt in receipts:
            self._print(path, receipt)
        sys.stdout.flush()

    def _print(self, path: str, receipt: Receipt) -> None:
        self.published += not receipt.duplicate
        self.duplicates += receipt.duplicate
        if self._as_json:
            print_json(receipt._asdict() | {"file": path})
        else:
            mark = "  (duplicate)" * receipt.duplicate
            sys.stdout.write(f"{receipt.id}  {receipt.group}  {printable(receipt.name)}{mark}\n")

    def failure(self, path: str, reason: str) -> None:
        say(f"Could not publish {path}: {reason.rstrip('.')}.")
