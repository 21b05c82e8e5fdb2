"""A reader's storage. What the network thread commits waits in line, and is saved once it is dealt with."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from relay import limits
from relay.codec.bundle import Bundle, Columns
from relay.errors import Refusal, RelayError
from relay.files import write_at
from relay.product import Buffer, Product
from relay.queue.entries import Entry
from relay.queue.history import History
from relay.queue.ids import SIGHTING_BYTES, Ids, Seen
from relay.queue.store import Sink
from relay.queue.streams import Stream, fact_key

if TYPE_CHECKING:
    from relay.queue.state import State


class Fact(NamedTuple):
    network: bytes
    kind: str
    key: bytes
    value: Any


class Delivery(NamedTuple):
    entry: Entry
    received: float
    large: LargeFile | None
    stream: list[Any]
    """Its stream, and the count of ids, as they are once it has been dealt with."""
    ids: int

    @property
    def weight(self) -> int:
        return len(self.entry.bundle.seal) + len(self.entry.bundle.bodies) + bool(self.large) * limits.MIB

    def products(self) -> list[Product]:
        bundle, large = self.entry.bundle, self.large
        indexes = bundle.present if self.entry.cached else self.entry.shown
        return list(self.entry.products(indexes, self.received, lambda index: large or [bundle.body(index)]))


class LargeFile:
    """Holds a large product for as long as anyone has a use for it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        path.unlink()

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        while piece := os.pread(self._descriptor, limits.MIB, offset):
            offset += len(piece)
            yield piece


class NoState:
    """For a reader that will not resume. It is spared a database, and the syncs that go with one."""

    changed = False

    def recall(self, network: bytes, kind: str) -> dict[bytes, Any]:
        return {}

    def remember(self, network: bytes, kind: str, key: bytes, value: Any) -> None:
        pass

    def checkpoint(self, sync_first: Callable[[], None]) -> Future[None]:
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def close(self) -> None:
        pass


class Inbox(Sink):
    def __init__(
        self, directory: Path, state: State | NoState, network: bytes, wake: Callable[[], None]
    ) -> None:
        self.directory = directory
        self.state = state
        self.line: deque[Fact | Delivery | Callable[[], None]] = deque()
        self.network = network
        self.bytes_in = self.bytes_out = 0  # One for each thread to add to.
        self.secret, count = self.state.recall(b"", "ids").get(b"", (os.urandom(16), 0))
        self.state.remember(b"", "ids", b"", (self.secret, count))
        self.ids = Ids(
            History(
                directory / "history-ids.v1", limits.READER_HISTORY_IDS, SIGHTING_BYTES, self.secret, count
            )
        )
        self.streams = {each.key: each for each in map(Stream.load, self.recall("stream").values())}
        self._wake = wake
        self._unfinished = directory / "unfinished"
        self._unfinished.mkdir(exist_ok=True)
        self._chunks: dict[bytes, set[int]] = {}
        self._tidy()

    def _tidy(self) -> None:
        self._tidied_at = now = time.time()
        for path in self._unfinished.iterdir():
            if path.stat().st_mtime < now - limits.UNFINISHED_LIFETIME:
                path.unlink()
                self._chunks.pop(bytes.fromhex(path.name), None)

    def _queue(self, item: Fact | Delivery | Callable[[], None]) -> None:
        self.line.append(item)
        self._wake()

    @property
    def congested(self) -> bool:
        return self.bytes_in - self.bytes_out > limits.UNDELIVERED_BYTES

    def save(self, stream: Stream) -> None:
        self.remember("stream", fact_key(stream.key), stream.dump())

    def recall(self, kind: str) -> dict[bytes, Any]:
        return self.state.recall(self.network, kind)

    def remember(self, kind: str, key: bytes, value: Any, *, promptly: bool = False) -> None:
        self._queue(Fact(self.network, kind, key, value))

    def when_durable(self, callback: Callable[[], None]) -> None:
        self._queue(callback)

    def duplicates(self, seen: Seen, origin: bytes, bundle: Bundle) -> set[int]:
        return self.ids.duplicates(seen, self.network, origin, bundle)

    def commit(self, entry: Entry) -> None:
        now, columns, large = time.time(), entry.bundle.columns, None
        with self._writing():
            self.ids.history.reserve(entry.bundle.count + 2)
        self.ids.add(entry, 0)
        if entry.bundle.large and not entry.bundle.absent:
            large = LargeFile(self._unfinished / columns.digests.hex())
            del self._chunks[columns.digests]
        stream = self.stream(entry.key)
        if not entry.cached:
            stream.settle(entry, now)
        delivery = Delivery(entry, now, large, stream.dump(), self.ids.history.count)
        self.bytes_in += delivery.weight
        self._queue(delivery)
        if now > self._tidied_at + limits.UNFINISHED_LIFETIME:
            self._tidy()

    def chunks_held(self, columns: Columns) -> Collection[int]:
        if columns.digests not in self._chunks:
            held = set()
            with suppress(FileNotFoundError), (self._unfinished / columns.digests.hex()).open("rb") as file:
                for number in range(columns.chunk_count):
                    with suppress(Refusal):
                        columns.check_chunk(number, file.read(limits.CHUNK_BYTES))
                        held.add(number)
            if not held:
                return held
            self._chunks[columns.digests] = held
        return self._chunks[columns.digests]

    def put_chunk(self, columns: Columns, number: int, chunk: Buffer) -> None:
        path = self._unfinished / columns.digests.hex()
        with self._writing(), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            write_at(file.fileno(), number * limits.CHUNK_BYTES, chunk)
        self._chunks.setdefault(columns.digests, set()).add(number)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A site waits for its disk to recover. A reader has someone to tell, so it stops."""
        try:
            yield
        except OSError as error:
            raise RelayError(
                f"Cannot write to {self.directory}: {error.strerror}. Make room, and start again."
            ) from None

    def dealt_with(self, delivery: Delivery, unfinished: int = 0) -> None:
        """Note for the next checkpoint that a delivery is done, but for so many products at its end."""
        entry, stream = delivery.entry, delivery.stream
        if unfinished and not entry.cached:
            rest = Stream.load(stream)
            for index in entry.shown[-unfinished:]:
                rest.seen.remove(entry.bundle.first + index, entry.bundle.first + index + 1)
            if not entry.late:
                rest.next = entry.bundle.first + entry.shown[-unfinished]
            stream = rest.dump()
        else:
            self.state.remember(b"", "ids", b"", (self.secret, delivery.ids))
        self.state.remember(self.network, "stream", fact_key(entry.key), stream)
        self.bytes_out += delivery.weight

    def close(self) -> None:
        self.state.close()  # First, since it waits for a checkpoint, which syncs the history.
        self.ids.history.close()
