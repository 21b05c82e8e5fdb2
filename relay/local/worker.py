"""A worker process's own side: what it is told by `relayd`, and what it tells.

def work(worker: Worker) -> None:
    with closing(worker.cursor(subscription, sync=flush)) as cursor:
        while not worker.stopping:
            if worker.take_reload():
                ...
            cursor.refill()
            if not cursor.unfinished:
                worker.wait(*cursor.idle())
            while cursor.unfinished:
                handle(cursor.unfinished[0])
                cursor.unfinished.popleft()
            worker.publish({"handled": count})
"""

import json
import logging
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from relay import limits
from relay.errors import RelayError
from relay.local.cursor import Cursor
from relay.local.directory import Site
from relay.polling import wait_to_read
from relay.process import prepare_process
from relay.queue.entries import Entry
from relay.reports import Tally, log
from relay.settings import Table
from relay.subscriptions.subscription import Subscription

CURSOR_PREFIX = "worker."

_PUBLISH_INTERVAL = 0.1


class Orders(NamedTuple):
    """What `relayd` tells a worker when it starts, and at each reload."""

    table: Table
    exportable: list[str]
    """The networks whose passes let this site export through gateways, in hex."""
    is_shadow: bool = False


class Worker:
    def __init__(self, site: Site, name: str, position: int, channel: socket.socket) -> None:
        self.site = site
        self.name = name
        self.stopping = False
        """Once this is set, `work` has `limits.WORKER_STOP_WAIT` to return before the process is killed."""
        self.wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        """A descriptor that becomes readable on a reload or a stop. `take_reload` clears it."""
        self.tally = Tally()
        """Refusals and drops that are reported to this reach the log, the status and the metrics."""
        self.position = position
        """Where in the queue its very first run begins."""
        self._lines = channel.makefile("rb", buffering=0)
        self._orders = Orders(*json.loads(self._lines.readline()))
        self._channel = channel
        self._reloads = self._reloads_taken = 0
        self._status: dict[str, Any] = {}
        signal.signal(signal.SIGTERM, self._stop)
        threading.Thread(target=self._attend, daemon=True).start()

    @property
    def table(self) -> Table:
        """Its table of `relay.toml`, as of the last reload."""
        return self._orders.table

    @property
    def is_at_a_shadow(self) -> bool:
        return self._orders.is_shadow

    def may_export(self, entry: Entry) -> bool:
        return self.exports(entry.network)

    def exports(self, network: bytes) -> bool:
        return network.hex() in self._orders.exportable

    def cursor(self, subscription: Subscription, sync: Callable[[], None], **options: Any) -> Cursor:
        """Its durable place in the queue. The spool keeps what lies beyond, however long it is down."""
        name = CURSOR_PREFIX + self.name
        return Cursor(
            self.site,
            subscription,
            0.0,
            name=name,
            sync=sync,
            first_position=self.position,
            **options,
        )

    def take_reload(self) -> bool:
        """Whether there has been a reload since it last asked."""
        if self._reloads == self._reloads_taken:
            return False
        self._clear_wakeup()
        self._reloads_taken = self._reloads
        return True

    def wait(self, descriptor: int | None, timeout: float) -> None:
        """Sleep until the descriptor is readable, or there is a reload or a stop."""
        if self.stopping or self._reloads != self._reloads_taken:
            return
        wait_to_read(self.wakeup, descriptor, timeout=timeout)
        self._clear_wakeup()

    def publish(self, status: dict[str, Any]) -> None:
        """Show this in `relay status`. It is cheap to call. Do not change the object afterwards."""
        self._status = status

    def _clear_wakeup(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.wakeup)

    def _stop(self, *_: object) -> None:
        self.stopping = True
        os.eventfd_write(self.wakeup, 1)

    def _attend(self) -> None:
        try:
            with suppress(ConnectionError):
                self._converse()
        finally:
            # relayd is gone, so nobody else is left to end a worker that is stuck.
            signal.setitimer(signal.ITIMER_REAL, limits.WORKER_STOP_WAIT)
            os.kill(os.getpid(), signal.SIGTERM)

    def _converse(self) -> None:
        sent, counted = self._status, 0
        while True:
            if select.select([self._channel], [], [], _PUBLISH_INTERVAL)[0]:
                if not (line := self._lines.readline()).endswith(b"\n"):
                    return
                self._orders = Orders(*json.loads(line))
                self._reloads += 1
                os.eventfd_write(self.wakeup, 1)
            self.tally.maintain()
            if self._status is not sent or counted != self.tally.total:
                sent, counted = self._status, self.tally.total
                self._channel.sendall(status_line(sent, self.tally) + b"\n", socket.MSG_NOSIGNAL)


def status_line(status: dict[str, Any], tally: Tally) -> bytes:
    """relayd would pass over one that is too long, and go on showing the last. So its lists are cut."""
    while True:
        line = json.dumps(status | {"refusals": tally.snapshot()}).encode()
        lists = {key: value for key, value in status.items() if value and isinstance(value, list)}
        if len(line) <= limits.WORKER_STATUS_BYTES or not lists:
            return line
        key = max(lists, key=lambda key: len(json.dumps(lists[key])))
        status = status | {key: lists[key][: len(lists[key]) // 2], "cut_short": True}


def _main(directory: str, name: str, module: str, position: str) -> None:
    prepare_process()
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.INFO)
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)  # Its children must not inherit the channel.
    worker = Worker(Site(directory), name, int(position), channel)
    try:
        # The worker of a daemon that was killed may still be finishing.
        lock = worker.site.lock(f"worker-{name}", wait=True)
        assert lock
        os.dup(lock.fileno())  # This holds it until the process ends, for threads can outlive `work`.
        lock.close()
        import_module(module).work(worker)
    except (RelayError, OSError) as error:
        log.critical("%s", error)
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
