"""The port on which peers reach a site. It can be moved without ending any link."""

import os
import socket
from collections.abc import Awaitable, Callable

import trio

from relay import limits
from relay.errors import RelayError
from relay.local.ports import adopted, listen_on
from relay.words import format_address

type Place = tuple[str, int] | None


class Port:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._socket = _listen(place)
        self._accepting = trio.CancelScope()

    @property
    def address(self) -> str | None:
        return self._place and format_address(*self._place)

    def move(self, place: Place) -> None:
        """If the new place cannot be had, the old one is kept."""
        if place == self._place:
            return
        self._accepting.cancel()
        self.close()  # First, since the two may overlap, as 127.0.0.1 and 0.0.0.0 do.
        try:
            self._socket, self._place = _listen(place), place
        except RelayError:
            self._socket = _listen(self._place)
            raise

    async def serve(
        self, nursery: trio.Nursery, handle: Callable[[trio.SocketStream], Awaitable[None]]
    ) -> None:
        while True:
            with trio.CancelScope() as self._accepting:
                if self._socket:
                    await trio.serve_listeners(handle, [adopted(self._socket.dup())], handler_nursery=nursery)
                await trio.sleep_forever()

    def close(self) -> None:
        if self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)  # This frees the address at once, whoever has a copy.
            self._socket.close()
            self._socket = None


def _listen(place: Place) -> socket.socket | None:
    if not place:
        return None
    try:
        return listen_on(place, limits.LISTEN_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise RelayError(
            f"Cannot listen on {format_address(*place)}: {cause.lower()}. Change `listen` in relay.toml."
        ) from None
