"""What the gateway's threads share, and how each shows in `relay status`."""

import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from relay.errors import Reason
from relay.gateways.ldm.connection import Connection
from relay.gateways.ldm.recent import Echoes
from relay.gateways.ldm.setup import Setup
from relay.local.directory import Site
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


class Standing:
    """How things stand with one peer, over all of its connections."""

    def __init__(self, name: str, address: str, role: str) -> None:
        self.name = name
        self.address = address
        self.role = role
        self.state = "dialling"
        self.problem: str | None = None
        self.since = time.time()
        self.lag: float | None = None
        self.connection: Connection | None = None
        self._sent = self._received = 0

    def become(self, state: Literal["up", "down", "refused"], problem: str | None = None) -> None:
        if state != self.state:
            self.since = time.time()
        self.state, self.problem = state, problem

    def use(self, connection: Connection | None) -> None:
        earlier, self.connection = self.connection, connection
        if earlier:
            self._sent += earlier.bytes_sent
            self._received += earlier.bytes_received

    def snapshot(self) -> dict[str, Any]:
        connection = self.connection
        return {
            "name": self.name,
            "address": self.address,
            "role": self.role,
            "state": self.state,
            "problem": self.problem,
            "since": self.since,
            "bytes_sent": self._sent + (connection.bytes_sent if connection else 0),
            "bytes_received": self._received + (connection.bytes_received if connection else 0),
            "lag": self.lag,
        }
