"""The worker that runs a site's rules."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress

from relay.local.directory import Site
from relay.local.worker import Worker
from relay.pqact.engine import Engine
from relay.pqact.protection import OWN, Ward, wards_for
from relay.pqact.running import run
from relay.pqact.setup import STATE_NAME, Setup, parse
from relay.settings import path_from
from relay.site.services import SERVICES
from relay.subscriptions.parsing import parse_subscription

_OWN_NAMES = (
    "relay.toml* *.key *.pem passes* control *.lock *.db *.db-* queue queue.* ballast history-* damaged-* "
    "spool cursors replay-* *.v[0-9] .relay-* watch watch.* watch-*"
)


def work(worker: Worker) -> None:
    site = worker.site

    def load() -> Setup:
        return parse(worker.table, site.directory)

    with Engine(
        load(), site.directory / STATE_NAME, own=lambda: own_files(site), tally=worker.tally
    ) as engine:
        cursor = worker.cursor(parse_subscription("*"), engine.sync, in_background=True)
        run(engine, cursor, worker, load)


def own_files(site: Site) -> Iterator[Ward]:
    """What a site keeps in its directory, and every file that its config names."""
    yield from (Ward(site.directory, names, OWN) for names in (*_OWN_NAMES.split(), *SERVICES))
    yield from (Ward(site.directory, f"{name}[.-]*", OWN) for name in SERVICES)
    yield from wards_for(site.config_file, OWN)
    with suppress(OSError, ValueError):
        for text in _texts(tomllib.loads(site.config_file.read_text(encoding="utf-8-sig"))):
            with suppress(OSError, ValueError):
                if (path := path_from(site.directory, text)).is_file():
                    yield from wards_for(path, "a file that relay.toml names")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
