"""Handing products to a site: gathering them into batches, and learning when each is safe."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import BinaryIO, NamedTuple, Self

from relay import limits
from relay.codec.bundle import id_at
from relay.errors import Reason, Refusal, RelayError
from relay.local import content, control
from relay.local.batches import Batch, Details
from relay.local.content import Content
from relay.local.courier import Courier, Writer
from relay.local.directory import Site
from relay.product import Attributes, decode_name, encode_name, parse_group

_GATHER = 0.004  # Products that are sent in a rush share bundles, and wait this long at most.
_WRITER_IDLE = 0.5


class Receipt(NamedTuple):
    """The product is on disk, and survives a crash or a power cut."""

    id: str
    group: str
    name: str
    duplicate: bool
    """It had been published before, and was not sent again."""


class Inlet:
    """Publishes through a site's daemon, and waits for it while it is not running."""

    _most_open = limits.OPEN_BATCHES

    def __init__(
        self,
        site: str | os.PathLike[str] | None = None,
        *,
        network: str | None = None,
        on_receipt: Callable[[Receipt], object] | None = None,
        on_progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        """`on_receipt` is told of each product once it is safe, and `on_progress` of the bytes sent."""
        self.published = self.duplicates = 0
        self.networks: dict[str, None] = {}
        self._network = network
        self._on_receipt = on_receipt
        self._site = Site.existing(site)
        self._courier = Courier(
            self._site, self._acknowledged, on_progress, self._become_writer, self._excuses
        )
        self._open: dict[str, Batch] = {}
        self._last: Receipt | None = None
        self._error: Exception | None = None
        self._dispatched_at = 0.0
        self._lock = threading.RLock()
        self._minder: threading.Thread | None = None

    def publish(
        self,
        group: str,
        name: str,
        data: Content,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> Receipt:
        """Publish one product, and wait until it is on disk.

        With a `key`, that alone says whether two products of a group are the same.
        """
        loaded = _load(data)
        with self._lock:
            self.flush()
            self._add(group, name, loaded, (created, key, attributes))
            self.flush()
            assert self._last
            return self._last

    def send(
        self,
        group: str,
        name: str,
        data: Content,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> None:
        """Like `publish`, but without waiting, which is far faster for many. It is safe after `flush`."""
        loaded = _load(data)
        with self._lock:
            if self._error:
                self.flush()
            self._add(group, name, loaded, (created, key, attributes))
            if not self._minder:
                self._dispatch_open()
                self._minder = threading.Thread(target=self._mind, name="relay publisher")
                self._minder.start()

    def flush(self) -> None:
        """Wait until everything sent so far is on disk."""
        with self._lock:
            error, self._error = self._error, None
            if error:
                raise error
            self._dispatch_open()
            self._courier.finish()

    def close(self) -> None:
        with self._lock:
            try:
                self.flush()
            finally:
                self._abandon()

    def _scope_of(self, group: str) -> str:
        """The group above this one within which a key names one product, if there is one."""
        return ""

    def _is_relaying(self) -> bool:
        """Whether its products have another home, so that the spool need not keep them for peers."""
        return False

    def _become_writer(self) -> Writer | None:
        return None

    def _excuses(self, batch: Batch, refusal: control.Failed) -> bool:
        """Whether to go on after the site has refused a batch, and not raise an error."""
        return False

    def _abandon(self) -> None:
        with self._lock:
            self._open.clear()
            self._courier.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._abandon()
        elif error:
            with suppress(RelayError):
                self.close()
        else:
            self.close()

    def _add(self, group: str, name: str, loaded: bytes | BinaryIO, details: Details) -> None:
        batch = self._open.get(group) or self._open.get(group := parse_group(group))
        if batch and not (isinstance(loaded, bytes) and batch.has_room(len(loaded), details[2])):
            self._dispatch(self._open.pop(group))
            batch = None
        elif not batch and len(self._open) >= self._most_open:
            self._dispatch(self._open.pop(next(iter(self._open))))
        batch = batch or Batch(group, self._network, self._scope_of(group), relayed=self._is_relaying())
        if isinstance(loaded, bytes):
            batch.add(encode_name(name), loaded, details)
            self._open[group] = batch
        else:
            batch.add_large(encode_name(name), loaded, details)
            self._dispatch(batch)

    def _mind(self) -> None:
        """Send what gathers while the caller is busy elsewhere, and end once it has gone quiet."""
        while True:
            time.sleep(_GATHER)
            with self._lock:
                idle = time.monotonic() - self._dispatched_at
                try:
                    if self._open and idle >= _GATHER / 2:
                        self._dispatch_open()
                    elif not self._open and idle > (_WRITER_IDLE if self._courier.is_writer else _GATHER):
                        self._minder = None
                        return self._courier.finish()
                except (RelayError, OSError) as error:
                    self._error, self._minder = error, None
                    return None

    def _dispatch_open(self, opened_by: float = math.inf) -> None:
        """Oldest first. Any that are newer than `opened_by` go too, while the rest weigh too much."""
        weight = sum(map(attrgetter("weight"), self._open.values()))
        while self._open:
            oldest = next(iter(self._open.values()))
            if oldest.opened > opened_by and weight <= limits.OPEN_BATCHES * limits.BUNDLE_BYTES:
                break
            weight -= oldest.weight
            self._dispatch(self._open.pop(oldest.group))

    def _dispatch(self, batch: Batch) -> None:
        self._courier.dispatch(batch)
        self._dispatched_at = time.monotonic()

    def _acknowledged(self, batch: Batch, reply: control.Published) -> None:
        duplicates = set(reply.duplicates)
        self.published += len(batch.names) - len(duplicates)
        self.duplicates += len(duplicates)
        self.networks |= dict.fromkeys(reply.networks)
        for index in range(len(batch.names) if self._on_receipt else 1):
            product_id, name = id_at(reply.ids, index).hex(), decode_name(batch.names[index])
            self._last = Receipt(product_id, batch.group, name, index in duplicates)
            if self._on_receipt:
                self._on_receipt(self._last)


class RefusableInlet(Inlet):
    """Raises a Refusal, whose reason is `disk` if it is worth trying again."""

    def _excuses(self, batch: Batch, refusal: control.Failed) -> bool:
        raise Refusal(refusal.final_reason or Reason.DISK, refusal.detail)


def _load(data: Content) -> bytes | BinaryIO:
    """This may wait on a pipe, so it is done without the lock, which the minder needs."""
    return data if type(data) is bytes and len(data) <= limits.CHUNK_BYTES else content.load(data)
