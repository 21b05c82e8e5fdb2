"""`relayd`: the queue, one node for each network, and the sockets, wired together."""

import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import nullcontext, suppress
from random import SystemRandom

import trio
from OpenSSL import SSL

from relay.errors import Refusal, RelayError
from relay.local.directory import Site
from relay.local.ports import adopted
from relay.logs import maintain_log
from relay.peer.context import Context
from relay.peer.driver import Driver
from relay.peer.node import Node
from relay.peer.timekeeper import Timekeeper
from relay.queue.entries import Entry
from relay.reports import Tally, log
from relay.settings import Table
from relay.site.commands import Commands
from relay.site.config import Config, load_config
from relay.site.credentials import Credentials, keep_renewed, load_credentials
from relay.site.pooling import Pooling
from relay.site.port import Port
from relay.site.recorder import RecordedIntake, Recorder
from relay.site.roll import Roll
from relay.site.server import ControlServer
from relay.site.status import Observer
from relay.site.wiring import checked_config, jobs_of, pool_network, settings_of
from relay.site.workers import Workers
from relay.trust.certificates import listener_context
from relay.words import format_duration

_MAINTENANCE_INTERVAL = 0.25
_ROLL_INTERVAL = 1.0


class Daemon:
    _driver: Driver
    _workers: Workers
    _tls: SSL.Context

    def __init__(self, site: Site, overrides: dict[str, Table], port: Port) -> None:
        self._site = site
        self._port = port
        self._overrides = overrides
        self._tally = Tally()
        self.is_restarting = False
        self._config = load_config(site, overrides)
        self._intake = RecordedIntake(site, self._config, load_credentials(site), self._tally.report)
        self._recorder = self._intake.recorder = Recorder(site.directory, self._intake.queue)
        self._intake.forward = self._forward
        self._nodes: dict[bytes, Node] = {}
        self._pooling = Pooling(self._nodes, self._intake.queue)
        self._timekeeper = Timekeeper(site.directory)
        self._timekeeper.on_step = self._on_clock_step

    async def run(self, control_socket: socket.socket) -> None:
        credentials = self._intake.credentials
        with trio.open_signal_receiver(
            signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1
        ) as signals:
            async with trio.open_nursery() as nursery:
                self._driver = Driver(nursery, self._timekeeper)
                self._workers = Workers(self._site, self._intake.queue, nursery)
                self._configure(self._config, credentials)
                self._start_tasks(nursery, control_socket)
                try:
                    self._intake.queue.resize(self._config.queue_bytes)
                except RelayError as error:
                    log.error("the queue keeps its size: %s", error)
                where = f"on {self._port.address}" if self._port.address else "without a port"
                log.info("%s is running %s, in %s", credentials.own.name, where, self._site.directory)
                await self._until_stopped(signals)
                await self._take_leave()
                nursery.cancel_scope.cancel()

    def _start_tasks(self, nursery: trio.Nursery, control_socket: socket.socket) -> None:
        intake, nodes, workers, pooling = self._intake, self._nodes, self._workers, self._pooling
        read_clock = self._driver.events.read_clock
        observer = Observer(self._site, self._port, intake, nodes, workers, pooling, self._tally)
        commands = Commands(intake, nodes, pooling, observer, self._overrides, self._reload, read_clock)
        server = ControlServer(intake, nodes, workers, pooling, self._driver.events, commands.run)
        nursery.start_soon(self._maintain)
        nursery.start_soon(self._recorder.run)
        nursery.start_soon(observer.run, read_clock)
        nursery.start_soon(self._call_roll)
        nursery.start_soon(trio.serve_listeners, server.serve, [adopted(control_socket)])
        nursery.start_soon(self._port.serve, nursery, self._serve_peer)

    async def _until_stopped(self, signals: AsyncIterator[int]) -> None:
        async for received in signals:
            if received != signal.SIGHUP:
                self.is_restarting &= received == signal.SIGUSR1
                return
            try:
                self._reload()
            except (RelayError, OSError) as error:
                log.error("not reloaded: %s", error)

    async def _take_leave(self) -> None:
        self._workers.stop()
        await self._pooling.hand_over()
        self._driver.events.read_clock()
        for node in self._nodes.values():
            node.stop()
        await self._driver.farewell()

    async def _serve_peer(self, stream: trio.SocketStream) -> None:
        await self._driver.serve(self._nodes, self._tls, stream)

    async def _maintain(self) -> None:
        while True:
            await trio.sleep(_MAINTENANCE_INTERVAL)
            self._driver.events.read_clock()
            self._intake.queue.maintain()
            self._attend_to_damage()
            self._tally.maintain()
            maintain_log()
            with suppress(OSError, RelayError):  # The queue has a renewal too, so saving it can wait.
                held = {each.network.own.id: each.network.own for each in self._intake.outlets.values()}
                keep_renewed(self._site, self._intake.credentials, held)

    def _attend_to_damage(self) -> None:
        queue = self._intake.queue
        if queue.repairs.has_news:
            queue.repairs.has_news = False
            for node in self._nodes.values():
                try:
                    node.receiver.ask_again()
                except (OSError, Refusal) as error:
                    node.context.report_failure(error)
        if not self.is_restarting and queue.needs_reopening:
            log.error(
                "files in %s have been damaged or deleted, so relayd starts again", self._site.directory
            )
            self.is_restarting = True
            signal.raise_signal(signal.SIGUSR1)

    def _on_clock_step(self, step: float) -> None:
        log.warning(
            "the clock was set %s by %s", "forward" if step > 0 else "back", format_duration(abs(step))
        )
        queue = self._intake.queue
        for key, hold in list(queue.overflow.holds.items()):
            if hold.until is not None and step > 0:  # Or its consumer would seem to have been away too long.
                hold.until += step
                queue.hold(key, hold)

    async def _call_roll(self) -> None:
        roll = Roll(self._intake)
        while True:
            await trio.sleep(_ROLL_INTERVAL)
            self._driver.events.read_clock()
            with suppress(OSError, RelayError):  # What a full disk refuses is noted at a later call.
                roll.call(self._nodes)

    def _forward(self, entry: Entry) -> None:
        sender = self._nodes[entry.network].sender
        assert sender
        sender.forward(entry)

    def _reload(self) -> None:
        """A bad config leaves the old one in force, and does not hold up a revocation."""
        credentials = load_credentials(self._site)
        try:
            config = checked_config(self._site, self._overrides)
            self._intake.queue.resize(config.queue_bytes)
            try:
                self._port.move(config.listen)
            except RelayError:
                self._intake.queue.resize(self._config.queue_bytes)
                raise
            self._intake.queue.overflow.ceiling = config.spool_bytes
            self._config, self._intake.is_shadow = config, config.shadow
        finally:
            self._intake.update(credentials)
            self._configure(self._config, credentials)

    def _configure(self, config: Config, credentials: Credentials) -> None:
        self._driver.events.read_clock()
        self._tls = listener_context(credentials.key)
        was_draining = any(node.context.draining for node in self._nodes.values())
        self._pooling.network = pool_network(config, credentials)
        for network_id, (network, shelf) in self._intake.outlets.items():
            settings = settings_of(
                config, credentials, network_id, is_pools=network_id == self._pooling.network
            )
            node = self._nodes.get(network_id)
            if node and node.context.network is network and node.context.settings.shadow == config.shadow:
                node.reconfigure(settings)
            else:
                if node:
                    node.stop()  # Its pass has been replaced, or it has become or ceased to be a shadow.
                clock = self._driver.events.clock
                context = Context(network, shelf, settings, clock, self._tally.report, log, SystemRandom())
                context.stopwatch = time.thread_time
                node = self._nodes[network_id] = self._driver.start(context)
                assert node.sender
                node.sender.witness = self._recorder
                if was_draining:
                    node.balancer.drain()
            node.standing.revoke(signed for owner, signed in credentials.revocations if owner == network_id)
            node.standing.renew(each.chain for each in credentials.renewed if each.network == network_id)
        self._workers.configure(jobs_of(config, credentials))

    def close(self) -> None:
        self._recorder.close()
        self._tally.flush()
        with suppress(OSError) if self.is_restarting else nullcontext():
            self._intake.queue.close()
        log.info("stopped")
