"""The worker that runs a site's rules."""

from relay.local.worker import Worker
from relay.pqact.engine import Engine
from relay.pqact.running import run
from relay.pqact.setup import STATE_NAME, Setup, parse
from relay.subscriptions.parsing import parse_subscription


def work(worker: Worker) -> None:
    site = worker.site

    def load() -> Setup:
        return parse(worker.table, site.directory)

    own = [site.directory / name for name in ("", "archive", "cursors", "spool")]
    with Engine(load(), site.directory / STATE_NAME, spared=own) as engine:
        cursor = worker.cursor(parse_subscription("*"), engine.sync, in_background=True)
        run(engine, cursor, worker, load)
