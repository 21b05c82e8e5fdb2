"""Standing in for `EXEC "rtstats"`: following the queue, and reporting to the host that the entry names."""

import random
import threading
import time
from contextlib import closing

from relay import limits
from relay.errors import Refusal, RelayError
from relay.gateways.ldm.client import delivering
from relay.gateways.ldm.conf.execs import Rtstats
from relay.gateways.ldm.connection import describe
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.headers import info_of
from relay.gateways.ldm.protocol.messages import ProductClass, Spec
from relay.gateways.ldm.standing import LdmStanding
from relay.gateways.ldm.statistics import Statistics
from relay.latch import Latch
from relay.local.cursor import Cursor
from relay.reports import log
from relay.subscriptions.feedtypes import EXP
from relay.subscriptions.parsing import parse_subscription
from relay.words import format_address, printable

_READ_INTERVAL = 1.0


class Reporter(threading.Thread):
    def __init__(self, context: Context, entry: Rtstats) -> None:
        super().__init__(name="rtstats", daemon=True)
        self.standing = LdmStanding(entry.host, format_address(entry.host, entry.port), "rtstats")
        self._gateway = context
        self._entry = entry
        self._since = time.time()
        self._statistics = Statistics()
        self._stopping = Latch()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        context, due = self._gateway, 0.0
        cursor = Cursor(
            context.site, parse_subscription("*"), self._since, with_bodies=False, admits=context.exports
        )
        with closing(cursor):
            while not self._stopping.wait(_READ_INTERVAL):
                self._count(cursor)
                if time.monotonic() >= due and self._statistics.has_changed:
                    self._report()
                    due = time.monotonic() + limits.LDM_REPORT_INTERVAL * random.uniform(1, 1.5)

    def _count(self, cursor: Cursor) -> None:
        entry, deadline = self._entry, time.monotonic() + _READ_INTERVAL * 10
        cursor.refill()
        while cursor.unfinished:
            product = cursor.unfinished.popleft()
            info = info_of(product)
            if (
                info.feedtype & entry.feedtypes
                and entry.regex.search(info.identifier)
                and not product.on_demand
            ):
                self._statistics.add(info, product.received)
            if not cursor.unfinished and time.monotonic() < deadline:
                cursor.refill()

    def _report(self) -> None:
        entry = self._entry
        reports = self._statistics.reports(entry.hostname or self._gateway.setup.hostname, time.time())
        try:
            with delivering(entry.host, entry.port, ProductClass((Spec(EXP),))) as delivery:
                for info, data in reports:
                    delivery.send(info, [data])
        except (OSError, RelayError) as error:
            problem = printable(describe(error))
            if problem != self.standing.problem:
                log.warning("Statistics were not sent: %s", problem)
            self.standing.become("refused" if isinstance(error, Refusal) else "down", problem)
        else:
            self._statistics.note_sent()
            self.standing.become("up")
