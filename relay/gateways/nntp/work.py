"""The gateway's process: a feeder for each peer that is sent to, and the listener."""

import re
import socket
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

import trio

from relay import limits
from relay.errors import RelayError, innermost
from relay.gateways.nntp.backlog import Backlog
from relay.gateways.nntp.database import database_path
from relay.gateways.nntp.exports import Exports
from relay.gateways.nntp.feeder import Feeder
from relay.gateways.nntp.importer import Importer
from relay.gateways.nntp.library import Library
from relay.gateways.nntp.listener import Listener
from relay.gateways.nntp.numbers import Numbers
from relay.gateways.nntp.setup import Setup, parse
from relay.gateways.nntp.staging import History, Staging
from relay.gateways.nntp.unsealed import Adopter
from relay.local.listening import Port
from relay.local.worker import Worker
from relay.queue.database import setting_aside_damage

_TICK = 0.25


def work(worker: Worker) -> None:
    loss = "the articles that it listed are lost"
    try:
        with setting_aside_damage(worker.site.directory, "nntp/*.db", loss) as note_opened:
            trio.run(_run, worker, note_opened)
    except* (RelayError, OSError, sqlite3.DatabaseError) as errors:
        error = innermost(errors)
        if isinstance(error, sqlite3.DatabaseError):
            folder = worker.site.directory / "nntp"
            error = RelayError(f"Cannot use the files in {folder}: {error}. Check that disk.")
        raise error from None


async def _run(worker: Worker, note_opened: Callable[[], None]) -> None:
    path = database_path(worker.site, "staging")
    staging, history = Staging(path, worker.tally.report), History(path)
    exports = Exports(worker, lambda tag: staging.new_paths.get(tag) or history.path_of(tag))
    with closing(Numbers(worker.site, exports, worker.tally.report)) as numbers:
        note_opened()
        importer = Importer(worker.site, staging, Adopter(worker), worker.tally.report)
        listener = Listener(_setup(worker), importer, history, Library(numbers, exports), worker.tally.report)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listener.deliver)
            await _Gateway(worker, exports, listener, nursery).run()
            nursery.cancel_scope.cancel()


def _setup(worker: Worker) -> Setup:
    return parse(worker.table, worker.site.directory)


class _Gateway:
    def __init__(self, worker: Worker, exports: Exports, listener: Listener, nursery: trio.Nursery) -> None:
        self._worker = worker
        self._exports = exports
        self._listener = listener
        self._nursery = nursery
        self._feeders: dict[str, Feeder] = {}
        self._port = Port("nntp", "news servers and newsreaders", self._admit, worker.tally.report)
        self._resolve_at = 0.0

    async def run(self) -> None:
        worker, listener = self._worker, self._listener
        await self._configure(listener.setup)
        self._nursery.start_soon(self._port.run)
        while not worker.stopping:
            if worker.take_reload():
                await self._configure(_setup(worker))
            if trio.current_time() >= self._resolve_at:
                self._resolve_at = trio.current_time() + limits.NNTP_RESOLVE_INTERVAL
                self._nursery.start_soon(listener.resolve)
            worker.publish(self._status())
            is_behind = listener.library.numbers.catch_up()
            with trio.move_on_after(0 if is_behind else _TICK):
                await trio.lowlevel.wait_readable(worker.wakeup)
                worker.wait(None, 0)  # This clears it.

    async def _configure(self, setup: Setup) -> None:
        self._listener.setup, self._resolve_at = setup, 0.0
        self._port.move_to(setup.listen)
        own_name = re.sub(r"[^a-z0-9._-]", "-", socket.gethostname().lower())
        self._exports.path_name = setup.path_name or own_name
        fed = {peer.name: peer for peer in setup.peers if peer.send.text}
        for name, feeder in list(self._feeders.items()):
            if name not in fed or not feeder.suits(fed[name], setup.read):
                self._feeders.pop(name).scope.cancel()
                await feeder.ended.wait()
        for name in fed.keys() - self._feeders.keys():
            self._feeders[name] = Feeder(Backlog(self._worker, self._exports, fed[name], setup.read))
            self._nursery.start_soon(self._feeders[name].run)

    def _admit(self, stream: socket.socket, host: str, _port: int) -> None:
        self._nursery.start_soon(self._listener.serve, stream, host)

    def _status(self) -> dict[str, Any]:
        listener, rows = self._listener, []
        for feeder in self._feeders.values():
            feeder.standing.lag = feeder.backlog.lag
            rows.append(feeder.standing.row())
        rows += [listener.standing(peer).row() for peer in listener.setup.peers if peer.feeds_us]
        return {"listen": self._port.bound, "peers": rows, "problems": self._port.problems}
