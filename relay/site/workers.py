"""Supervising the processes that work beside `relayd`. Their own side is in `local/worker.py`."""

import json
import logging
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import trio

from relay import limits
from relay.backoff import Backoff
from relay.errors import Reason
from relay.local.directory import Site
from relay.local.worker import CURSOR_PREFIX, Orders
from relay.queue.holds import Hold
from relay.queue.writer import Queue
from relay.reports import log
from relay.site.services import Service
from relay.words import format_duration, format_ending, printable

_HOLD_PREFIX = f"local {CURSOR_PREFIX}".encode()
_REASONS = {reason.value: reason for reason in Reason}
_FIRST_PAUSE = 0.1
_LAST_WORDS = 0.1


class Job(NamedTuple):
    name: str
    service: Service
    orders: Orders
    parent: str | None = None
    """The job that had its work until now, whose place in the queue it starts from."""


class Workers:
    def __init__(self, site: Site, queue: Queue, nursery: trio.Nursery) -> None:
        self._site = site
        self._queue = queue
        self._nursery = nursery
        self._running: dict[str, _Supervisor] = {}

    def configure(self, jobs: Iterable[Job]) -> None:
        """Start the new jobs, end those that are gone, and tell the rest to reload."""
        wanted = {job.name: job for job in jobs}
        for name in self._running.keys() - wanted.keys():
            self._running.pop(name).scope.cancel()
        for key in self._queue.overflow.holds.keys() - set(map(hold_key, wanted)):
            if key.startswith(_HOLD_PREFIX):
                self._queue.hold(key, None)
        for name, job in wanted.items():
            if name in self._running:
                self._running[name].reload(job.orders)
            else:
                self._running[name] = _Supervisor(self._site, job, self._hold_for(job))
                self._nursery.start_soon(self._running[name].run)

    def _hold_for(self, job: Job) -> int:
        if not job.service.follows:
            return 0
        earlier = self._queue.overflow.holds.get(hold_key(job.name))
        earlier = earlier or self._queue.overflow.holds.get(hold_key(job.parent or job.name))
        position = earlier.position if earlier else 0 if job.service.takes_backlog else self._queue.ring.head
        self._queue.hold(hold_key(job.name), Hold(job.name, b"", position), promptly=True)
        return position

    def awaits(self, key: bytes) -> bool:
        """Whether a hold is that of a worker, which is waited for however long it is away."""
        return key in map(hold_key, self._running)

    def snapshot(self) -> dict[str, dict[str, Any]]:
        return {name: supervisor.snapshot() for name, supervisor in self._running.items()}

    def stop(self) -> None:
        for supervisor in self._running.values():
            supervisor.scope.cancel()


def hold_key(name: str) -> bytes:
    return _HOLD_PREFIX + name.encode()


class _Supervisor:
    def __init__(self, site: Site, job: Job, position: int) -> None:
        self.scope = trio.CancelScope()
        self._name = job.name
        self._command = [sys.executable, "-P", "-m", "relay.local.worker"]
        self._command += [str(site.directory), job.name, job.service.worker, str(position)]
        self._pid: int | None = None
        self._orders = job.orders
        self._reordered = trio.Event()
        self._pausing = trio.CancelScope()
        self._restarts = 0
        self._problem: str | None = None
        self._status: dict[str, Any] = {}

    def snapshot(self) -> dict[str, Any]:
        return self._status | {"pid": self._pid, "restarts": self._restarts, "problem": self._problem}

    def reload(self, orders: Orders) -> None:
        self._orders = orders
        self._pausing.cancel()  # What made it fail may have been put right.
        self._reordered.set()

    async def run(self) -> None:
        backoff = Backoff(_FIRST_PAUSE, limits.WORKER_PAUSE)
        with self.scope:
            while True:
                self._pausing = trio.CancelScope()
                try:
                    ending = format_ending(await self._run_once())
                except OSError as error:
                    ending = f"could not be started: {error.strerror}"
                pause = backoff.next_pause()
                self._problem = self._problem or f"It {ending}."
                log.error("%s %s, and starts again in %s", self._name, ending, format_duration(pause))
                with self._pausing:
                    await trio.sleep(pause)
                self._restarts += 1

    async def _run_once(self) -> int:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # In a group of its own, Ctrl-C does not reach it or its children in the middle of their work.
            process = await trio.lowlevel.open_process(
                self._command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
            )
            theirs.close()
            self._pid, self._problem = process.pid, None
            try:
                await self._attend(process, ours)
            finally:
                self._pid = None
        return await process.wait()

    async def _attend(self, process: trio.Process, channel: socket.socket) -> None:
        assert process.stdout
        async with trio.open_nursery() as nursery:
            logging_scope = trio.CancelScope(shield=True)
            nursery.start_soon(self._copy_log, process.stdout, logging_scope)
            nursery.start_soon(self._converse, channel)
            try:
                await process.wait()
            finally:
                process.terminate()
                with trio.move_on_after(limits.WORKER_STOP_WAIT, shield=True):
                    await process.wait()
                process.kill()
                # Its children may keep the pipe open.
                logging_scope.deadline = trio.current_time() + _LAST_WORDS
                nursery.cancel_scope.cancel()

    async def _copy_log(self, output: trio.abc.ReceiveStream, scope: trio.CancelScope) -> None:
        levels = logging.getLevelNamesMapping()
        with scope:
            async with output:
                async for line in _lines(output, limits.WORKER_LINE_BYTES):
                    text = line.decode(errors="backslashreplace")
                    word, _, rest = text.partition(" ")
                    level, text = (levels[word], rest) if word in levels else (logging.WARNING, text)
                    about = {"worker": self._name, "reason": _REASONS.get(text.partition(": ")[0])}
                    log.log(level, "%s: %s", self._name, printable(text), extra=about)
                    if level == logging.CRITICAL:
                        self._problem = printable(text)

    async def _converse(self, channel: socket.socket) -> None:
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(channel.dup()))
        async with stream, trio.open_nursery() as nursery:
            nursery.start_soon(self._give_orders, stream)
            async for line in _lines(stream, limits.WORKER_STATUS_BYTES):
                with suppress(ValueError):  # A killed worker can leave half a line.
                    self._status = json.loads(line)

    async def _give_orders(self, stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                self._reordered = trio.Event()
                await stream.send_all(json.dumps(self._orders, default=str).encode() + b"\n")
                await self._reordered.wait()


async def _lines(stream: trio.abc.ReceiveStream, longest: int) -> AsyncIterator[bytes]:
    rest = b""
    with suppress(trio.BrokenResourceError):
        async for piece in stream:
            *lines, rest = (rest + piece).split(b"\n")
            rest = rest[:longest]
            for line in lines:
                yield line[:longest]
    if rest:
        yield rest
