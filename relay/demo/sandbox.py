"""Throwaway sites, each with a real `relayd` process, on this machine."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, Self

from relay import limits, linux
from relay.errors import RelayError
from relay.local import control
from relay.local.directory import Site
from relay.polling import wait_to_read
from relay.queue.log import Log
from relay.site import setup
from relay.site.config import editing_config
from relay.subscriptions.patterns import parse_patterns
from relay.trust.invitations import Invitation

RELAY = (sys.executable, "-P", "-m", "relay")

# It outlives a sandbox's owner that is killed, ends its own process group, and clears up after the workers.
_WARDEN = 'read _ || { trap "" TERM HUP; kill -TERM 0; kill -CONT 0; sleep 3; rm -rf -- "$@"; kill -KILL 0; }'


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = 30.0, interval: float = 0.01) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise RelayError(f"Gave up after {timeout:.0f} s of waiting for {what}.")
        time.sleep(interval)
    return result


def children_of(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                children += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return children


class LocalSite:
    def __init__(
        self, directory: Path, name: str, address: str, prefix: Sequence[str], group: int, **settings: Any
    ) -> None:
        self.name = name
        self.address = address
        self.directory = directory / name
        self.log_file = directory / f"{name}.log"
        self.site = Site(self.directory)
        self.process: Popen[bytes] | None = None
        self._prefix, self._group = prefix, group
        self._orphans: list[int] = []
        setup.create_site(self.site, name, listen=address, **settings)

    def invite(
        self, name: str, read: str = "*", publish: str = "", *, lifetime: float = limits.DAY, **rights: bool
    ) -> Invitation:
        readable, publishable = parse_patterns(read), parse_patterns(publish)
        invitation = setup.invite(
            self.site, name, read=readable, publish=publishable, lifetime=lifetime, network=None, **rights
        )
        self.reload()
        return invitation

    def join(
        self, invitation: Invitation, want: str | None = None, *, peers: Sequence[LocalSite] | None = None
    ) -> None:
        """With `peers`, those are pinned in place of the invitation's addresses."""
        if peers is not None:
            invitation = Invitation(invitation.ticket, invitation.key, ())
        setup.join(self.site, invitation, want, None)
        for peer in peers or ():
            setup.add_peer(self.site, peer.address, None)
        self.reload()

    def configure(self, **settings: Any) -> None:
        with editing_config(self.site) as document:
            document.update(settings)
        self.reload()

    def reload(self) -> None:
        control.ask(self.site, control.Reload())

    def start(self, *, wait: bool = True) -> None:
        with self.log_file.open("ab") as log:
            command = [*self._prefix, *RELAY, "daemon", "--site", str(self.directory)]
            self.process = Popen(command, stdin=DEVNULL, stdout=log, stderr=log, process_group=self._group)
        if wait:
            self.wait_until_running()

    def wait_until_running(self) -> None:
        wait_until(self.status, f"{self.name} to start")

    def status(self) -> dict[str, Any]:
        """Empty while the daemon is not running."""
        if self.process and self.process.poll() is not None:
            raise RelayError(f"The daemon of {self.name} ended: {self.log_file.read_text()[-4000:]}")
        answer = control.ask(self.site, control.Status())
        return answer.result if answer else {}

    def linked(self) -> set[str]:
        """The names of the peers that it is linked to and has caught up with."""
        return {peer["name"] for peer in self.status().get("peers", ()) if peer["state"] == "up"}

    def count(self) -> int:
        """How many products its queue has taken in all."""
        log = Log(self.directory)
        try:
            return log.ring.ordinal
        finally:
            log.close()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if not self.process:
            return
        self._forget_ended_orphans(0)
        for worker in children_of(self.process.pid) if self.process.poll() is None else ():
            with suppress(ProcessLookupError):
                self._orphans.append(linux.pidfd_open(worker))
        self.process.send_signal(how)
        self.process.wait()
        self.process = None

    def end_workers(self) -> None:
        """Those of a daemon that was killed stop by themselves, but write on until then."""
        self._forget_ended_orphans(2 * limits.WORKER_STOP_WAIT)
        for orphan in self._orphans:
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(orphan, signal.SIGKILL)
        self._forget_ended_orphans(limits.MINUTE)

    def _forget_ended_orphans(self, patience: float) -> None:
        for orphan in self._orphans.copy():
            if wait_to_read(orphan, timeout=patience):
                self._orphans.remove(orphan)
                os.close(orphan)


class Sandbox:
    """Kills the processes that it started when its `with` block ends, or its own process does."""

    def __init__(self, directory: Path, *, is_disposable: bool = False) -> None:
        """A disposable directory is deleted if this process is killed."""
        self.directory = directory
        self._warden = Popen(
            ["sh", "-c", _WARDEN, "warden", *[directory] * is_disposable],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            process_group=0,
        )
        self.sites: list[LocalSite] = []
        self._reservations: list[socket.socket] = []
        self._commands: list[Popen[bytes]] = []

    def site(
        self, name: str, *, address: str | None = None, prefix: Sequence[str] = (), **settings: Any
    ) -> LocalSite:
        """`settings` are those of relay.toml. Unless they say so, it dials only whom it is told to."""
        settings = {"queue_size": "64MB", "discover": False} | settings
        address = address or self.free_address()
        self.sites.append(LocalSite(self.directory, name, address, prefix, self._warden.pid, **settings))
        return self.sites[-1]

    def free_address(self) -> str:
        # While this stays bound, the port is given to nobody else, and a daemon can still listen on it.
        reservation = socket.socket()
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self._reservations.append(reservation)
        return f"127.0.0.1:{reservation.getsockname()[1]}"

    def start(self, *sites: LocalSite) -> None:
        """Start some sites at once, or all that are not running."""
        starting = sites or [site for site in self.sites if not site.process]
        for site in starting:
            site.start(wait=False)
        for site in starting:
            site.wait_until_running()

    def spawn(self, *arguments: str | Path, **options: Any) -> Popen[bytes]:
        """Start a `relay` command. `options` are those of Popen."""
        return self.run([*RELAY, *arguments], **options)

    def run(self, command: Sequence[str | Path], **options: Any) -> Popen[bytes]:
        if not options.get("start_new_session"):
            options.setdefault("process_group", self._warden.pid)
        self._commands = [each for each in self._commands if each.returncode is None]
        self._commands.append(Popen(command, **options))
        return self._commands[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for command in self._commands:
            command.kill()
            command.wait()
        for site in self.sites:
            site.stop(signal.SIGKILL)
        for site in self.sites:
            site.end_workers()
        for reservation in self._reservations:
            reservation.close()
        self._warden.communicate(b"\n")
