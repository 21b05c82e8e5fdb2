"""What the peer logic asks of storage, for one network. The queue, the reader and the simulator supply it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from relay import limits
from relay.codec.bundle import Bundle, Columns
from relay.errors import Reason, Refusal
from relay.product import Buffer, decode_name
from relay.queue.annex import Located
from relay.queue.entries import Entry, Query, StreamKey
from relay.queue.holds import Hold
from relay.queue.ids import Seen
from relay.queue.streams import Stream
from relay.ranges import Ranges
from relay.words import format_size

type Mark = tuple[int, int]
"""An epoch and a position: a place in one site's queue that stays meaningful across its crashes."""


class Sink(ABC):
    """Enough to receive."""

    streams: dict[StreamKey, Stream]
    largest: int = limits.PRODUCT_BYTES

    @property
    def congested(self) -> bool:
        """Whether to stop granting credit for now."""
        return False

    def stream(self, key: StreamKey) -> Stream:
        if key not in self.streams:
            if len(self.streams) >= limits.STREAMS:
                raise Refusal(Reason.OVER_LIMIT, f"more than {limits.STREAMS} pairs of origin and group")
            self.streams[key] = Stream(key)
        return self.streams[key]

    def misfit(self, columns: Columns) -> str:
        """Why a product is too big to keep here. Empty if it is not."""
        if columns.sizes[0] <= self.largest:
            return ""
        return (
            f"{decode_name(columns.names[0])!r} in {columns.group} has {format_size(columns.sizes[0])}, "
            f"and this queue takes at most {format_size(self.largest)}; use a larger queue_size"
        )

    @abstractmethod
    def save(self, stream: Stream) -> None:
        """Keep a change to a stream that no commit made."""

    @abstractmethod
    def recall(self, kind: str) -> dict[bytes, Any]: ...

    @abstractmethod
    def remember(self, kind: str, key: bytes, value: Any, *, promptly: bool = False) -> None:
        """Keep a fact, or forget it if the value is None. `promptly` makes it as durable as a commit."""

    @abstractmethod
    def when_durable(self, callback: Callable[[], None]) -> None:
        """Call back once everything committed so far would survive a power cut."""

    @abstractmethod
    def duplicates(self, seen: Seen, origin: bytes, bundle: Bundle) -> set[int]: ...

    @abstractmethod
    def commit(self, entry: Entry) -> None:
        """Take a verified bundle and mark it seen. The chunks of a large product have been put before."""

    @abstractmethod
    def chunks_held(self, columns: Columns) -> Collection[int]: ...

    @abstractmethod
    def put_chunk(self, columns: Columns, number: int, chunk: Buffer) -> None: ...


class Store(Sink):
    """Enough to serve others as well."""

    @property
    @abstractmethod
    def mark(self) -> Mark: ...

    @abstractmethod
    def position_of(self, mark: Mark) -> int | None: ...

    @abstractmethod
    def position_at(self, moment: float) -> int: ...

    @abstractmethod
    def entry(self, position: int) -> Entry | None: ...

    def has_stream(self, key: StreamKey) -> bool:
        return key in self.streams

    def archived_since(self, position: int) -> dict[StreamKey, Ranges]:
        """The numbers that arrived at or after a position, and that `streams` may no longer list."""
        return {}

    def locate(self, key: StreamKey, start: int, end: int, newest_first: bool) -> Located | None:
        """The first or last bundle that has some of these numbers."""
        stream = self.streams.get(key)
        if not stream or not (found := next(stream.bundles(start, end, newest_first=newest_first), None)):
            return None
        first, last, _ = found
        return Located(first, last, [at for _, ends, at in stream.bundles(last - 1, last) if ends == last])

    def headers(self, key: StreamKey, start: int, end: int, *, skim: bool) -> Iterator[Entry]:
        """The entries with these numbers. `skim` takes from the archive only those kept as the newest."""
        locate = partial(Store.locate, self) if skim else self.locate
        while start < end and (found := locate(key, start, end, newest_first=False)):
            yield from filter(None, map(self.header, found.positions))
            start = found.end

    def header(self, position: int) -> Entry | None:
        """An entry, which may be without its bodies."""
        return self.entry(position)

    def copies(self, key: StreamKey, found: Located) -> list[Entry]:
        return [entry for position in found.positions if (entry := self.entry(position))]

    @abstractmethod
    def chunk(self, group: str, digest: bytes, number: int) -> Buffer | None: ...

    @abstractmethod
    def search(self, query: Query, may_read: Callable[[str], bool]) -> tuple[Entry, int] | None:
        """The entry that holds or lists a product, and the product's index in it."""

    @property
    @abstractmethod
    def holds(self) -> dict[bytes, Hold]: ...

    @abstractmethod
    def hold(self, key: bytes, hold: Hold | None, *, promptly: bool = False) -> None: ...
