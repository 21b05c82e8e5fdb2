"""Publishing under trio."""

import os
from functools import partial
from typing import Self

import trio

from relay import limits
from relay.local.batches import Details
from relay.local.content import Content
from relay.local.inlet import Receipt
from relay.product import Attributes
from relay.site.publisher import Publisher


class _Publisher(Publisher):
    def join_open_batch(self, group: str, name: str, data: Content, details: Details) -> bool:
        """Do as `send` does, but only if that needs no waiting. Say whether it did."""
        if type(data) is not bytes or len(data) > limits.CHUNK_BYTES:
            return False
        if not self._lock.acquire(blocking=False):
            return False
        try:
            batch = self._open.get(group.lower()) if self._minder else None
            if fits := bool(batch and batch.has_room(len(data), details[2])):
                self._add(group, name, data, details)
            return fits
        finally:
            self._lock.release()


class AsyncPublisher:
    """`Publisher`, for trio. Whatever may wait is done in a thread."""

    def __init__(self, site: str | os.PathLike[str] | None = None, *, network: str | None = None) -> None:
        self._publisher = _Publisher(site, network=network)

    async def publish(
        self,
        group: str,
        name: str,
        data: Content,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> Receipt:
        publish = partial(self._publisher.publish, created=created, key=key, attributes=attributes)
        return await trio.to_thread.run_sync(publish, group, name, data)

    async def send(
        self,
        group: str,
        name: str,
        data: Content,
        *,
        created: float | None = None,
        key: bytes | None = None,
        attributes: Attributes | None = None,
    ) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._publisher.join_open_batch(group, name, data, (created, key, attributes)):
            send = partial(self._publisher.send, created=created, key=key, attributes=attributes)
            await trio.to_thread.run_sync(send, group, name, data)

    async def flush(self) -> None:
        await trio.to_thread.run_sync(self._publisher.flush)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._publisher.__exit__, kind, error, trace)
