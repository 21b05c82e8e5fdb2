"""Iterating over a subscription, whether it comes from a site's queue or over the network."""

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO, Self

from relay.errors import RelayError
from relay.files import lock_file
from relay.polling import wait_to_read
from relay.product import Product
from relay.versions import refuse_newer_files


def claim_directory(directory: Path) -> BinaryIO:
    """Make the directory in which a reader keeps its place, and lock it until the file is closed."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    refuse_newer_files(directory)
    if not (lock := lock_file(directory / "lock")):
        raise RelayError(f"Another reader is using {directory}. Stop it, or give this one its own directory.")
    return lock


class Supply(ABC):
    """Hands out products a bundle at a time, and keeps count of what has been dealt with."""

    def __init__(self) -> None:
        self.unfinished: deque[Product] = deque()
        """The rest of the bundle. The caller takes each product off the left once it has dealt with it."""
        self.sift: Callable[[Any, list[int]], list[int]] | None = None
        """Given a bundle's `Columns` and indexes, it returns those that are of use. A supply need not ask."""

    @abstractmethod
    def refill(self) -> None:
        """Put the next bundle, if there is one, in `unfinished`, which is empty.

        Fill that before noting the bundle as handed out, so that a KeyboardInterrupt cannot skip it.
        """

    @property
    @abstractmethod
    def is_caught_up(self) -> bool: ...

    @abstractmethod
    def idle(self) -> tuple[int | None, float]:
        """A descriptor that becomes readable when there may be more, and how long to wait for it."""

    @abstractmethod
    def close(self) -> None: ...


class _Products:
    """A product counts as dealt with once the next is asked for, or the `with` block ends normally."""

    def __init__(self, supply: Supply, *, follow: bool) -> None:
        self._supply = supply
        self._follow = follow
        self._unfinished = supply.unfinished
        self._in_hand = self._stopping = False
        self._close = weakref.finalize(self, supply.close)

    def _poll(self) -> Product | None:
        """The next product, if there is one now. With none, it has either closed or is to wait."""
        self._finish_product()
        if not self._unfinished and not self._stopping:
            self._supply.refill()
        if self._stopping or (not self._unfinished and not self._follow and self._supply.is_caught_up):
            self._close()
        elif self._unfinished:
            self._in_hand = True
            return self._unfinished[0]
        return None

    def _finish_product(self) -> None:
        if self._in_hand:
            self._in_hand = False
            self._unfinished.popleft()

    def stop(self) -> None:
        """End the iteration after the product in hand. Any thread, or a signal handler, may call this."""
        self._stopping = True

    def close(self) -> None:
        self._finish_product()
        self._close()


class Products(_Products):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Product:
        while self._close.alive:
            if product := self._poll():
                return product
            if self._close.alive:
                descriptor, timeout = self._supply.idle()
                wait_to_read(descriptor, timeout=timeout)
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
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._unfinished:
            await trio.lowlevel.checkpoint()  # This costs more than a small product does.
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
