"""`relayd`: the queue, one node for each network, and the sockets, wired together."""

import os
import resource
import signal
import socket
from contextlib import ExitStack, closing
from functools import partial
from random import SystemRandom
from typing import Any

import trio

from relay.errors import RelayError
from relay.local import control
from relay.local.directory import Site
from relay.local.worker import Orders
from relay.logs import maintain_log
from relay.peer.context import Context, Settings
from relay.peer.driver import Driver
from relay.peer.fetching import Match
from relay.peer.node import Node
from relay.queue.entries import Entry, Query
from relay.reports import Tally, log
from relay.settings import Table
from relay.site.config import Config, Membership, load_config
from relay.site.credentials import Credentials, load_credentials
from relay.site.recorder import RecordedIntake, Recorder
from relay.site.server import Command, ControlServer
from relay.site.services import SERVICES
from relay.site.status import Observer
from relay.site.workers import Job, Workers
from relay.trust.certificates import listener_context
from relay.words import format_address

_MAINTENANCE_INTERVAL = 0.25
_BACKLOG = 1024


def run_daemon(site: Site, overrides: dict[str, Table]) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    with ExitStack() as stack:
        if not (lock := site.lock("daemon")):
            raise RelayError(f"relayd is already running for {site.directory}. See `relay status`.")
        stack.enter_context(lock)
        config = load_config(site, overrides)
        listeners = [stack.enter_context(_listen(*config.listen))] if config.listen else []
        # Binding first tells a publisher that is writing the queue itself to hand it over.
        control_socket = stack.enter_context(_bind_control(site))
        stack.callback(site.socket_file.unlink, missing_ok=True)
        if not (lock := site.lock("writer")):
            log.info("waiting for an insert to hand over the queue")
            lock = site.lock("writer", wait=True)
        assert lock
        stack.enter_context(lock)
        daemon = stack.enter_context(closing(Daemon(site, overrides)))
        trio.run(daemon.run, listeners, control_socket)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise RelayError(
            f"Cannot listen on {format_address(host, port)}: {cause.lower()}. Change `listen` in relay.toml."
        ) from None


def _bind_control(site: Site) -> socket.socket:
    site.socket_file.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with site.socket_address() as address:
        listener.bind(address)
    site.socket_file.chmod(0o600)
    listener.listen(_BACKLOG)
    return listener


class Daemon:
    _driver: Driver
    _workers: Workers
    _observer: Observer

    def __init__(self, site: Site, overrides: dict[str, Table]) -> None:
        self._site = site
        self._overrides = overrides
        self._tally = Tally()
        self._config = load_config(site, overrides)
        self._listening = format_address(*self._config.listen) if self._config.listen else None
        self._intake = RecordedIntake(site, self._config, load_credentials(site), self._tally.report)
        self._recorder = self._intake.recorder = Recorder(site.directory, self._intake.queue)
        self._intake.forward = self._forward
        self._nodes: dict[bytes, Node] = {}

    async def run(self, listeners: list[socket.socket], control_socket: socket.socket) -> None:
        credentials = self._intake.credentials
        tls = listener_context(credentials.key)
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                self._driver = Driver(nursery)
                self._workers = Workers(self._site, self._intake.queue, nursery)
                self._configure(self._config, credentials)
                server = ControlServer(
                    self._intake, self._nodes, self._workers, self._driver.read_clock, self._run_command
                )
                self._observer = Observer(
                    self._site, self._listening, self._intake, self._nodes, self._workers, self._tally
                )
                nursery.start_soon(self._maintain)
                nursery.start_soon(self._recorder.run)
                nursery.start_soon(self._observer.run, self._driver.read_clock)
                nursery.start_soon(trio.serve_listeners, server.serve, [_adopted(control_socket)])
                for listener in listeners:
                    serve = partial(self._driver.serve, self._nodes, tls)
                    nursery.start_soon(trio.serve_listeners, serve, [_adopted(listener)])
                where = f"on {self._listening}" if self._listening else "without a port"
                log.info("%s is running %s, in %s", credentials.own.name, where, self._site.directory)
                async for received in signals:
                    if received != signal.SIGHUP:
                        break
                    try:
                        self._reload()
                    except (RelayError, OSError) as error:
                        log.error("not reloaded: %s", error)
                self._workers.stop()
                self._driver.read_clock()
                for node in self._nodes.values():
                    node.stop()
                await self._driver.farewell()
                nursery.cancel_scope.cancel()

    async def _maintain(self) -> None:
        while True:
            await trio.sleep(_MAINTENANCE_INTERVAL)
            self._intake.queue.maintain()
            self._tally.maintain()
            maintain_log()

    def _forward(self, entry: Entry) -> None:
        sender = self._nodes[entry.network].sender
        assert sender
        sender.forward(entry)

    def _reload(self) -> None:
        config, credentials = load_config(self._site, self._overrides), load_credentials(self._site)
        if (config.listen, config.queue_bytes) != (self._config.listen, self._config.queue_bytes):
            log.warning("a change to listen or queue_size waits for a restart")
        self._intake.queue.overflow.ceiling = config.spool_bytes
        self._intake.update(credentials)
        self._configure(config, credentials)

    def _configure(self, config: Config, credentials: Credentials) -> None:
        self._driver.read_clock()
        for network_id, (network, shelf) in self._intake.outlets.items():
            default = (
                config.own if network_id == credentials.own.network else Membership(config.own.subscription)
            )
            settings = _settings(config, config.joined.get(network_id, default))
            node = self._nodes.get(network_id)
            if node and node.context.network is network:
                node.reconfigure(settings)
            else:
                if node:
                    node.stop()  # Its pass has been replaced.
                context = Context(
                    network, shelf, settings, self._driver.clock, self._tally.report, log, SystemRandom()
                )
                node = self._nodes[network_id] = self._driver.start(context)
                assert node.sender
                node.sender.witness = self._recorder
            node.revoke([signed for owner, signed in credentials.revocations if owner == network_id])
        self._workers.configure(_jobs(config, credentials))

    async def _run_command(self, command: Command) -> Any:
        if isinstance(command, control.Reload):
            return self._reload()
        if isinstance(command, control.Status):
            return self._observer.snapshot()
        if isinstance(command, control.View):
            if command.name == "overrides":
                return self._overrides
            return self._observer.view(command.name, command.arguments)
        for node in [self._nodes[own.network] for own in self._intake.credentials.active]:
            if match := await self._fetch(node, Query(command.id, command.group, command.name, command.time)):
                return match.entry.bundle.id(match.place)
        return None

    async def _fetch(self, node: Node, query: Query) -> Match | None:
        sender, receiver = trio.open_memory_channel[Match | None](1)
        self._driver.read_clock()
        node.fetcher.fetch(query, sender.send_nowait)
        return await receiver.receive()

    def close(self) -> None:
        self._recorder.close()
        self._tally.flush()
        self._intake.queue.close()
        log.info("stopped")


def _jobs(config: Config, credentials: Credentials) -> list[Job]:
    exportable = [own.network.hex() for own in credentials.passes if own.may_export]
    return [Job(name, SERVICES[name], Orders(table, exportable)) for name, table in config.tables.items()]


def _settings(config: Config, membership: Membership) -> Settings:
    return Settings(
        membership.subscription,
        membership.since,
        membership.peers,
        membership.seeds,
        config.addresses,
        config.discover,
        config.max_downstreams,
        config.rate_caps,
    )


def _adopted(listener: socket.socket) -> trio.SocketListener:
    return trio.SocketListener(trio.socket.from_stdlib_socket(listener))
