"""The worker that runs a site's rules."""

from relay.errors import RelayError
from relay.pqact.engine import Engine
from relay.pqact.running import run
from relay.pqact.setup import STATE_NAME, Setup
from relay.site.config import load_config
from relay.site.worker import Worker
from relay.subscriptions.parsing import parse_subscription


def work(worker: Worker) -> None:
    site = worker.site

    def load() -> Setup:
        if not (setup := load_config(site).actions):
            raise RelayError(f"{site.config_file} has no [actions] table. Add one, or run `relay reload`.")
        return setup

    own = [site.directory / name for name in ("", "archive", "cursors", "spool")]
    with Engine(load(), site.directory / STATE_NAME, spared=own) as engine:
        cursor = worker.cursor(parse_subscription("*"), engine.sync, in_background=True)
        run(engine, cursor, worker, load)
