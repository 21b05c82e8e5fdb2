"""What the gateway's threads share."""

import threading
from collections.abc import Callable

from relay.errors import Reason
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
