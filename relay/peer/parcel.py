"""A verified bundle on its way in, and what this node makes of each product in it."""

from typing import NamedTuple

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason
from relay.peer.assembly import Assembly
from relay.peer.context import Context
from relay.peer.source import Source
from relay.queue.entries import Entry
from relay.queue.ids import Seen
from relay.ranges import Ranges
from relay.subscriptions.subscription import Terms
from relay.trust.passes import Pass

_OVERHEAD = 4 * limits.KIB


class _Sorted(NamedTuple):
    needless: set[int]
    """The products whose bodies are not to be kept, for any reason."""
    listed: set[int]
    too_old: set[int]
    too_big: bool


class Parcel:
    def __init__(
        self,
        context: Context,
        bundle: Bundle,
        origin: Pass,
        path: bytes,
        source: Source | None,
        terms: Terms,
        superseded: Ranges | None = None,
    ) -> None:
        self.bundle = bundle
        self.origin = origin
        self.key = origin.site, bundle.group
        self.path = path
        self.source = source
        """None if a gateway handed it in. Nothing can be asked of a gateway."""
        self.patient_until = 0.0
        """Until when the gateway may still bring what comes before it."""
        self.terms = terms
        self.weight = len(bundle.seal) + len(bundle.bodies) + _OVERHEAD
        self.assembly: Assembly | None = None
        self._context = context
        self._superseded = superseded
        self._filtered = terms.filtered(bundle.columns)

    def _sort(self) -> _Sorted:
        bundle, sink, terms = self.bundle, self._context.sink, self.terms
        known = sink.duplicates(Seen.PRODUCT, self.origin.site, bundle)
        stream = sink.streams.get(self.key)
        if stream and stream.seen.overlaps(bundle.first, bundle.end):
            known.update(index for index in range(bundle.count) if bundle.first + index in stream.seen)
        if self._superseded:
            known.update(index for index in bundle.absent if bundle.first + index in self._superseded)
        if terms.unfiltered and not bundle.large:
            return _Sorted(known, set(), set(), False)
        known |= self._filtered
        too_old = set(terms.too_old(bundle.columns, self._context.clock.wall) - known)
        notices = set(terms.on_demand(bundle.columns) - known - too_old)
        needless = known | too_old | notices
        too_big = not needless and bool(sink.misfit(bundle.columns))
        listed = notices and notices - sink.duplicates(Seen.NOTICE, self.origin.site, bundle)
        return _Sorted({0} if too_big else needless, listed, too_old, too_big)

    def missing(self) -> Ranges:
        """The numbers of the products that are wanted, and came without their bodies."""
        numbers, bundle = Ranges(), self.bundle
        unexplained = bundle.absent - self._filtered
        for index in unexplained and unexplained - self._sort().needless:
            numbers.add(bundle.first + index, bundle.first + index + 1)
        return numbers

    @property
    def is_whole(self) -> bool:
        """Whether it plainly has all that is wanted of it."""
        bundle = self.bundle
        return bundle.absent <= self._filtered if bundle.absent else not bundle.large

    def needs_chunks(self) -> bool:
        return self.bundle.large and not self.bundle.absent and not self._sort().needless

    def entry(self) -> Entry:
        """What to commit, as things stand now."""
        context, bundle, columns = self._context, self.bundle, self.bundle.columns
        needless, listed, too_old, too_big = self._sort()
        if too_old:
            context.report(
                Reason.TOO_OLD, f"products in {bundle.group} are older than its max-age", len(too_old)
            )
        if too_big:
            context.report(Reason.TOO_BIG, context.sink.misfit(columns), 1)
        entry = context.entry(bundle.without(needless), self.origin, self.path)
        if self._superseded:
            entry.bundle = Bundle(bundle.seal, entry.bundle.bodies, entry.bundle.absent, bundle.header)
            entry.superseded = Ranges.span(bundle.start, entry.bundle.start).bounds
        entry.lacking, entry.listed = sorted(bundle.absent - needless), sorted(listed)
        stream = context.sink.streams.get(self.key)
        entry.late = bool(stream and bundle.end <= stream.next)
        return entry
