"""Getting batches to the queue's writer, and holding on to each until it is acknowledged."""

import socket
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Protocol

from relay import limits
from relay.errors import RelayError
from relay.local import control
from relay.local.batches import Batch
from relay.local.directory import Site
from relay.product import Buffer

_RETRY = 0.02
_SEND_BUFFER = 2 * limits.BUNDLE_BYTES  # So that the next batch is made while the daemon stores this one.


class Writer(Protocol):
    def send(self, request: control.Publish | control.Upload, body: Buffer) -> None: ...

    def receive(self) -> control.Reply: ...

    def close(self) -> None: ...


class Courier:
    """The writer is the daemon if it runs, and otherwise this process. That may change at any moment."""

    def __init__(
        self,
        site: Site,
        on_reply: Callable[[Batch, control.Published], None],
        on_progress: Callable[[int], object],
        become_writer: Callable[[], Writer | None],
        excuses: Callable[[Batch, control.Failed], bool],
    ) -> None:
        """`excuses` is told why a batch was refused, and says whether to go on without raising that."""
        self.dispatched = 0
        self.window = limits.UNACKNOWLEDGED_BATCHES
        """How many batches may be unacknowledged."""
        self._excuses = excuses
        self._site = site
        self._on_reply = on_reply
        self._on_progress = on_progress
        self._become_writer = become_writer
        self._client: Writer | None = None
        self._waiting: deque[Batch] = deque()
        self._sent = 0

    @property
    def is_writer(self) -> bool:
        return self._client is not None and not isinstance(self._client, control.Client)

    def dispatch(self, batch: Batch) -> None:
        daemon_waits = self.is_writer and self._site.connect()
        if daemon_waits:
            daemon_waits.close()
            self.finish()
        self._waiting.append(batch)
        try:
            try:
                self._transmit([batch])
            except ConnectionError:
                self._reconnect()
        except BaseException:
            # Half a batch gets no reply, so on this connection the next reply would be taken for its own.
            self._waiting.pop().close()
            self._disconnect()
            raise
        self.dispatched += 1
        weight = sum(map(attrgetter("weight"), self._waiting))
        if len(self._waiting) > self.window or weight > limits.UNACKNOWLEDGED_BYTES:
            self._acknowledge(keep=len(self._waiting) * 7 // 8)

    def settle(self, dispatched: int) -> None:
        """Wait until the first so many batches are acknowledged."""
        self._acknowledge(keep=self.dispatched - dispatched)

    def finish(self) -> None:
        """Wait until all is acknowledged, and leave the queue free for others."""
        try:
            self._acknowledge(keep=0)
        finally:
            if self.is_writer:
                self._disconnect()

    def abandon(self) -> None:
        while self._waiting:
            self._waiting.pop().close()
        self._disconnect()

    def _connected(self) -> Writer:
        if not self._client:
            raise ConnectionResetError
        return self._client

    def _transmit(self, batches: Iterable[Batch]) -> None:
        client = self._connected()
        for batch in batches:
            for request, body in batch.requests():
                client.send(request, body)
                self._sent += len(body)
                self._on_progress(self._sent)

    def _acknowledge(self, keep: int) -> None:
        """After a failure it waits for all the rest, so that each product's fate is known."""
        failure = None
        while len(self._waiting) > (0 if failure else keep):
            try:
                reply = self._connected().receive()
            except ConnectionError:
                self._reconnect()
                continue
            batch = self._waiting.popleft()
            batch.close()
            if isinstance(reply, control.Published):
                self._on_reply(batch, reply)
            elif isinstance(reply, control.Failed) and not self._excuses(batch, reply):
                failure = failure or reply.message
        if failure:
            raise RelayError(failure)

    def _reconnect(self) -> None:
        """Find the queue's writer, or become it, and repeat what has not been acknowledged."""
        deadline = time.monotonic() + limits.WRITER_WAIT
        while time.monotonic() < deadline:
            self._disconnect()
            if connection := self._site.connect():
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            self._client = control.Client(connection) if connection else self._become_writer()
            with suppress(ConnectionError):
                return self._transmit(self._waiting)
            time.sleep(_RETRY)
        raise RelayError(
            f"Another insert keeps {self._site.directory} busy. Start relayd, so they can share it."
        )

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
