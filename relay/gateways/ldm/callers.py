"""The hosts that connect to the gateway, each served by a thread of its own."""

import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import closing, suppress
from itertools import count
from typing import BinaryIO

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.access import Access
from relay.gateways.ldm.connection import Connection, describe
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.downstream import Downstream
from relay.gateways.ldm.intake import Intake
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.protocol.receiving import Body, Receiver, Sink
from relay.gateways.ldm.protocol.sending import Manner
from relay.gateways.ldm.protocol.serving import Server, grants_for
from relay.gateways.ldm.standing import LdmStanding
from relay.peer.lobby import Lobby
from relay.product import decode_name, encode_name
from relay.reports import log
from relay.words import format_address, plain_address, printable

_ROLES = {Manner.OUTRIGHT: "downstream", Manner.OFFERED: "alternate downstream", Manner.NOTICES: "notified"}
_LINGER = 1.0


def confirmed_names(address: str) -> list[str]:
    """The address's name, if that leads back to it: anybody can make their own address claim any name."""
    try:
        name = socket.getnameinfo((address, 0), socket.NI_NAMEREQD)[0]
        addresses = {each[4][0] for each in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}
    except OSError, UnicodeError:
        return []
    return [name] if address in addresses else []


def _look_up(address: str) -> Future[list[str]]:
    names: Future[list[str]] = Future()
    threading.Thread(target=lambda: names.set_result(confirmed_names(address)), daemon=True).start()
    return names


class Callers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._callers: dict[int, Caller] = {}
        self._numbers = count(1)
        self._lookups: dict[str, Future[list[str]]] = {}
        """Connections from one address share one, since a name server may take many seconds."""
        self._newcomers = Lobby(4 * limits.LDM_NEWCOMERS)

    def admit(self, stream: socket.socket, address: str, port: int) -> None:
        address = str(plain_address(address))
        callers, most = self.present(), self._context.setup.registry.max_clients
        newcomers = sum(each.address == address and each.standing.state != "up" for each in callers)
        served = sum(each.standing.state == "up" for each in callers)
        self._lookups = {each: names for each, names in self._lookups.items() if not names.done()}
        threads = len(callers) + len(self._lookups)
        if served >= most or threads >= limits.LDM_CLIENTS or newcomers >= limits.LDM_NEWCOMERS:
            stream.close()
            self._context.report(Reason.FULL, f"turned {address} away: there are {len(callers)} connections")
            return
        if served + len(self._newcomers) >= most and self._newcomers:
            self._newcomers.make_room()
        number = next(self._numbers)
        names = self._lookups[address] = self._lookups.get(address) or _look_up(address)
        caller = Caller(self._context, Connection(stream), address, port, names, number, self._is_feeding)
        self._newcomers.enter(caller.stop, address)
        caller.start()  # First, or `present` could take it for one that has ended.
        self._callers[number] = caller

    def present(self) -> list[Caller]:
        for number, each in list(self._callers.items()):
            if not (is_alive := each.is_alive()):
                del self._callers[number]
            if not is_alive or each.standing.state == "up":
                self._newcomers.leave(each.stop)
        return list(self._callers.values())

    def _is_feeding(self, number: int) -> bool:
        caller = self._callers.get(number)
        return caller is not None and caller.is_alive() and caller.standing.state == "up"


class Caller(threading.Thread, Sink):
    def __init__(
        self,
        context: Context,
        connection: Connection,
        address: str,
        port: int,
        names: Future[list[str]],
        number: int,
        is_feeding: Callable[[int], bool],
    ) -> None:
        super().__init__(name=address, daemon=True)
        self.address = address
        self.standing = LdmStanding(address, format_address(address, port), "caller")
        self.standing.use(connection)
        self._gateway = context
        self._connection = connection
        self._number = number
        self._is_feeding = is_feeding
        self._names: list[str] = []
        self._lookup = names
        self._stopped: Future[list[str]] = Future()
        self._access = self._look_up_access()
        self._server: Server | None = None
        self._intake: Intake | None = None

    def stop(self) -> None:
        with suppress(InvalidStateError):
            self._stopped.set_result([])
        self._connection.interrupt()

    def reconsider(self) -> None:
        """After a reload. A downstream whose rights have changed asks again, and resumes where it was."""
        self._access = self._look_up_access()
        order = self._server.order if self._server else None
        if order and grants_for(self._access, order.wanted) != order.grants:
            self.stop()

    def _look_up_access(self) -> Access:
        return Access(self._gateway.setup.conf, self.address, self._names)

    def run(self) -> None:
        connection = self._connection
        with closing(connection), closing(Receiver(connection.link, self)) as receiver:
            try:
                self._serve(receiver)
            except Refusal as refusal:
                self._gateway.report(refusal.reason, f"{self.standing.name}: {refusal.detail}")
            except (OSError, RelayError) as error:
                if not isinstance(error, ConnectionError):
                    log.warning("Dropped %s: %s", self.standing.name, printable(describe(error)))
                elif self._server and self._server.order:
                    log.info("%s has gone: %s", self.standing.name, describe(error))
            with suppress(OSError, RelayError):
                if self._intake:
                    self._intake.close()
            with suppress(OSError, RelayError):
                self._say_goodbye()

    def _serve(self, receiver: Receiver) -> None:
        connection = self._connection
        wait([self._lookup, self._stopped], return_when=FIRST_COMPLETED)
        if self._stopped.done():
            return
        self._names = self._lookup.result()
        self.standing.name = printable(self._names[0]) if self._names else self.address
        self._access = self._look_up_access()
        connection.patience = limits.LDM_CALLER_SILENCE
        server = self._server = Server(
            connection.link, self._access, receiver, self._number, self._is_feeding
        )
        server.greet()
        while not (server.order or server.offer or connection.link.is_finished):
            connection.listen()
        self.reconsider()
        if order := server.order:
            self.standing.role = _ROLES[order.manner]
            self.standing.become("up")
            log.info(
                "Serving %s: %s, as %s", self.standing.name, printable(str(order.wanted)), self.standing.role
            )
            Downstream(self._gateway, connection, order, self.standing).run()
        elif server.offer:
            self.standing.role = "sender"
            self.standing.become("up")
            for _ in connection.pour(self._dispatch):
                self.pause()

    def _dispatch(self, age: float) -> None:
        if self._intake:
            self._intake.dispatch(age)

    def _say_goodbye(self) -> None:
        """Closing with a call unread would reset the connection, and could lose the reason for a refusal."""
        connection = self._connection
        if (connection.link.output and self.standing.state != "up") or connection.link.is_finished:
            connection.patience, connection.link.is_finished = _LINGER, True
            connection.flush()
            connection.socket.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + _LINGER
            while (left := deadline - time.monotonic()) > 0 and connection.wait(left):
                connection.receive()

    def wants(self, info: Info) -> bool:
        if self._access.may_send(info.feedtype, info.identifier):
            return self._own_intake().wants(info)
        detail = f"{self.standing.name}: no ACCEPT entry lets it send {decode_name(info.identifier)!r}"
        self._gateway.report(Reason.NO_RIGHT, detail)
        return False

    def open_body(self, size: int) -> BinaryIO:
        return self._own_intake().open_body(size)

    def take(self, info: Info, body: Body) -> None:
        self._own_intake().take(info, body, encode_name(self.standing.name))

    def pause(self) -> None:
        """The answer tells the sender that its products are safe."""
        if self._intake:
            self._intake.settle(self._intake.dispatch())

    def _own_intake(self) -> Intake:
        self._intake = self._intake or Intake(self._gateway)
        return self._intake
