"""Where the products of a reader with no site wait, between the feed's thread and the caller's."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from relay import limits
from relay.gateways.ldm.client import open_body
from relay.gateways.ldm.headers import attributes_of
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.protocol.receiving import Body
from relay.gateways.ldm.sorting import Sorter, scope_of
from relay.product import Product, decode_name, keyed_id
from relay.subscriptions.subscription import Subscription

_HEADER_BYTES = 1024
_BUNDLE = 512

type Step = tuple[Info, bytes | None]
"""A product, and the signature of the one that the LDM offered before it."""


class Line:
    """The products that have arrived and not been handed out. While it is full, the feed waits."""

    is_broken = False

    def __init__(
        self, subscription: Subscription, sorter: Sorter, directory: Path | None, last: bytes | None
    ) -> None:
        self.has_begun = self.has_paused = False
        self.wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        weakref.finalize(self, os.close, self.wakeup)
        self._subscription = subscription
        self._sorter = sorter
        self._directory = directory
        self._arrivals: deque[tuple[Step, Product]] = deque()
        self._weight = 0
        self._is_closed = False
        self._room = threading.Condition()
        self._group = ""
        self._before = self._offered = last

    def wants(self, info: Info) -> bool:
        self.has_begun = True
        if info.signature != self._offered:
            self._before, self._offered = self._offered, info.signature
        self._group = self._sorter.group(info.feedtype, info.identifier)
        terms = self._subscription.terms(self._group)
        if not (terms and terms.takes_name(info.identifier)):
            return False
        return terms.max_age is None or info.created >= time.time() - terms.max_age

    def open_body(self, size: int) -> BinaryIO:
        return open_body(size, self._directory)

    def take(self, info: Info, body: Body, upstream: bytes) -> None:
        product = _product(info, self._group, body, upstream)
        with self._room:
            while self._weight > limits.UNDELIVERED_BYTES and not self._is_closed:
                self._wake()
                self._room.wait()
            self._arrivals.append(((info, self._before), product))
            self._weight += info.size + _HEADER_BYTES

    def dispatch(self, age: float = 0.0) -> int:
        if self._arrivals:
            self._wake()
        return 0

    def settle(self, mark: int) -> None:
        """What is in the line will be handed out, so a new connection need not bring it again."""

    def note_pause(self) -> None:
        """Before the first product, a gateway calls only to learn whether it is being listened to."""
        self.has_paused = self.has_begun
        self._wake()

    def hand_out(self) -> list[tuple[Step, Product]]:
        with self._room:
            arrivals = [self._arrivals.popleft() for _ in range(min(len(self._arrivals), _BUNDLE))]
            self._weight -= sum(product.size + _HEADER_BYTES for _, product in arrivals)
            self._room.notify()
        return arrivals

    def _wake(self) -> None:
        os.eventfd_write(self.wakeup, 1)

    def clear_wakeup(self) -> bool:
        with suppress(BlockingIOError):
            return bool(os.eventfd_read(self.wakeup))
        return False

    def close(self) -> None:
        with self._room:
            self._is_closed = True
            self._room.notify()


def _product(info: Info, group: str, body: Body, upstream: bytes) -> Product:
    """It has the id that a gateway would give it."""
    host = upstream.decode()
    return Product(
        keyed_id(scope_of(group).encode(), info.signature).hex(),
        group,
        decode_name(info.identifier),
        info.size,
        max(0.0, info.created),
        time.time(),
        host,
        (host,),
        attributes_of(info, upstream),
        late=False,
        on_demand=False,
        _content=partial(iter, (body,)) if isinstance(body, bytes) else _Stored(body),
    )


class _Stored:
    """A large product's bytes, which last as long as the product does."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def __call__(self) -> Iterator[bytes]:
        at = 0
        while chunk := self._read(at):
            at += len(chunk)
            yield chunk

    def _read(self, at: int) -> bytes:
        with self._lock:
            self._file.seek(at)
            return self._file.read(limits.CHUNK_BYTES)
