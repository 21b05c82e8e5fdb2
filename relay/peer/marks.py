"""Places in this site's queue as peers are told them: enciphered, since they count every group's bytes."""

from blake3 import blake3

from relay.queue.store import Mark
from relay.trust.keys import Key

_ROUNDS = range(4)


class Marks:
    """A Feistel cipher over the two numbers of a mark."""

    def __init__(self, key: Key) -> None:
        self._secret = blake3(key.seed, derive_key_context="relay 1 mark").digest()

    def hide(self, mark: Mark) -> Mark:
        left, right = mark
        for turn in _ROUNDS:
            left, right = right, left ^ self._scramble(turn, right)
        return left, right

    def reveal(self, mark: Mark) -> Mark:
        left, right = mark
        for turn in reversed(_ROUNDS):
            left, right = right ^ self._scramble(turn, left), left
        return left, right

    def _scramble(self, turn: int, number: int) -> int:
        return int.from_bytes(blake3(b"%d %d" % (turn, number), key=self._secret).digest(8)) >> 1
