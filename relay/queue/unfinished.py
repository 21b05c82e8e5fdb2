"""The chunks of large products that are not whole yet. They are kept across restarts."""

from collections.abc import Mapping

from relay import limits
from relay.queue.state import State
from relay.ranges import ENDLESS


class Unfinished:
    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self._positions = {key: dict(pairs) for key, pairs in state.recall(b"", "unfinished").items()}
        self._touched = dict.fromkeys(self._positions, now)
        self._changed: set[bytes] = set()
        self.start = self._lowest()
        """None of the chunks lies below this position."""

    def _lowest(self) -> int:
        return min((min(each.values()) for each in self._positions.values()), default=ENDLESS)

    def positions(self, network: bytes, digest: bytes) -> Mapping[int, int]:
        return self._positions.get(network + digest, {})

    def add(self, network: bytes, digest: bytes, number: int, position: int, now: float) -> None:
        self._positions.setdefault(network + digest, {})[number] = position
        self._touched[network + digest], self.start = now, min(self.start, position)
        self._changed.add(network + digest)

    def finish(self, network: bytes, digest: bytes) -> None:
        self._forget(network + digest)

    def _forget(self, key: bytes) -> None:
        if self._positions.pop(key, None):
            del self._touched[key]
            self._changed.add(key)

    def save(self, now: float) -> None:
        for key in [
            key for key, touched in self._touched.items() if touched < now - limits.UNFINISHED_LIFETIME
        ]:
            self._forget(key)
        for key in self._changed:
            self._state.remember(b"", "unfinished", key, list(self._positions.get(key, {}).items()) or None)
        self._changed.clear()
        self.start = self._lowest()
