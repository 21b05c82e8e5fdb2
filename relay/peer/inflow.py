"""One stream while anything of it is outstanding: committing in order, and giving up on holes."""

from collections.abc import Collection
from typing import Protocol

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason, Refusal
from relay.peer.asking import Asking
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.gaps import Gaps
from relay.peer.pace import Pace
from relay.peer.parcel import Parcel
from relay.peer.routing import Routing
from relay.peer.source import Source
from relay.peer.waiting import Keeper, Waiting
from relay.queue.entries import StreamKey
from relay.queue.streams import Stream
from relay.ranges import ENDLESS, Ranges
from relay.subscriptions.subscription import Terms

_RECHECK = 0.05
_UNBORN = Stream((b"", ""))  # Stands in for a stream of which nothing has been committed.


class Host(Keeper, Protocol):
    context: Context
    routing: Routing
    pace: Pace
    relinked_at: float

    @property
    def suppliers(self) -> Collection[Source]: ...

    def commit(self, parcel: Parcel) -> None: ...

    def is_receiving(self, group: str, besides: StreamKey) -> bool: ...

    def reviewed(self, inflow: Inflow) -> None: ...


class Inflow:
    def __init__(self, host: Host, key: StreamKey, terms: Terms) -> None:
        self.key = key
        self.expected = Ranges()
        """The numbers that are known to exist and are neither committed nor given up."""
        self.asking = Asking(host.context, host.routing, key, terms)
        self.waiting = Waiting(host, self.asking, self.review)
        self._host = host
        self._context = host.context
        self._terms = terms
        self._paused = False
        self._gaps = Gaps(host.context, key)
        self._orphaned_at: float | None = None
        self._blocked_at: float | None = None
        self._alarm = Alarm(host.context.clock, self.review)

    @property
    def is_done(self) -> bool:
        return not (self.expected.bounds or self.waiting.parcels)

    @property
    def is_arriving(self) -> bool:
        return bool(self.asking.asked) or any(parcel.assembly for parcel in self.waiting.parcels)

    def unsettled_span(self, source: Source) -> tuple[int, int] | None:
        """All that a link has spoken of, if any of that is outstanding."""
        span = self._gaps.told.get(source.link.site)
        return span if span and self.expected.overlaps(*span) else None

    @property
    def _stream(self) -> Stream:
        return self._context.sink.streams.get(self.key) or _UNBORN

    def offer(self, source: Source, numbers: Ranges, *, coming: bool = False) -> None:
        if numbers := numbers - self._stream.seen:
            if source.offered_ranges > limits.OPEN_RANGES:
                raise Refusal(Reason.OVER_LIMIT, f"it offers more than {limits.OPEN_RANGES} ranges at once")
            self.expected |= numbers
            self._gaps.note(source, min(numbers.start, self._stream.next or numbers.start), numbers.end)
            self.asking.note_offer(source, numbers)
            if coming:
                self.asking.note_coming(source, numbers - self.waiting.numbers)
            self._look_before(numbers.start, source)

    def _look_before(self, number: int, *first: Source) -> None:
        if 0 < (following := self._stream.next) < number:
            self._look_for(Ranges.span(following, number), [*first, *self._host.suppliers])

    def _look_for(self, numbers: Ranges, sources: Collection[Source]) -> None:
        """Nobody has offered these, but any link that carries the stream may still hold them."""
        if numbers := numbers - self.expected:
            self.expected |= numbers
            for source in sources:
                if source.link.supplies(self.key) and source.offered_ranges < limits.OPEN_RANGES // 4:
                    self.asking.note_offer(source, numbers)

    def awaits(self, bundle: Bundle) -> bool:
        """Whether a bundle is the next in order, with none waiting."""
        return not self.waiting.parcels and not self.expected.overlaps(self._stream.next, bundle.start)

    def passed(self, bundle: Bundle, source: Source | None) -> None:
        """The awaited bundle went straight in. While its link has more to send, one review serves many."""
        self.expected.remove(bundle.start, bundle.end)
        self.asking.progress_at, self._blocked_at = self._context.clock.now, None
        if source and self.expected and self.expected.start in self.asking.asked.get(source, ()):
            self._alarm.set(_RECHECK)
        else:
            self.review()

    def accept(self, parcel: Parcel) -> None:
        bundle, source = parcel.bundle, parcel.source
        span = Ranges.span(bundle.start, bundle.end)
        self.asking.progress_at = self._context.clock.now
        if (missing := parcel.missing()).bounds:
            self._look_for(missing, self._host.suppliers)
        if source:
            if source.waiting_bytes > limits.PEER_WAITING_BYTES:
                raise Refusal(Reason.OVER_LIMIT, "it has sent too much that cannot be stored yet")
            self._gaps.note(source, bundle.start, bundle.end)
            self.offer(source, span - missing)
            if missing.bounds:
                self.asking.withdraw(source, missing)
            if self._host.waiting_bytes > limits.WAITING_BYTES and self.expected.overlaps(
                self._stream.next, bundle.start
            ):
                # It stays expected, and is asked for again when there is room.
                self.asking.unask(source, span)
                self._pause(source)
                return
        else:
            self.expected |= span - self._stream.seen
            self._look_before(bundle.start)
        self.waiting.add(parcel)
        if source and self.waiting.weight > limits.STREAM_WAITING_BYTES and len(self.waiting.parcels) > 1:
            self._pause(source)

    def _pause(self, source: Source) -> None:
        """Stop taking more than can be committed, rather than hold up the link's other groups."""
        self._paused = True
        if source.routes.pushes(self.key) and not self._terms.newest_first:
            source.route(*self.key, push=False)
        beyond = Ranges.span(0, ENDLESS) - self._window()
        self.asking.cancel(beyond, source)

    def _window(self) -> Ranges:
        """The numbers that may be asked for while paused: those that the waiting parcels come after."""
        if self._terms.newest_first:
            return Ranges.span(self.waiting.parcels[0].bundle.start if self.waiting.parcels else 0, ENDLESS)
        return Ranges.span(0, self.waiting.end or self.expected.start + 1)

    def refuse(self, source: Source, numbers: Ranges) -> None:
        self.asking.withdraw(source, numbers)
        self.expected -= numbers - self.asking.offered() - self.waiting.numbers

    def lose(self, source: Source) -> None:
        """What only a lost link had is forgotten, not given up: it is offered again when the link returns."""
        self.asking.withdraw(source, Ranges.span(0, ENDLESS))
        offered = self.asking.offered()
        while self.waiting.parcels and (last := self.waiting.parcels[-1]).source:
            if offered.overlaps(last.bundle.first, last.bundle.end):
                break
            self.waiting.remove(last)
        self.expected -= Ranges.span(self.waiting.end, ENDLESS) - offered

    def review(self) -> None:
        """Commit what can be, and see that the rest is on its way."""
        if self.waiting.attend(newest_first=self._terms.newest_first):
            self._alarm.set(_RECHECK)
        try:
            self._give_up()
            self._commit_ready()
        except (OSError, Refusal) as error:
            self._context.report_failure(error)
            self._alarm.set(limits.STORAGE_RETRY)
        needed = self.expected - self.waiting.numbers
        self.asking.trim(self.expected, needed)
        if self.is_done:
            self._alarm.clear()
        else:
            if self._terms.every and needed:
                needed = self._host.pace.allow(self.key, needed, self._terms.every, self._alarm)
            self._paused &= (
                self.waiting.weight > limits.STREAM_WAITING_BYTES // 2
                or self._host.waiting_bytes > limits.WAITING_BYTES
            )
            live_from = max(self._stream.next, self.waiting.end)
            if self._paused:
                self._alarm.set(self.asking.ask(needed & self._window(), None))
            else:
                self._alarm.set(self.asking.ask(needed, live_from))
        self._host.reviewed(self)

    def _commit_ready(self) -> None:
        if not self.waiting.parcels:
            return
        needed = self.expected - self.waiting.numbers
        for parcel in list(self.waiting.parcels):
            bundle, following = parcel.bundle, self._stream.next
            in_order = bundle.end > following and not self._terms.newest_first
            span = following if in_order else bundle.first, bundle.end
            if needed.overlaps(*span) and in_order and self._has_waited_enough(parcel, needed.within(*span)):
                needed.remove(*span)
            if needed.overlaps(*span) or not self.waiting.is_whole(parcel):
                if in_order:
                    return
                continue
            self._host.commit(parcel)
            self.waiting.remove(parcel)
            self.expected.remove(bundle.start, bundle.end)
            self.asking.progress_at, self._blocked_at = self._context.clock.now, None
            if bundle.large and len(self.waiting.parcels) >= limits.STREAM_ASSEMBLIES:
                self._alarm.set(0)

    def _has_waited_enough(self, parcel: Parcel, hole: Ranges) -> bool:
        """A peer can hold up a stream by offering earlier numbers that it never sends. They may come late."""
        now, offers = self._context.clock.now, self.asking.offers
        if self._blocked_at is None or self._context.sink.congested:
            self._blocked_at = now
        holders = [source for source, offer in offers.items() if offer & hole]
        others = [source for source in offers if source not in holders]
        if (
            not holders
            or (parcel.source and not others)
            or (parcel.bundle.large and not self.waiting.is_whole(parcel))
        ):
            return False
        barren_at = max(self._blocked_at, *(source.useful_at for source in holders)) + limits.BARREN_WAIT
        longest = limits.BARREN_WAIT if all(source.is_doubted for source in holders) else limits.PROMISE_WAIT
        longest = limits.SLOW_SUPPLIER if self._terms.urgent else longest
        if (left := min(barren_at, self._blocked_at + longest) + self._terms.every - now) > 0:
            self._alarm.set(left)
            return False
        for source in holders:
            source.doubt()
            detail = f"{source.link.label} holds up {self.key[1]}, which goes on without what it offered"
            self._context.report(Reason.BROKEN_PROMISE, detail, 1)
        return True

    def _give_up(self) -> None:
        orphans = self.expected - self.waiting.numbers
        for offer in self.asking.offers.values():
            orphans -= offer
        if not orphans.bounds:
            self._orphaned_at = None
            return
        now = self._context.clock.now
        if self._orphaned_at is None:
            self._orphaned_at = now
        patience = min((each.patient_until for each in self.waiting.parcels if not each.source), default=now)
        if (left := max(self._orphaned_at + self._hole_wait(self._orphaned_at), patience) - now) > 0:
            self._alarm.set(min(left, limits.HOLE_WAIT))
            return
        self._gaps.report(orphans, self.waiting.parcels, list(filter(self._would_know, self._host.suppliers)))
        self._orphaned_at = None
        self.expected -= orphans

    def _would_know(self, source: Source) -> bool:
        """Whether a link is upstream for this stream. One downstream misses whatever this site does."""
        link = source.link
        is_chosen = link.dialled and source.caught_up and link.supplies(self.key)
        return is_chosen or link.site == self.key[0] or source is self._host.routing.winner(self.key)

    def _hole_wait(self, since: float) -> float:
        host, lacks_bodies = self._host, self.waiting.parcels and self.waiting.parcels[0].bundle.absent
        if lacks_bodies and host.is_receiving(self.key[1], self.key):
            return limits.PROMISE_WAIT  # They may be duplicates of what another origin is sending.
        if since < host.relinked_at + limits.RELINK_WAIT:
            return limits.RELINK_WAIT  # A better source may be a moment behind.
        return limits.HOLE_WAIT if any(source.link.supplies(self.key) for source in host.suppliers) else 0
