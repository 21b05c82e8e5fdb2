"""Reporting the numbers of a stream that no peer holds, and telling a loss from a peer's invention."""

from collections.abc import Collection, Sequence

from relay import limits
from relay.errors import Reason
from relay.peer.context import Context
from relay.peer.parcel import Parcel
from relay.peer.source import Source
from relay.queue.entries import StreamKey
from relay.queue.streams import Stream, count_products
from relay.ranges import Ranges
from relay.words import counted, format_time, listed


class Gaps:
    """Numbers between two seals surely exist. For any others there is only the word of a peer."""

    def __init__(self, context: Context, key: StreamKey) -> None:
        self.told: dict[bytes, tuple[int, int]] = {}
        """For each site, the span of all that it has spoken of."""
        self._context = context
        self._key = key

    def note(self, source: Source, start: int, end: int) -> None:
        low, high = self.told.get(source.link.site, (start, end))
        self.told[source.link.site] = min(low, start), max(high, end)

    def report(self, numbers: Ranges, waiting: Sequence[Parcel], witnesses: Collection[Source]) -> None:
        """`witnesses` are the links that would know of any such products."""
        stream = self._context.sink.streams.get(self._key) or Stream(self._key)
        sealed = stream.seen.bounds + [
            bound for each in waiting for bound in (each.bundle.start, each.bundle.end)
        ]
        hearsay = numbers - Ranges.span(min(sealed, default=0), max(sealed, default=0)) - stream.missed
        tellers = [site for site, span in self.told.items() if hearsay.overlaps(*span)]
        names = listed(sorted(map(self._context.name_of, tellers))) if tellers else "a peer"
        if hearsay and not self._is_credible(tellers, witnesses):
            amount = counted(count_products(hearsay), "product")
            detail = f"{names} spoke of {amount} in {self._key[1]} that no peer holds or confirms"
            self._context.report(Reason.BROKEN_PROMISE, detail, 1)
            numbers, hearsay = numbers - hearsay, Ranges()
        if count := count_products(numbers - stream.missed):
            detail = self._describe(count, numbers.end, stream, waiting)
            self._remember(numbers)
            self._context.report(
                Reason.GAP, f"{detail}, by the word of {names}" if hearsay else detail, count
            )

    def _is_credible(self, tellers: Collection[bytes], witnesses: Collection[Source]) -> bool:
        origin = self._key[0]
        if origin in tellers:
            return True
        is_another = self._context.knows(origin) and origin != self._context.network.own.site
        return is_another and all(each.link.site in tellers for each in witnesses)

    def _describe(self, count: int, end: int, stream: Stream, waiting: Sequence[Parcel]) -> str:
        following = (each.bundle.columns.created[-1] for each in waiting if each.bundle.end >= end)
        until = format_time(next(following, self._context.clock.wall))
        span = f"between {format_time(stream.created)} and {until}" if stream.created else f"before {until}"
        origin, group = self._context.name_of(self._key[0]), self._key[1]
        return f"no peer holds {counted(count, 'product')} that {origin} published to {group} {span}"

    def _remember(self, numbers: Ranges) -> None:
        """Streams that nothing has come of may be made up, so they must leave room for the others."""
        sink = self._context.sink
        if self._key in sink.streams or len(sink.streams) < limits.STREAMS // 4:
            stream = sink.stream(self._key)
            stream.give_up(numbers, self._context.clock.wall)
            sink.save(stream)
