"""One stream while anything of it is outstanding: committing in order, and giving up on holes."""

from bisect import bisect_left
from collections.abc import Collection
from typing import Protocol

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason, Refusal
from relay.peer.asking import Asking
from relay.peer.assembly import Assembler, Assembly
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.gaps import Gaps
from relay.peer.pace import Pace
from relay.peer.parcel import Parcel
from relay.peer.routing import Routing
from relay.peer.source import Source
from relay.queue.entries import StreamKey
from relay.queue.streams import Stream
from relay.ranges import ENDLESS, Ranges
from relay.subscriptions.subscription import Terms

_RECHECK = 0.05
_UNBORN = Stream((b"", ""))  # Stands in for a stream of which nothing has been committed.


class Host(Protocol):
    context: Context
    routing: Routing
    assembler: Assembler
    pace: Pace
    waiting_bytes: int
    relinked_at: float

    @property
    def suppliers(self) -> Collection[Source]: ...

    def commit(self, parcel: Parcel) -> None: ...

    def assemble(self, parcel: Parcel) -> Assembly: ...

    def is_receiving(self, group: str, besides: StreamKey) -> bool: ...

    def reviewed(self, inflow: "Inflow") -> None: ...


class Inflow:
    def __init__(self, host: Host, key: StreamKey, terms: Terms) -> None:
        self.key = key
        self.expected = Ranges()
        """The numbers that are known to exist and are neither committed nor given up."""
        self.in_hand = Ranges()
        """Those of them that waiting parcels account for."""
        self.asking = Asking(host.context, host.routing, key, terms)
        self._host = host
        self._context = host.context
        self._terms = terms
        self._waiting: list[Parcel] = []
        self._weight = 0
        self._paused = False
        self._gaps = Gaps(host.context, key)
        self._orphaned_at: float | None = None
        self._blocked_at: float | None = None
        self._alarm = Alarm(host.context.clock, self.review)

    @property
    def is_done(self) -> bool:
        return not (self.expected.bounds or self._waiting)

    @property
    def is_arriving(self) -> bool:
        return bool(self.asking.asked) or any(parcel.assembly for parcel in self._waiting)

    def unsettled_span(self, source: Source) -> tuple[int, int] | None:
        """All that a link has spoken of, if any of that is outstanding."""
        span = self._gaps.told.get(source.link.site)
        return span if span and self.expected.overlaps(*span) else None

    @property
    def _stream(self) -> Stream:
        return self._context.sink.streams.get(self.key) or _UNBORN

    def holds(self, bundle: Bundle) -> bool:
        """Whether a waiting parcel has all the bodies of this copy."""
        return bool((twin := self._twin_of(bundle)) and twin.bundle.absent <= bundle.absent)

    def _place_of(self, bundle: Bundle) -> int:
        return bisect_left(self._waiting, bundle.end, key=lambda each: each.bundle.end)

    def _twin_of(self, bundle: Bundle) -> Parcel | None:
        place = self._place_of(bundle)
        return next(
            (each for each in self._waiting[place : place + 1] if each.bundle.seal == bundle.seal), None
        )

    def offer(self, source: Source, numbers: Ranges, *, coming: bool = False) -> None:
        if numbers := numbers - self._stream.seen:
            if source.offered_ranges > limits.OPEN_RANGES:
                raise Refusal(Reason.OVER_LIMIT, f"it offers more than {limits.OPEN_RANGES} ranges at once")
            self.expected |= numbers
            self._gaps.note(source, min(numbers.start, self._stream.next or numbers.start), numbers.end)
            self.asking.note_offer(source, numbers)
            if coming:
                self.asking.note_coming(source, numbers - self.in_hand)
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
        return not self._waiting and not self.expected.overlaps(self._stream.next, bundle.start)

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
        if (missing := _numbers_of(parcel, parcel.missing())).bounds:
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
        if twin := self._twin_of(bundle):
            self._remove(twin)
            parcel.bundle = bundle.merged(twin.bundle)
            missing = _numbers_of(parcel, parcel.missing())
        self._waiting.insert(self._place_of(bundle), parcel)
        self._weigh(parcel, parcel.weight)
        self.in_hand |= span - missing
        if source and self._weight > limits.STREAM_WAITING_BYTES and len(self._waiting) > 1:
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
            return Ranges.span(self._waiting[0].bundle.start if self._waiting else 0, ENDLESS)
        return Ranges.span(0, self._waiting[-1].bundle.end if self._waiting else self.expected.start + 1)

    def _weigh(self, parcel: Parcel, change: int) -> None:
        if parcel.source:
            parcel.source.waiting_bytes += change
        self._weight += change
        self._host.waiting_bytes += change

    def _remove(self, parcel: Parcel) -> None:
        self._waiting.remove(parcel)
        self._weigh(parcel, -parcel.weight)
        self.in_hand.remove(parcel.bundle.start, parcel.bundle.end)
        self._release(parcel)

    def _release(self, parcel: Parcel) -> None:
        """Parcels share an assembly when large content returns to its name."""
        assembly, parcel.assembly = parcel.assembly, None
        if assembly and not any(other.assembly is assembly for other in self._waiting):
            self._host.assembler.release(assembly, self.review)

    def refuse(self, source: Source, numbers: Ranges) -> None:
        self.asking.withdraw(source, numbers)
        self.expected -= numbers - self.asking.offered() - self.in_hand

    def lose(self, source: Source) -> None:
        """What only a lost link had is forgotten, not given up: it is offered again when the link returns."""
        self.asking.withdraw(source, Ranges.span(0, ENDLESS))
        offered = self.asking.offered()
        while self._waiting and (last := self._waiting[-1]).source:
            if offered.overlaps(last.bundle.first, last.bundle.end):
                break
            self._remove(last)
        self.expected -= Ranges.span(self._waiting[-1].bundle.end if self._waiting else 0, ENDLESS) - offered

    def review(self) -> None:
        """Commit what can be, and see that the rest is on its way."""
        self._attend_to_parcels()
        try:
            self._give_up()
            self._commit_ready()
        except (OSError, Refusal) as error:
            self._context.report_failure(error)
            self._alarm.set(limits.STORAGE_RETRY)
        needed = self.expected - self.in_hand
        self.asking.trim(self.expected, needed)
        if self.is_done:
            self._alarm.clear()
        else:
            if self._terms.every and needed:
                needed = self._host.pace.allow(self.key, needed, self._terms.every, self._alarm)
            self._paused &= (
                self._weight > limits.STREAM_WAITING_BYTES // 2
                or self._host.waiting_bytes > limits.WAITING_BYTES
            )
            live_from = max(self._stream.next, self._waiting[-1].bundle.end if self._waiting else 0)
            if self._paused:
                self._alarm.set(self.asking.ask(needed & self._window(), None))
            else:
                self._alarm.set(self.asking.ask(needed, live_from))
        self._host.reviewed(self)

    def _attend_to_parcels(self) -> None:
        count = limits.STREAM_ASSEMBLIES
        for parcel in self._waiting[-count:] if self._terms.newest_first else self._waiting[:count]:
            bundle = parcel.bundle
            if bundle.absent and not self.in_hand.covers(bundle.first, bundle.end):
                # Another origin's copy of what is missing may have come meanwhile.
                self.in_hand |= Ranges.span(bundle.start, bundle.end) - _numbers_of(parcel, parcel.missing())
                self._alarm.set(_RECHECK)
            elif bundle.large and (parcel.assembly or parcel.needs_chunks()):
                self._find_holders(parcel)

    def _find_holders(self, parcel: Parcel) -> None:
        assembler, number = self._host.assembler, parcel.bundle.first
        if not (assembly := parcel.assembly):
            assembly = parcel.assembly = self._host.assemble(parcel)
            assembly.claims[self.review] = None
        holders = [source for source, offer in self.asking.offers.items() if number in offer]
        for source in holders:
            if source in assembly.refusers:
                self.asking.withdraw(source, Ranges.span(number, number + 1))
            elif assembly.holders.get(source) != assembly.all:
                assembler.add_holder(assembly, source, assembly.all)
        if assembly.refusers.issuperset(holders) and not assembly.is_whole:
            self._release(parcel)
            parcel.bundle = parcel.bundle.without([0])
            self.in_hand.remove(number, number + 1)

    def _commit_ready(self) -> None:
        if not self._waiting:
            return
        needed = self.expected - self.in_hand
        for parcel in list(self._waiting):
            bundle, following = parcel.bundle, self._stream.next
            in_order = bundle.end > following and not self._terms.newest_first
            span = following if in_order else bundle.first, bundle.end
            if needed.overlaps(*span) and in_order and self._has_waited_enough(parcel, needed.within(*span)):
                needed.remove(*span)
            if needed.overlaps(*span) or not self._is_whole(parcel):
                if in_order:
                    return
                continue
            self._host.commit(parcel)
            self._remove(parcel)
            self.expected.remove(bundle.start, bundle.end)
            self.asking.progress_at, self._blocked_at = self._context.clock.now, None
            if bundle.large and len(self._waiting) >= limits.STREAM_ASSEMBLIES:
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
            or (parcel.bundle.large and not self._is_whole(parcel))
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

    def _is_whole(self, parcel: Parcel) -> bool:
        if parcel.assembly:
            return self._host.assembler.confirm_whole(parcel.assembly)
        return not parcel.needs_chunks()

    def _give_up(self) -> None:
        orphans = self.expected - self.in_hand
        for offer in self.asking.offers.values():
            orphans -= offer
        if not orphans.bounds:
            self._orphaned_at = None
            return
        now = self._context.clock.now
        if self._orphaned_at is None:
            self._orphaned_at = now
        patience = min((each.patient_until for each in self._waiting if not each.source), default=now)
        if (left := max(self._orphaned_at + self._hole_wait(self._orphaned_at), patience) - now) > 0:
            self._alarm.set(min(left, limits.HOLE_WAIT))
            return
        self._gaps.report(orphans, self._waiting, list(filter(self._would_know, self._host.suppliers)))
        self._orphaned_at = None
        self.expected -= orphans

    def _would_know(self, source: Source) -> bool:
        """Whether a link is upstream for this stream. One downstream misses whatever this site does."""
        link = source.link
        is_chosen = link.dialled and source.caught_up and link.supplies(self.key)
        return is_chosen or link.site == self.key[0] or source is self._host.routing.winner(self.key)

    def _hole_wait(self, since: float) -> float:
        host, lacks_bodies = self._host, self._waiting and self._waiting[0].bundle.absent
        if lacks_bodies and host.is_receiving(self.key[1], self.key):
            return limits.PROMISE_WAIT  # They may be duplicates of what another origin is sending.
        if since < host.relinked_at + limits.RELINK_WAIT:
            return limits.RELINK_WAIT  # A better source may be a moment behind.
        return limits.HOLE_WAIT if any(source.link.supplies(self.key) for source in host.suppliers) else 0


def _numbers_of(parcel: Parcel, indexes: Collection[int]) -> Ranges:
    numbers = Ranges()
    for index in indexes:
        numbers.add(parcel.bundle.first + index, parcel.bundle.first + index + 1)
    return numbers
