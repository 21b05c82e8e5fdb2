"""What a table in `relay.toml` can switch on. Each runs in a worker process, and is imported only if used."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from relay.settings import Table


class Service(NamedTuple):
    package: str
    """Its module `setup` has `parse(table, directory)`, and `EXAMPLES` with a value for each key."""
    worker: str
    """A module with `work(worker)`."""
    takes_backlog: bool = False
    """Whether its very first run begins with what the queue already holds."""
    follows: bool = True
    """Whether it reads the queue by `Worker.cursor`, so that the spool must wait for it."""

    @property
    def setup(self) -> ModuleType:
        return import_module(f"{self.package}.setup")


SERVICES = {
    "archive": Service("relay.archive", "relay.site.archiver", takes_backlog=True),
    "actions": Service("relay.pqact", "relay.site.actions"),
    "ldm": Service("relay.gateways.ldm", "relay.gateways.ldm.work", follows=False),
    "nntp": Service("relay.gateways.nntp", "relay.gateways.nntp.work", follows=False),
    "mqtt": Service("relay.gateways.mqtt", "relay.gateways.mqtt.work", follows=False),
    "web": Service("relay.web", "relay.web.work", follows=False),
}
LEADING = Service("relay.pqact", "relay.site.leading")
"""A second worker for the `[actions]` table, if that has rules for a pool's leader only."""


def implied_tables(tables: dict[str, Table], directory: Path) -> dict[str, Table]:
    """An `ldmd.conf` can switch on actions. A `Mistake` that this raises is in the `[ldm]` table."""
    if "ldm" not in tables:
        return tables
    actions = SERVICES["ldm"].setup.with_actions(tables.get("actions", {}), tables["ldm"], directory)
    return tables | {"actions": actions} if actions else tables
