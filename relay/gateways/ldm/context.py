"""What the gateway's threads share, and how each shows in `relay status`."""

import threading
from collections.abc import Callable
from typing import Any

from relay.errors import Reason
from relay.gateways.ldm.connection import Connection
from relay.gateways.ldm.recent import Echoes
from relay.gateways.ldm.setup import Setup
from relay.local.directory import Site
from relay.local.standing import Standing
from relay.queue.entries import Entry
from relay.queue.log import Log
from relay.reports import Report


class Context:
    def __init__(self, site: Site, setup: Setup, report: Report, may_export: Callable[[Entry], bool]) -> None:
        self.site = site
        self.setup = setup
        """A reload replaces it."""
        self.log = Log(site.directory)
        self.echoes = Echoes(self.log)
        self._report = report
        self._may_export = may_export
        self._lock = threading.Lock()

    def report(self, reason: Reason, detail: str, count: int = 1) -> None:
        with self._lock:
            self._report(reason, detail, count)

    def exports(self, entry: Entry) -> bool:
        return entry.bundle.group in self.setup.export and self._may_export(entry)


class LdmStanding(Standing):
    """Over all of a peer's connections, each of which counts its own bytes."""

    connection: Connection | None = None

    def use(self, connection: Connection | None) -> None:
        earlier, self.connection = self.connection, connection
        if earlier:
            self.bytes_sent += earlier.bytes_sent
            self.bytes_received += earlier.bytes_received

    def row(self) -> dict[str, Any]:
        row = super().row()
        if connection := self.connection:
            row["bytes_sent"] += connection.bytes_sent
            row["bytes_received"] += connection.bytes_received
        return row
