"""The worker that runs a site's rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from relay.local.directory import Site
from relay.local.worker import Worker
from relay.pqact.backlog import BACKLOG_FILE
from relay.pqact.engine import Engine
from relay.pqact.protection import OWN, Ward, wards_for
from relay.pqact.running import run
from relay.pqact.setup import LEADER_NAME, Setup, parse
from relay.queue.database import setting_aside_damage
from relay.site.config import named_files
from relay.site.services import SERVICES
from relay.subscriptions.parsing import parse_subscription

_OWN_NAMES = (
    "relay.toml* *.key *.pem passes* control *.lock *.db *.db-* queue queue.* ballast history-* damaged-* "
    "spool cursors inventory replay-* *.v[0-9] .relay-* watch watch.* watch-*"
)


def work(worker: Worker) -> None:
    with engine_of(worker) as engine:
        cursor = worker.cursor(parse_subscription("*"), engine.sync, in_background=True)
        run(engine, cursor, worker, partial(setup_of, worker))


def setup_of(worker: Worker) -> Setup:
    return parse(worker.table, worker.site.directory).share(leader_only=worker.name == LEADER_NAME)


@contextmanager
def engine_of(worker: Worker) -> Iterator[Engine]:
    site, loss = worker.site, "the actions that were waiting or had failed are lost"
    own = partial(own_files, site)
    with (
        setting_aside_damage(site.directory, f"{worker.name}/{BACKLOG_FILE}", loss) as note_opened,
        Engine(setup_of(worker), site.directory / worker.name, own=own, tally=worker.tally) as engine,
    ):
        note_opened()
        yield engine


def own_files(site: Site) -> Iterator[Ward]:
    """What a site keeps in its directory, and every file that its config names."""
    yield from (Ward(site.directory, names, OWN) for names in (*_OWN_NAMES.split(), *SERVICES))
    yield from (Ward(site.directory, f"{name}[.-]*", OWN) for name in SERVICES)
    yield from wards_for(site.config_file, OWN)
    for path in named_files(site):
        yield from wards_for(path, "a file that relay.toml names")
