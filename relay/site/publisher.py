"""Publishing from another process: through the daemon if it runs, and straight into the queue if not."""

import io
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from relay import limits
from relay.codec.bundle import id_at
from relay.errors import RelayError
from relay.product import Attributes, Buffer, decode_name, encode_name, parse_group
from relay.site import control
from relay.site.batches import Batch, too_big
from relay.site.directory import Site

if TYPE_CHECKING:
    from relay.site.offline import OfflineClient

_GATHER = 0.004  # Products sent within this time of the last dispatch share the next.
_OFFLINE_IDLE = 0.5
_UNACKNOWLEDGED_BYTES = 32 * limits.MIB
_UNACKNOWLEDGED_BATCHES = 64
_OPEN_BATCHES = 32
_RETRY = 0.02


class Receipt(NamedTuple):
    """The product is on disk, and survives a crash or a power cut."""

    id: str
    group: str
    name: str
    duplicate: bool
    """It had been published before, and was not sent again."""


class Publisher:
    """Publishes products at a site. Use it in a `with` block, which ends once all of them are on disk."""

    def __init__(
        self,
        site: str | os.PathLike[str] | None = None,
        *,
        network: str | None = None,
        on_receipt: Callable[[Receipt], object] | None = None,
        on_progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        """`on_receipt` is told of each product once it is safe, and `on_progress` of the bytes sent."""
        self._on_progress = on_progress
        self._sent = 0
        self.published = self.duplicates = 0
        self.networks: dict[str, None] = {}
        self._site = Site.existing(site)
        self._network = network
        self._on_receipt = on_receipt
        self._client: control.Client | OfflineClient | None = None
        self._open: dict[str, Batch] = {}
        self._unacknowledged: deque[Batch] = deque()
        self._last_reply: tuple[Batch, control.Published] | None = None
        self._error: Exception | None = None
        self._dispatched_at = 0.0
        self._lock = threading.RLock()
        self._minder: threading.Thread | None = None

    def publish(
        self,
        group: str,
        name: str,
        data: Buffer | Path | BinaryIO,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> Receipt:
        """Publish one product, and wait until it is on disk.

        With a `key`, that alone says whether two products of a group are the same.
        """
        with self._lock:
            self._acknowledge_all()
            self._add(group, name, data, created, key, attributes)
            self.flush()
            assert self._last_reply
            return _receipt(*self._last_reply, 0)

    def send(
        self,
        group: str,
        name: str,
        data: Buffer | Path | BinaryIO,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> None:
        """Like `publish`, but without waiting, which is far faster for many. It is safe after `flush`."""
        with self._lock:
            if self._error:
                self._raise_error()
            self._add(group, name, data, created, key, attributes)
            if not self._minder:
                self._dispatch_open()
                self._minder = threading.Thread(target=self._mind, name="relay publisher")
                self._minder.start()

    def flush(self) -> None:
        """Wait until everything sent so far is on disk."""
        with self._lock:
            try:
                self._acknowledge_all()
            finally:
                if not isinstance(self._client, control.Client):
                    self._disconnect()

    def close(self) -> None:
        with self._lock:
            try:
                self.flush()
            finally:
                self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            with self._lock:
                self._abandon()
        elif error:
            with suppress(RelayError):
                self.close()
        else:
            self.close()

    def _add(self, group: str, name: str, data: Buffer | Path | BinaryIO, *details: Any) -> None:
        content = data if type(data) is bytes and len(data) <= limits.CHUNK_BYTES else _small_or_file(data)
        batch = self._open.get(group) or self._open.get(group := parse_group(group))
        if batch and not (isinstance(content, bytes) and batch.has_room(len(content))):
            self._dispatch(self._open.pop(group))
            batch = None
        if not batch and len(self._open) >= _OPEN_BATCHES:
            self._dispatch_open()
        batch = batch or Batch(group, self._network)
        if isinstance(content, bytes):
            batch.add(encode_name(name), content, *details)
            self._open[group] = batch
        else:
            batch.add_large(encode_name(name), content, *details)
            self._dispatch(batch)

    def _mind(self) -> None:
        """Send what gathers while the caller is busy elsewhere, and end when it has gone quiet."""
        while True:
            time.sleep(_GATHER)
            with self._lock:
                try:
                    online = isinstance(self._client, control.Client)
                    idle = time.monotonic() - self._dispatched_at
                    if self._open and idle >= _GATHER / 2:
                        self._dispatch_open()
                    elif not self._open and (online or not self._client or idle > _OFFLINE_IDLE):
                        self._minder = None
                        self.flush()
                        return
                except (RelayError, OSError) as error:
                    self._error, self._minder = error, None
                    return

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _dispatch_open(self) -> None:
        while self._open:
            self._dispatch(self._open.pop(next(iter(self._open))))

    def _dispatch(self, batch: Batch) -> None:
        if self._client and not isinstance(self._client, control.Client) and (daemon := self._site.connect()):
            daemon.close()  # It is waiting for the queue.
            self._acknowledge(keep=0)
            self._disconnect()
        self._unacknowledged.append(batch)
        try:
            self._transmit([batch]) if self._client else self._reconnect()
        except ConnectionError:
            self._reconnect()
        self._dispatched_at = time.monotonic()
        waiting = self._unacknowledged
        if (
            len(waiting) > _UNACKNOWLEDGED_BATCHES
            or sum(each.weight for each in waiting) > _UNACKNOWLEDGED_BYTES
        ):
            self._acknowledge(keep=len(waiting) // 2)

    def _transmit(self, batches: Iterable[Batch]) -> None:
        assert self._client
        for batch in batches:
            for request, body in batch.requests():
                self._client.send(request, body)
                self._sent += len(body)
                self._on_progress(self._sent)

    def _acknowledge_all(self) -> None:
        self._raise_error()
        self._dispatch_open()
        self._acknowledge(keep=0)

    def _acknowledge(self, keep: int) -> None:
        while len(self._unacknowledged) > keep:
            try:
                if not self._client:
                    raise ConnectionResetError
                reply = self._client.receive()
            except ConnectionError:
                self._reconnect()
                continue
            batch = self._unacknowledged.popleft()
            batch.close()
            if not isinstance(reply, control.Published):
                raise RelayError(
                    reply.message if isinstance(reply, control.Failed) else "relayd answered out of turn."
                )
            self._last_reply = batch, reply
            self.published += len(batch.names) - len(reply.duplicates)
            self.duplicates += len(reply.duplicates)
            self.networks |= dict.fromkeys(reply.networks)
            if self._on_receipt:
                for index in range(len(batch.names)):
                    self._on_receipt(_receipt(batch, reply, index))

    def _reconnect(self) -> None:
        """Find the queue's writer, or become it, and repeat what has not been acknowledged."""
        deadline = time.monotonic() + limits.WRITER_WAIT
        while time.monotonic() < deadline:
            self._disconnect()
            if connection := self._site.connect():
                self._client = control.Client(connection)
            elif lock := self._site.lock("writer"):
                from relay.site.offline import OfflineClient

                self._client = OfflineClient(self._site, lock)
            if self._client:
                with suppress(ConnectionError):
                    return self._transmit(self._unacknowledged)
            time.sleep(_RETRY)
        raise RelayError(
            f"Another insert keeps {self._site.directory} busy. Start relayd, so that they can share it."
        )

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _abandon(self) -> None:
        self._open.clear()
        while self._unacknowledged:
            self._unacknowledged.pop().close()
        self._disconnect()


def _receipt(batch: Batch, reply: control.Published, index: int) -> Receipt:
    return Receipt(
        id_at(reply.ids, index).hex(), batch.group, decode_name(batch.names[index]), index in reply.duplicates
    )


def _small_or_file(data: Buffer | Path | BinaryIO) -> bytes | BinaryIO:
    """A small product's bytes, or for a large one a file of our own that can be read twice."""
    if isinstance(data, str):
        raise TypeError("data must be bytes, a Path or a binary file. For text, pass text.encode().")
    if isinstance(data, bytes | bytearray | memoryview):
        data = bytes(data)
        return data if len(data) <= limits.CHUNK_BYTES else io.BytesIO(data)
    if not isinstance(data, os.PathLike):
        return _copied(data)
    file = open(data, "rb")  # noqa: SIM115
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size > limits.CHUNK_BYTES:
        return file
    with file:
        return _copied(file, status.st_size)


def _copied(source: BinaryIO, expected: int = limits.CHUNK_BYTES) -> bytes | BinaryIO:
    start = source.read(min(expected, limits.CHUNK_BYTES) + 1)
    if len(start) > expected or expected == limits.CHUNK_BYTES:
        while len(start) <= limits.CHUNK_BYTES and (more := source.read(limits.CHUNK_BYTES + 1 - len(start))):
            start += more
    if len(start) <= limits.CHUNK_BYTES:
        return start
    import tempfile

    copy = tempfile.TemporaryFile()  # noqa: SIM115
    while start:
        copy.write(start)
        if copy.tell() > limits.PRODUCT_BYTES:
            copy.close()
            raise too_big()
        start = source.read(limits.MIB)
    copy.seek(0)
    return copy
