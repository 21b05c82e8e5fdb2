"""Who has offered the outstanding numbers of one stream, and who has been asked for them."""

from collections import deque

from relay import limits
from relay.errors import Reason
from relay.peer.context import Context
from relay.peer.messages import Cancel, Want
from relay.peer.routing import Routing
from relay.peer.source import Source
from relay.queue.entries import StreamKey
from relay.ranges import Ranges
from relay.subscriptions.subscription import Terms

_REMEMBERED_OFFERS = 32


class Asking:
    def __init__(self, context: Context, routing: Routing, key: StreamKey, terms: Terms) -> None:
        self.offers: dict[Source, Ranges] = {}
        self.asked: dict[Source, Ranges] = {}
        self.progress_at = self._reminded_at = context.clock.now
        self._context = context
        self._clock = context.clock
        self._routing = routing
        self._key = key
        self._is_urgent = terms.urgent
        self._patience = limits.URGENT_PATIENCE if terms.urgent else limits.PATIENCE
        self._asked_at: dict[Source, float] = {}
        self._offered_at: deque[tuple[int, float]] = deque()  # When the numbers below each end were offered.

    def offered(self) -> Ranges:
        numbers = Ranges()
        for offer in self.offers.values():
            numbers |= offer
        return numbers

    def note_offer(self, source: Source, numbers: Ranges) -> None:
        offer = self.offers.get(source, Ranges()) | numbers
        del offer.bounds[4 * limits.STREAM_RANGES :]
        self._set_offer(source, offer)
        for other in self.asked if self._context.doubts else ():
            if other.doubted_at > source.doubted_at:
                self.unask(other, numbers)
        if not self._offered_at or numbers.end > self._offered_at[-1][0]:
            if len(self._offered_at) == _REMEMBERED_OFFERS:
                self._offered_at.pop()
            self._offered_at.append((numbers.end, self._clock.now))

    def _set_offer(self, source: Source, offer: Ranges) -> None:
        before = self.offers[source].bounds if source in self.offers else ()
        source.offered_ranges += (len(offer.bounds) - len(before)) // 2
        if offer.bounds:
            self.offers[source], source.offered[self._key] = offer, None
        elif source in self.offers:
            del self.offers[source], source.offered[self._key]

    def _left_to(self, source: Source, numbers: Ranges) -> Ranges:
        """The numbers, less those that a more reliable link offers."""
        for other, offer in self.offers.items() if self._context.doubts else ():
            if other.doubted_at < source.doubted_at and not other.is_stalled:
                numbers = numbers - offer
        return numbers

    def note_coming(self, source: Source, numbers: Ranges) -> None:
        """A link is about to push these. Stop it where another has been asked already."""
        if not source.routes.pushes(self._key):
            return  # It said so before it heard that it was to stop.
        for other, asked in self.asked.items():
            if other is not source and (twice := numbers & asked):
                source.link.send_numbers(Cancel, self._key, twice)
                numbers = numbers - twice
        if numbers := self._left_to(source, numbers & self.offers.get(source, Ranges())):
            self._count_on(source, numbers)

    def withdraw(self, source: Source, numbers: Ranges) -> None:
        if source in self.offers:
            self._set_offer(source, self.offers[source] - numbers)
        self.unask(source, numbers)

    def unask(self, source: Source, numbers: Ranges) -> None:
        if source in self.asked:
            self.asked[source] -= numbers

    def trim(self, expected: Ranges, needed: Ranges) -> None:
        """Forget the offers and requests that no longer matter."""
        for source, offer in list(self.offers.items()):
            if offer.bounds != expected.bounds:
                self._set_offer(source, offer & expected)
        for source, asked in list(self.asked.items()):
            if asked.bounds != needed.bounds:
                self.asked[source] = asked & needed
            if not self.asked[source].bounds:
                self._release(source)

    def cancel(self, numbers: Ranges, pusher: Source) -> None:
        """Call off these numbers, whether they were asked for or are being pushed."""
        for source in dict.fromkeys([pusher, *self.asked]):
            source.link.send_numbers(Cancel, self._key, numbers)
            self.unask(source, numbers)

    def ask(self, needed: Ranges, live_from: int | None) -> float:
        """Ask for what nobody is sending, and say how soon to look again.

        Numbers from `live_from` on may still be pushed. The link that must be asked for them is promoted.
        """
        for source in list(self.asked):
            self._reconsider(source)
        unasked = Ranges(needed.bounds)
        for asked in self.asked.values():
            unasked -= asked
        delay = limits.SLOW_SUPPLIER
        for source in sorted(self.offers, key=self._rank) if unasked.bounds else ():
            if numbers := self._left_to(source, unasked & self.offers[source]):
                live = live_from is not None and numbers.end > live_from
                if live and (wait := self._push_wait(source, numbers.start)) > 0:
                    delay = min(delay, wait)
                    continue
                self._want(source, numbers, promote=live)
                unasked -= numbers
        return delay

    def _rank(self, source: Source) -> tuple[bool, bool, bool, bool, float]:
        supplies, pushes = source.link.supplies(self._key), source.routes.pushes(self._key)
        return source.is_stalled, not supplies, source not in self.asked, not pushes, source.link.round_trip

    def _push_wait(self, source: Source, number: int) -> float:
        """How much longer another link has to push a number that this one has announced."""
        if source in self.asked or (source.routes.pushes(self._key) and source.link.supplies(self._key)):
            return 0
        if not (pusher := self._routing.pusher_besides(source, self._key)):
            return 0
        return self._patience + pusher.link.round_trip - self._age(number)

    def leader(self, number: int) -> Source | None:
        """The first link to have offered a number, unless that was only just now."""
        first = next((source for source, offer in self.offers.items() if number in offer), None)
        return first if first and self._age(number) > limits.LEAD else None

    def _age(self, number: int) -> float:
        while len(self._offered_at) > 1 and self._offered_at[0][0] <= number:
            self._offered_at.popleft()
        return self._clock.now - self._offered_at[0][1]

    def _want(self, source: Source, numbers: Ranges, *, promote: bool) -> None:
        source.link.send_numbers(Want, self._key, numbers)
        self._count_on(source, numbers)
        if promote:
            self._routing.promote(source, self._key)

    def _count_on(self, source: Source, numbers: Ranges) -> None:
        if source not in self.asked:
            source.expect_data()
            self.asked[source], self._asked_at[source] = Ranges(), self._clock.now
            source.asked[self._key] = None
        self.asked[source] |= numbers

    def _release(self, source: Source) -> Ranges:
        del self._asked_at[source], source.asked[self._key]
        return self.asked.pop(source)

    def _reconsider(self, source: Source) -> None:
        """Take a request away from a link that has stalled, is slow, or has broken its promise."""
        now, asked = self._clock.now, self.asked[source]
        waited = now - self._asked_at[source]
        if (
            not asked
            or self._context.sink.congested
            or not (source.is_stalled or waited > limits.SLOW_SUPPLIER)
        ):
            return
        idle = min(waited, now - self.progress_at)
        if source.withholds or min(idle, source.barren_for) > 10 * limits.PROMISE_WAIT:
            detail = f"{source.link.label} offered products in {self._key[1]} and does not send them"
            self._context.report(Reason.BROKEN_PROMISE, detail, 1)
            source.doubt()
            self.withdraw(source, self._release(source))
            return
        for rival in sorted(self.offers, key=self._rank):
            if rival is source or rival.is_stalled or not (theirs := asked & self.offers[rival]):
                continue
            if rival.is_draining and not source.is_stalled:
                continue
            is_neglected = not source.is_stalled and self._is_neglected(source, rival, idle)
            may_lead = theirs.start == asked.start or idle > limits.SLOW_SUPPLIER
            if is_neglected or (may_lead and _is_slower(source, rival, idle)):
                if is_neglected or (source.barren_for > limits.SLOW_SUPPLIER and not source.is_stalled):
                    source.doubt()
                # What the rival lacks stays asked for, or a promise could be put off for ever.
                source.link.send_numbers(Cancel, self._key, theirs)
                self.unask(source, theirs)
                source.relieve()
                if not asked:
                    self._release(source)
                self._want(rival, theirs, promote=True)
                return
        # Ever less often, since a reminder repeats whatever is on its way.
        if min(idle, now - self._reminded_at) > max(limits.REMINDER_WAIT, 0.75 * idle):
            self._reminded_at = now  # A Cancel may have crossed its promise to push them.
            source.link.send_numbers(Want, self._key, asked)

    def _is_neglected(self, source: Source, rival: Source, idle: float) -> bool:
        """Whether to turn to a rival that is busy. Being idle is not enough: a long backlog causes that."""
        if idle <= limits.SLOW_SUPPLIER:
            return False
        patience = limits.SLOW_SUPPLIER if self._is_urgent else limits.BARREN_WAIT
        is_barren = source.barren_for > patience and rival.barren_for < limits.SLOW_SUPPLIER
        return is_barren or (idle > limits.PROMISE_WAIT and rival.doubted_at <= source.doubted_at)


def _is_slower(source: Source, rival: Source, idle: float) -> bool:
    if source.is_stalled:
        return True
    return not rival.is_busy and (idle > limits.SLOW_SUPPLIER or rival.may_beat(source.measure_rate()))
