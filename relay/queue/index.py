"""Every stream of every network, and the index from their numbers to positions in the queue."""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from relay import limits
from relay.queue.annex import Held
from relay.queue.entries import StreamKey
from relay.queue.state import State
from relay.queue.streams import Stream, fact_key

_ROW = 4  # A stream's serial number, then a bundle's start, end and position.
_PAGE_ROWS = 10_000


def hierarchy_of(group: str) -> str:
    return group.partition(".")[0]


class Index:
    """Each checkpoint saves the bundles since the last as a page, so reopening reads no records."""

    def __init__(self, state: State) -> None:
        self.streams: defaultdict[bytes, dict[StreamKey, Stream]] = defaultdict(dict)
        self._state = state
        self._changed: dict[Stream, bytes] = {}
        self._page = array("Q")
        self._pages: deque[tuple[int, int]] = deque()  # The last position in each, and its length.
        self._count = 0
        for network in state.networks():
            streams = map(Stream.load, state.recall(network, "stream").values())
            self.streams[network] = {stream.key: stream for stream in streams}
        self._serial = max((each.serial for each in self._all()), default=0)
        self.hierarchies = self._list_hierarchies()
        """For the first word of each group, the networks that have such a group."""

    def _list_hierarchies(self) -> defaultdict[str, set[bytes]]:
        hierarchies = defaultdict(set)
        for network, streams in self.streams.items():
            for _, group in streams:
                hierarchies[hierarchy_of(group)].add(network)
        return hierarchies

    def _all(self) -> list[Stream]:
        return [stream for streams in self.streams.values() for stream in streams.values()]

    def load_pages(self, tail: int) -> None:
        by_serial = {stream.serial: stream for stream in self._all()}
        for saved in self._state.recall(b"", "page").values():
            page = array("Q", saved)
            for serial, start, end, position in zip(*[iter(page)] * _ROW, strict=True):
                if position >= tail and (stream := by_serial.get(serial)):
                    stream.index(start, end, position)
            self._count_page(page)

    def _count_page(self, page: array[int]) -> None:
        self._pages.append((page[-1], len(page) // _ROW))
        self._count += len(page) // _ROW

    def touch(self, network: bytes, stream: Stream) -> None:
        if not stream.serial:
            self._serial = stream.serial = self._serial + 1
            self.hierarchies[hierarchy_of(stream.key[1])].add(network)
        self._changed[stream] = network

    def add(self, network: bytes, stream: Stream, start: int, end: int, position: int) -> None:
        self.touch(network, stream)
        stream.index(start, end, position)
        self._page.extend((stream.serial, start, end, position))

    def between(self, start: int, end: int) -> Iterator[Held]:
        for network, streams in self.streams.items():
            for key, stream in streams.items():
                for place in stream.places_between(start, end):
                    yield Held(
                        stream.positions[place], network, *key, stream.starts[place], stream.ends[place]
                    )

    def save(self) -> None:
        for stream, network in self._changed.items():
            self._state.remember(network, "stream", fact_key(stream.key), stream.dump())
        self._changed.clear()
        for start in range(0, len(self._page), _PAGE_ROWS * _ROW):
            page = self._page[start : start + _PAGE_ROWS * _ROW]
            self._state.remember(b"", "page", page[-1].to_bytes(8), page.tobytes())
            self._count_page(page)
        self._page = array("Q")

    def drop_pages(self, tail: int) -> int:
        """Forget the pages below the tail, and more if there are too many. Say below where that is."""
        while self._pages and (self._pages[0][0] < tail or self._count > limits.INDEXED_BUNDLES):
            last, length = self._pages.popleft()
            self._count -= length
            self._state.remember(b"", "page", last.to_bytes(8), None)
            tail = max(tail, last + 1)
        return tail

    def trim(self, below: int, is_kept: Callable[[int], bool], site: bytes, now: float) -> None:
        """Forget what has left the queue. The site's own streams stay, lest it use their numbers again."""
        has_shrunk = False
        for network, streams in self.streams.items():
            for stream in list(streams.values()):
                stream.touched = stream.touched or now  # Its first bundle is on the way.
                if stream.positions:
                    stream.forget(below, is_kept)
                elif stream.touched < now - limits.STREAM_MEMORY and stream.key[0] != site:
                    del streams[stream.key]
                    self._changed.pop(stream, None)
                    self._state.remember(network, "stream", fact_key(stream.key), None)
                    has_shrunk = True
        if has_shrunk:
            self.hierarchies = self._list_hierarchies()
