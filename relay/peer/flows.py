"""The kinds of data that wait to go out on a link. None holds bodies: they are read when their turn comes."""

from collections import deque
from collections.abc import Callable
from functools import reduce
from typing import Protocol

from relay.codec.bundle import Bundle
from relay.peer.link import Link
from relay.peer.messages import Chunk, Frame, Lack, NoChunks
from relay.peer.outbox import Flow
from relay.peer.thinning import Step, Thinning
from relay.queue.entries import StreamKey
from relay.queue.store import Store
from relay.ranges import Ranges
from relay.subscriptions.subscription import Terms


class Pusher(Protocol):
    link: Link
    store: Store
    thinning: Thinning

    def frame(
        self, bundle: Bundle, path: bytes, terms: Terms, channel: int, step: Step | None
    ) -> Frame | None: ...

    def flow_moved(self, flow: StreamFlow) -> None: ...


class StreamFlow(Flow):
    """The numbers of one stream that are due on a link. However far behind the peer is, that is a range."""

    def __init__(self, feed: Pusher, key: StreamKey, terms: Terms) -> None:
        self.key = key
        self.due = Ranges()
        self.sending = 0, 0
        self._feed = feed
        self._terms = terms

    def __bool__(self) -> bool:
        return bool(self.due.bounds)

    def next(self, channel: int) -> Frame | None:
        store, backwards = self._feed.store, self._terms.newest_first
        start, end = self.due.bounds[-2:] if backwards else self.due.bounds[:2]
        if backwards and (newest := store.locate(self.key, start, end, newest_first=True)):
            # A new epoch's first bundle spans any that its origin lost in a power cut. Those must go first.
            start = max(start, newest.start)
        frame, lacking = None, Ranges((start, end))
        if step := self._feed.thinning.step(self.key, start):
            end = step.end
        if found := store.locate(self.key, end - 1 if step else start, end, newest_first=False):
            first, last = start if step else found.start, found.end
            end, lacking = last, lacking.within(start, last)
            if entries := store.copies(self.key, found):
                # An origin can seal two bundles with the same numbers, and those must not be mixed.
                seal = entries[0].bundle.seal
                bundle = reduce(Bundle.merged, (each.bundle for each in entries if each.bundle.seal == seal))
                frame = self._feed.frame(bundle, entries[0].path, self._terms, channel, step)
            if frame:
                lacking.remove(first, last)
        self.due.remove(start, end)
        self.sending = start, end
        self._feed.link.send_numbers(Lack, self.key, lacking.within(start, end))
        return frame

    def sent(self) -> None:
        self._feed.flow_moved(self)
        self.sending = 0, 0


class ChunkFlow(Flow):
    """The chunks that a peer has asked for in one group."""

    def __init__(self, link: Link, store: Store, group: str, on_empty: Callable[[], object]) -> None:
        self.due: deque[tuple[bytes, int]] = deque()
        self._link = link
        self._store = store
        self._group = group
        self._on_empty = on_empty

    def __bool__(self) -> bool:
        return bool(self.due)

    def next(self, channel: int) -> Frame | None:
        digest, number = self.due.popleft()
        if chunk := self._store.chunk(self._group, digest, number):
            return Frame(Chunk(channel, digest, number), chunk)
        self.due = deque(request for request in self.due if request[0] != digest)
        self._link.send(NoChunks(digest))
        return None

    def sent(self) -> None:
        if not self.due:
            self._on_empty()


class AnswerFlow(Flow):
    """Answers to fetches, each made for the channel that it will go on."""

    def __init__(self) -> None:
        self.due: list[Callable[[int], Frame | None]] = []

    def __bool__(self) -> bool:
        return bool(self.due)

    def next(self, channel: int) -> Frame | None:
        return self.due.pop(0)(channel)

    def sent(self) -> None:
        pass
