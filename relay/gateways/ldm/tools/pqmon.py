"""`pqmon`: the queue's figures, in LDM's columns."""

import time
from contextlib import closing
from typing import NamedTuple

from relay.gateways.ldm.tools.logbook import NOTE
from relay.local.directory import Site
from relay.queue.log import Log
from relay.reports import log

_HEADING = "nprods nfree  nempty      nbytes  maxprods  maxfree  minempty    maxext"


class _Figures(NamedTuple):
    """There are no slots to run out of, so the capacity stands for their number. No peaks are kept."""

    capacity: int
    used: int
    products: int
    oldest: int
    youngest: int
    is_full: bool

    def columns(self, *, extended: bool) -> str:
        empty, free = self.capacity - self.products, self.capacity - self.used
        line = f"{self.products:6} {1:5} {empty:7} {self.used:11} {self.products:9} {1:8} {empty:9} {free:9}"
        return f"{line} {self.oldest}" + f" {self.used:11}" * extended

    def sizes(self) -> str:
        sizes = self.capacity, self.used, self.used, self.capacity, self.products, self.products
        residence = (self.oldest, self.used, self.products) if self.is_full else (-1, -1, 0)
        return " ".join(map(str, (int(self.is_full), *sizes, self.oldest, self.youngest, *residence)))


def pqmon(site: Site, interval: float, *, sizes: bool, extended: bool) -> None:
    if not sizes:
        log.log(NOTE, _HEADING + ("    age    maxbytes" if extended else "  age"))
    while True:
        with closing(Log(site.directory)) as queue:
            figures = _measure(queue)
        if sizes:
            print(figures.sizes(), flush=True)
        else:
            log.log(NOTE, figures.columns(extended=extended))
        if not interval:
            return
        time.sleep(interval)


def _measure(queue: Log) -> _Figures:
    summary, head, now = queue.summary(), queue.ring.head, time.time()
    newest = (
        queue.seek(queue.position_past(lambda record: record.end < head)) if summary["products"] else None
    )
    return _Figures(
        summary["size"],
        min(summary["used"], summary["size"]),
        summary["products"],
        max(0, round(now - summary["oldest"])) if newest else 0,
        max(0, round(now - newest.received)) if newest else -1,
        queue.ring.tail > 0,
    )
