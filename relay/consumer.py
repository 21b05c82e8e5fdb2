"""Iterating over a subscription, whether it comes from a site's queue or over the network."""

import select
import weakref
from abc import ABC, abstractmethod
from collections import deque
from types import TracebackType
from typing import Self

from relay.product import Product


class Supply(ABC):
    """Hands out products a bundle at a time, and keeps count of what has been dealt with."""

    @abstractmethod
    def next_batch(self) -> list[Product]:
        """More products, or none for now. The batch before has been dealt with."""

    @property
    @abstractmethod
    def is_caught_up(self) -> bool: ...

    @abstractmethod
    def idle(self) -> tuple[int | None, float]:
        """A descriptor that becomes readable when there may be more, and how long to wait for it."""

    @abstractmethod
    def close(self, unfinished: int) -> None:
        """Stop. So many products at the end of the last batch have not been dealt with."""


class _Products:
    """A product counts as dealt with once the next is asked for, or the `with` block ends normally."""

    def __init__(self, supply: Supply, *, follow: bool) -> None:
        self._supply = supply
        self._follow = follow
        self._unfinished: deque[Product] = deque()
        self._in_hand = False
        self._close = weakref.finalize(self, _close, supply, self._unfinished)

    def _poll(self) -> Product | None:
        self._finish_product()
        if not self._unfinished and self._close.alive:
            self._unfinished.extend(self._supply.next_batch())
            if not self._unfinished and not self._follow and self._supply.is_caught_up:
                self._close()
        self._in_hand = bool(self._unfinished)
        return self._unfinished[0] if self._in_hand else None

    def _finish_product(self) -> None:
        if self._in_hand:
            self._unfinished.popleft()
            self._in_hand = False

    def close(self) -> None:
        self._finish_product()
        self._close()


def _close(supply: Supply, unfinished: deque[Product]) -> None:
    supply.close(len(unfinished))
    unfinished.clear()


class Products(_Products):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Product:
        while self._close.alive:
            if product := self._poll():
                return product
            if self._close.alive:
                descriptor, timeout = self._supply.idle()
                waiter = select.poll()
                if descriptor is not None:
                    waiter.register(descriptor, select.POLLIN)
                waiter.poll(timeout * 1000)
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close() if error else self.close()


class AsyncProducts(_Products):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Product:
        import trio

        self._finish_product()
        if not self._unfinished:
            await trio.lowlevel.checkpoint()
        while self._close.alive:
            if product := self._poll():
                return product
            if self._close.alive:
                descriptor, timeout = self._supply.idle()
                with trio.move_on_after(timeout):
                    if descriptor is None:
                        await trio.sleep_forever()
                    else:
                        await trio.lowlevel.wait_readable(descriptor)
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        import trio

        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._close if error else self.close)
