"""Exit statuses for the commands that a monitor runs: 0 well, 1 warning, 2 critical and 3 unknown."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from relay.cli.common import say
from relay.errors import RelayError
from relay.insight.snapshot import LEVELS, Level, Snapshot
from relay.insight.views import read_snapshot
from relay.local.directory import Site

if TYPE_CHECKING:
    from relay.trust.passes import Pass


def exit_with(level: Level) -> NoReturn:
    sys.exit(LEVELS.index(level))


@contextmanager
def errors_are_unknown() -> Iterator[None]:
    try:
        yield
    except RelayError as error:
        say(f"relay: {error}")
        exit_with("unknown")
    except (PermissionError, FileNotFoundError) as error:
        say(f"relay: {error.filename}: {error.strerror}. Run this as the site's user, once relayd has run.")
        exit_with("unknown")


def snapshot_of(site: Site) -> Snapshot:
    def identity() -> tuple[str, Sequence[Pass]]:
        from relay.site.credentials import load_credentials

        credentials = load_credentials(site)
        return credentials.own.name, credentials.active

    return read_snapshot(site, identity)
