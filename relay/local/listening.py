"""A gateway's port. One that cannot be had is tried again, while the rest of the gateway goes on."""

import errno
import socket
from collections.abc import Callable

import trio

from relay import limits
from relay.errors import Reason
from relay.local.ports import listen_on
from relay.reports import Report, log
from relay.words import cause_of, format_address

_RETRY = 0.25
_FIXES = {
    errno.EADDRINUSE: "Stop the program that has the port, or set another `listen` in [{}].",
    errno.EACCES: "Give relayd CAP_NET_BIND_SERVICE, or set a port above 1023 as `listen` in [{}].",
}


class Port:
    def __init__(
        self, table: str, callers: str, admit: Callable[[socket.socket, str, int], None], report: Report
    ) -> None:
        """`admit` is given each connection, which is then its own, with the caller's host and port."""
        self.bound: str | None = None
        self.problems: list[dict[str, str]] = []
        self._table, self._callers = table, callers
        self._admit = admit
        self._report = report
        self._address: tuple[str, int] | None = None
        self._scope = trio.CancelScope()

    def move_to(self, address: tuple[str, int] | None) -> None:
        """Open connections are left as they are."""
        if address != self._address:
            self._address = address
            self._scope.cancel()

    async def run(self) -> None:
        while True:
            self.bound, self.problems = None, []
            with trio.CancelScope() as self._scope:
                if self._address:
                    with await self._bind(self._address) as listener:
                        await self._accept(listener)
                await trio.sleep_forever()

    async def _bind(self, address: tuple[str, int]) -> socket.socket:
        place = format_address(*address)
        while True:
            try:
                listener = listen_on(address, limits.LISTEN_BACKLOG)
            except OSError as error:
                cause = f"Cannot listen for {self._callers} on {place}: {cause_of(error)}."
                fix = _FIXES.get(error.errno or 0, "Correct `listen` in [{}].").format(self._table)
                if (problem := {"cause": cause, "fix": fix}) not in self.problems:
                    log.error("%s %s", cause, fix)
                self.problems = [problem]
                await trio.sleep(_RETRY)
            else:
                log.info("Listening for %s on %s", self._callers, place)
                self.bound, self.problems = place, []
                return listener

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                stream, (host, port, *_) = listener.accept()
                stream.setblocking(False)
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._admit(stream, host, port)
            except BlockingIOError, ConnectionError:
                pass
            except OSError as error:
                self._report(Reason.FULL, f"cannot take a connection: {cause_of(error)}", 1)
                await trio.sleep(_RETRY)
