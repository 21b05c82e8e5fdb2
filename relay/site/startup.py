"""Starting `relayd`: taking the site's locks and sockets in the order that lets a publisher hand over."""

import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, closing

import trio

from relay import limits
from relay.errors import RelayError
from relay.local.directory import Site
from relay.reports import log
from relay.settings import Table
from relay.site.daemon import Daemon
from relay.site.port import Port
from relay.site.wiring import checked_config


def run_daemon(site: Site, overrides: dict[str, Table]) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    with ExitStack() as stack:
        if not (lock := site.lock("daemon")):
            raise RelayError(f"relayd is already running for {site.directory}. See `relay status`.")
        stack.enter_context(lock)
        config = checked_config(site, overrides)
        port = stack.enter_context(closing(Port(config.listen)))
        # Binding first tells a publisher that is writing the queue itself to hand it over.
        control_socket = stack.enter_context(_bind_control(site))
        stack.callback(site.socket_file.unlink, missing_ok=True)
        if not (lock := site.lock("writer")):
            log.info("waiting for an insert to hand over the queue")
            lock = site.lock("writer", wait=True)
        assert lock
        stack.enter_context(lock)
        # It reads the config again: until the socket was bound, no command could tell it of a change.
        daemon = stack.enter_context(closing(Daemon(site, overrides, port)))
        trio.run(daemon.run, control_socket)
    if daemon.is_restarting:
        os.execv(sys.executable, sys.orig_argv)


def _bind_control(site: Site) -> socket.socket:
    site.socket_file.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with site.socket_address() as address:
        listener.bind(address)
    site.socket_file.chmod(0o600)
    listener.listen(limits.LISTEN_BACKLOG)
    return listener
