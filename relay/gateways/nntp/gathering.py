"""Gathering the letters of verified bundles, and saying which bundle is due to go to the daemon."""

from bisect import insort
from collections.abc import Iterator

from relay import limits
from relay.codec.bundle import EPOCH_SHIFT, Bundle
from relay.gateways.nntp.letters import Label, Sealing
from relay.local import control

_POLL = 0.05
_LARGE_PATIENCE = 12  # In reorder waits: parts come far apart on a slow link.


class Gathering:
    def __init__(self, tag: bytes, sealing: Sealing, stamps: bytes, bundle: Bundle, now: float) -> None:
        self.tag, self.sealing, self.stamps, self.bundle = tag, sealing, stamps, bundle
        self.rows: dict[int, tuple[int, int]] = {}
        """For each slot that has come, the row of its letter, and which of that letter's slots it is."""
        self.promised = frozenset(bundle.present)
        """The products that the sender says it has."""
        self.needs_chunks = False
        self.chunks_asked: list[int] = []
        self.is_waiting = False
        """The daemon has it, and waits for earlier products."""
        self.progress_at = self.ask_at = now

    def add(self, label: Label, row: int, now: float) -> None:
        for offset, slot in enumerate(label.slots):
            self.rows[slot] = row, offset
        if label.sealing:
            self.promised = frozenset(range(self.bundle.count)).difference(label.sealing.absent)
        self.is_waiting, self.progress_at, self.ask_at = False, now, now

    @property
    def is_whole(self) -> bool:
        if self.bundle.large:
            return not self.needs_chunks or len(self.rows) == self.bundle.columns.chunk_count
        return len(self.rows) == self.bundle.count

    @property
    def absent(self) -> list[int]:
        if self.bundle.large:
            return [] if self.is_whole else [0]
        return [place for place in range(self.bundle.count) if place not in self.rows]

    def expects_more(self, now: float, wait: float) -> bool:
        if self.is_whole or now >= self.progress_at + wait:
            return False
        return bool(self.promised) if self.bundle.large else not self.promised <= self.rows.keys()

    def request(self, absent: list[int], patience: float | None) -> control.Sealed:
        return control.Sealed(self.sealing.chain, self.sealing.seal, absent, self.stamps, patience)

    def note(self, fate: control.Fate, now: float) -> None:
        self.is_waiting, self.chunks_asked = fate.waiting, fate.chunks
        self.needs_chunks |= bool(fate.chunks)
        self.ask_at = now if fate.chunks else now + _POLL


class Line:
    """The open bundles of one stream, in order. Those behind a hole wait here, on disk."""

    def __init__(self) -> None:
        self.gatherings: list[Gathering] = []
        self.following = 0

    def add(self, gathering: Gathering) -> None:
        insort(self.gatherings, gathering, key=lambda each: each.bundle.end)

    def due(self, now: float, wait: float) -> Iterator[Gathering]:
        """Those that are late anyway, and a run of others with no hole in it."""
        end = None
        for each in self.gatherings:
            bundle = each.bundle
            is_late = bundle.end <= self.following
            is_alone = is_late or each is self.gatherings[-1]
            quiet = wait * _LARGE_PATIENCE if bundle.large and is_alone else wait
            if is_late:
                if not (bundle.large and each.expects_more(now, quiet)) and (
                    each.is_waiting or now >= each.ask_at
                ):
                    yield each
                continue
            if now < each.ask_at or each.expects_more(now, quiet) or end not in (None, bundle.start):
                return
            if end is None and self._may_have_predecessors(each, now, wait):
                return
            yield each
            if each.is_waiting or bundle.large:
                return
            end = bundle.end

    def _may_have_predecessors(self, first: Gathering, now: float, wait: float) -> bool:
        """The daemon sees no hole before the first bundle that it meets of a stream."""
        began_earlier = first.bundle.first % (1 << EPOCH_SHIFT) > 0
        is_fresh = now < first.progress_at + min(wait, limits.NNTP_NEW_STREAM_WAIT)
        return not self.following and began_earlier and is_fresh
