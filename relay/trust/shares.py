"""Sharing a bounded table, so that no member can fill it against the others."""

from collections import Counter
from collections.abc import Sequence

from relay import limits
from relay.errors import Excusable, Reason

_ORDINARY_BYTES = 4 * limits.KIB
_EVERYONE = b""


def weight_of(size: int) -> int:
    """Something of unusual size counts as several."""
    return 1 + size // _ORDINARY_BYTES


class Shares:
    """One invitation can certify any number of keys, so room is counted by invitation.

    Each may take four fifths of what the others leave. One that was given by a member may take less than
    that member's own, so it cannot shut out its inviter or its siblings either.
    """

    def __init__(self, limit: int, what: str) -> None:
        self._limit = limit
        self._what = what
        self._taken: Counter[bytes] = Counter()

    @property
    def free(self) -> int:
        return self._limit - self._taken[_EVERYONE]

    def take(self, name: str, invitations: Sequence[bytes], size: int = 0) -> None:
        """`invitations` lead from the root to the taker."""
        if any(depth * self._taken[each] >= 4 * self.free for depth, each in enumerate(invitations, 1)):
            detail = f"{name} has used up its share of the room for {self._limit:,} {self._what}"
            raise Excusable(Reason.OVER_LIMIT, detail)
        for each in (_EVERYONE, *invitations):
            self._taken[each] += weight_of(size)

    def give_back(self, invitations: Sequence[bytes], size: int = 0) -> None:
        for each in (_EVERYONE, *invitations):
            self._taken[each] -= weight_of(size)
            if not self._taken[each]:
                del self._taken[each]
