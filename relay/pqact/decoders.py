"""The children that have no job in hand: those kept for the next product, and those on their way out."""

from relay import limits
from relay.pqact.children import Child
from relay.pqact.feeding import Feeder
from relay.reports import log
from relay.words import printable


class Decoders:
    def __init__(self) -> None:
        self._idle: dict[str, Feeder] = {}
        self._ending: dict[Child, tuple[float, str]] = {}

    def __len__(self) -> int:
        return len(self._idle) + len(self._ending)

    def has_room(self, rule: str) -> bool:
        """While too many are slow to end, the rules that they belong to start no more."""
        ending = self._ending.values()
        return len(ending) < limits.ENDING_DECODERS or all(owner != rule for _, owner in ending)

    def take(self, destination: str, now: float) -> Feeder | None:
        feeder = self._idle.pop(destination, None)
        if feeder and feeder.child.status is not None:
            self._bury(feeder, now)
            return None
        return feeder

    def keep(self, destination: str, feeder: Feeder, now: float) -> None:
        self._idle[destination] = feeder
        if len(self._idle) > limits.IDLE_DECODERS:
            self.dismiss(self._idle.pop(next(iter(self._idle))), now)

    def dismiss(self, feeder: Feeder, now: float) -> None:
        feeder.child.release()
        if feeder.child.status is None:
            self._ending[feeder.child] = now + limits.DECODER_STALL, feeder.rule

    def dismiss_idle(self, now: float, prefix: str = "") -> None:
        for destination in [each for each in self._idle if each.startswith(prefix)]:
            self.dismiss(self._idle.pop(destination), now)

    def _bury(self, feeder: Feeder, now: float) -> None:
        if feeder.child.status:
            log.warning("%s %s after reading its products", printable(feeder.name), feeder.child.ending)
        self.dismiss(feeder, now)

    def reap(self, now: float) -> None:
        for child, (deadline, _) in list(self._ending.items()):
            if child.status is not None:
                del self._ending[child]
            elif now > deadline:
                child.kill()

    def maintain(self, now: float) -> None:
        for destination, feeder in list(self._idle.items()):
            if feeder.child.status is not None or now > feeder.active_at + limits.DECODER_IDLE:
                self._bury(self._idle.pop(destination), now)
