"""Sending ready-made protocol messages so cheaply that the server, not the sender, sets the pace."""

import socket
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from benchmarks.sites import DELIVERY_SECONDS
from benchmarks.systems.node import Action
from relay import limits
from relay.errors import RelayError
from relay.words import parse_address

_BATCH_BYTES = 256 * limits.KIB
_BATCH_MESSAGES = 256
_BATCHES_IN_FLIGHT = 16


def dial(address: str) -> socket.socket:
    connection = socket.create_connection(parse_address(address), timeout=DELIVERY_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Pipeline:
    """Answers are not read but counted, by a byte that occurs once in each."""

    def __init__(self, connection: socket.socket, mark: bytes) -> None:
        self._connection, self._mark = connection, mark
        self._sent = self._answered = 0

    def burst(self, messages: Iterable[bytes]) -> Action:
        return partial(self._send, list(_batches(messages)))

    def _send(self, batches: list[tuple[int, bytes]]) -> None:
        in_flight: deque[int] = deque()
        for count, data in batches:
            self._connection.sendall(data)
            self._sent += count
            in_flight.append(self._sent)
            if len(in_flight) >= (_BATCHES_IN_FLIGHT if len(data) < limits.MIB else 3):
                self._await_answers(in_flight.popleft())
        self._await_answers(self._sent)

    def _await_answers(self, count: int) -> None:
        while self._answered < count:
            if not (data := self._connection.recv(limits.MIB)):
                raise RelayError("The server closed the connection.")
            self._answered += data.count(self._mark)


def _batches(messages: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_MESSAGES:
            yield len(batch), b"".join(batch)
            batch, size = [], 0
    if batch:
        yield len(batch), b"".join(batch)
