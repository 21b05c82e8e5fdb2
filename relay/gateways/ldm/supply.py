"""A feed straight from an LDM, for a reader that has no site."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from relay import limits
from relay.consumer import Supply, claim_directory
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.asking import specs_for
from relay.gateways.ldm.client import open_body
from relay.gateways.ldm.conf import parse_host
from relay.gateways.ldm.connection import describe
from relay.gateways.ldm.headers import attributes_of
from relay.gateways.ldm.marks import MARKS_FILE, Mark, load_marks, save_marks
from relay.gateways.ldm.messages import Info
from relay.gateways.ldm.receiving import Body
from relay.gateways.ldm.sorting import Sorter, load_table, scope_of
from relay.gateways.ldm.upstream import Family, Source, Upstream
from relay.product import Product, decode_name, keyed_id
from relay.reports import Tally
from relay.subscriptions.subscription import Subscription

_SAVE_INTERVAL = 1.0
_IDLE_WAIT = 0.25
_HEADER_BYTES = 1024
_BUNDLE = 512

_Step: TypeAlias = tuple[Info, bytes | None]
"""A product, and the signature of the one that the LDM offered before it."""


class LdmSupply(Supply):
    """With a `directory` it resumes where it stopped. `sync` makes durable what the caller has done.

    `address` is `ldm://HOST[:PORT]`. Unless `patient`, it raises an error where it would try again.
    """

    def __init__(
        self,
        address: str,
        subscription: Subscription,
        *,
        since: float | None = None,
        directory: Path | None = None,
        patient: bool = True,
        sync: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        host, port = parse_host(address.strip().lower().removeprefix("ldm://").removesuffix("/"))
        rules = load_table()
        source = Source(host, port, specs_for(subscription.groups, rules))
        self._key = f"{source} for {subscription.text}"
        self._sync = sync
        self._file = directory / MARKS_FILE if directory else None
        self._handed: deque[_Step] = deque()
        self._is_caught_up = False
        with ExitStack() as stack:
            if directory:
                stack.enter_context(claim_directory(directory))
            self._saved = load_marks(self._file, Tally().report) if self._file else {}
            start = time.time() - limits.LDM_BACKLOG if since is None else since
            self._mark, self._saved_at = self._saved.get(self._key) or Mark(start), 0.0
            self._line = _Line(subscription, Sorter(rules), directory, self._mark.signature)
            self._upstream = _Upstream(source, self._line, self._mark, patient)
            self._upstream.start()
            self._resources = stack.pop_all()

    def refill(self) -> None:
        self._note_progress()
        if time.monotonic() > self._saved_at + _SAVE_INTERVAL:
            self._save()
        is_over, error = self._line.has_paused or self._upstream.is_quiet, self._upstream.error
        arrivals = self._line.hand_out()
        self._handed.extend(step for step, _ in arrivals)
        self.unfinished.extend(product for _, product in arrivals)
        self._is_caught_up = is_over and not arrivals
        if error and not arrivals:
            raise error

    @property
    def is_caught_up(self) -> bool:
        return self._is_caught_up

    def idle(self) -> tuple[int | None, float]:
        return self._line.wakeup, 0 if self._line.clear_wakeup() else _IDLE_WAIT

    def _note_progress(self) -> None:
        last = None
        while len(self._handed) > len(self.unfinished):
            last = self._handed.popleft()
        if last:
            self._mark = self._mark.after(*last, time.time(), limits.LDM_BACKLOG)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._file and self._saved.get(self._key) != self._mark:
            self._sync()
            self._saved[self._key] = self._mark
            save_marks(self._file, self._saved)

    def close(self) -> None:
        with self._resources:
            self._upstream.stop()
            self._line.close()
            self._note_progress()
            self._save()


class _Line:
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
        self._arrivals: deque[tuple[_Step, Product]] = deque()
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

    def hand_out(self) -> list[tuple[_Step, Product]]:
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


class _Upstream(Upstream):
    def __init__(self, source: Source, line: _Line, mark: Mark, patient: bool) -> None:
        super().__init__(source, Family(lambda: line), mark, limits.LDM_BACKLOG, Tally().report)
        self.error: RelayError | None = None
        self._line = line
        self._patient = patient

    @property
    def is_quiet(self) -> bool:
        """An LDM says when it has sent all that it has, unless that is nothing."""
        connection = self.standing.connection
        if not connection or self.standing.state != "up" or self._line.has_begun:
            return False
        return time.monotonic() > connection.heard_at + limits.LDM_QUIET

    def on_failure(self, error: Exception) -> None:
        is_denied = isinstance(error, Refusal) and error.reason is Reason.NO_RIGHT
        if self._patient and (self.was_granted or not is_denied):
            super().on_failure(error)
            return
        fix = "" if isinstance(error, Refusal) else " Check the name and port."
        self.error = RelayError(f"No feed from the LDM at {self.standing.address}: {describe(error)}.{fix}")
        self.stop()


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
