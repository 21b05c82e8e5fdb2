"""Blocking calls to an LDM or a gateway: send it products, or follow what it has.

Each raises Refusal if the host refuses or misbehaves, and RelayError if it cannot be reached or hangs up.
"""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from relay import limits
from relay.errors import Refusal, RelayError
from relay.gateways.ldm.connection import Connection, describe
from relay.gateways.ldm.protocol.messages import Info, ProductClass
from relay.gateways.ldm.protocol.receiving import Body, Receiver, Requester, Sink
from relay.gateways.ldm.protocol.sending import Offer
from relay.product import Buffer
from relay.words import format_address


class Delivery:
    """A connection on which the other side has agreed to be sent products."""

    def __init__(self, connection: Connection, offered: ProductClass) -> None:
        self._connection = connection
        self._offer = Offer(connection.link, offered)
        connection.converse(until=lambda: self._offer.sender)
        assert self._offer.sender
        self._sender = self._offer.sender

    def send(self, info: Info, chunks: Iterable[Buffer]) -> bool:
        """False, with nothing sent, if the other side does not accept such a product."""
        if not self._offer.accepts(info):
            return False
        self._connection.carry_out(self._sender, self._sender.send(info, chunks))
        self._connection.flush(reading=True)
        return True

    def confirm(self) -> None:
        """Wait until the other side has dealt with all that was sent."""
        self._sender.ping()
        self._connection.converse(until=lambda: self._sender.unanswered_null is None)


@contextmanager
def delivering(
    host: str, port: int, offered: ProductClass, *, patience: float = limits.LDM_REPLY_WAIT
) -> Iterator[Delivery]:
    """Send products by HIYA. The block ends once the host has them all."""
    with connected(host, port, patience) as connection:
        delivery = Delivery(connection, offered)
        yield delivery
        delivery.confirm()


def notifications(
    host: str, port: int, wanted: ProductClass, *, patience: float = limits.LDM_SILENCE
) -> Iterator[Info]:
    """The header of each product that a host has or gets, without end."""
    return (info for info, _ in _follow(host, port, wanted, patience, notices=True))


def products(
    host: str, port: int, wanted: ProductClass, *, patience: float = limits.LDM_SILENCE, primary: bool = True
) -> Iterator[tuple[Info, Body]]:
    """Each product that a host has or gets, without end."""
    return _follow(host, port, wanted, patience, primary=primary)


def open_body(size: int, directory: Path | None = None) -> BinaryIO:
    return io.BytesIO() if size <= limits.LDM_MEMORY_BYTES else TemporaryFile(dir=directory)


class _Arrivals(Sink):
    def __init__(self) -> None:
        self.arrivals: deque[tuple[Info, Body]] = deque()

    def take(self, info: Info, body: Body) -> None:
        self.arrivals.append((info, body))

    def notice(self, info: Info) -> None:
        self.arrivals.append((info, b""))

    def open_body(self, size: int) -> BinaryIO:
        return open_body(size)


def _follow(
    host: str, port: int, wanted: ProductClass, patience: float, **how: bool
) -> Iterator[tuple[Info, Body]]:
    sink = _Arrivals()
    wanted.pack()  # A mistake in it is the caller's, and is named before any host is troubled.
    with connected(host, port, patience) as connection, closing(Receiver(connection.link, sink)) as receiver:
        requester = Requester(connection.link, wanted, receiver, **how)
        connection.converse(until=lambda: requester.is_granted)
        while True:
            while sink.arrivals:
                yield sink.arrivals.popleft()
            connection.listen()


@contextmanager
def connected(host: str, port: int, patience: float) -> Iterator[Connection]:
    """Errors of the connection come out of the block with the host's name in them."""
    peer = f"The LDM at {format_address(host, port)}"
    try:
        connection = Connection.dial(host, port, patience)
    except OSError as error:
        raise RelayError(f"{peer} cannot be reached: {describe(error)}. Check the name and port.") from None
    try:
        with closing(connection):
            yield connection
    except Refusal as refusal:
        raise Refusal(refusal.reason, f"{peer}: {refusal.detail}") from None
    except (ConnectionError, TimeoutError) as error:
        raise RelayError(f"{peer} was lost: {describe(error)}. See its log.") from None
