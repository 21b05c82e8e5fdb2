"""Bounding the connections that have proved nothing, so that a crowd of them shuts nobody else out."""

import resource
from collections import Counter
from collections.abc import Callable

from relay import limits
from relay.words import plain_address

type Guest = Callable[[], object]
"""What ends a connection also stands for it."""


class Lobby:
    """When it is full, the address that has the most connections loses its stalest."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = min(ceiling, int(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * limits.LOBBY_SHARE))
        self._guests: dict[Guest, bytes] = {}
        self._counts: Counter[bytes] = Counter()

    def is_full_of(self, host: str) -> bool:
        """Whether a connection from there would only push out its like."""
        return len(self._guests) >= self._ceiling and self._counts[_party(host)] == max(self._counts.values())

    def enter(self, guest: Guest, host: str) -> None:
        if len(self._guests) >= self._ceiling:
            self.make_room()
        self._guests[guest] = party = _party(host)
        self._counts[party] += 1

    def make_room(self) -> None:
        most = max(self._counts.values())
        stalest = next(guest for guest, party in self._guests.items() if self._counts[party] == most)
        self.leave(stalest)
        stalest()

    def refresh(self, guest: Guest) -> None:
        if party := self._guests.pop(guest, None):
            self._guests[guest] = party

    def leave(self, guest: Guest) -> None:
        if party := self._guests.pop(guest, None):
            self._counts[party] -= 1
            if not self._counts[party]:
                del self._counts[party]

    def __len__(self) -> int:
        return len(self._guests)


def _party(host: str) -> bytes:
    """Whoever has one IPv6 address has all of its /64."""
    return plain_address(host).packed[:8]
