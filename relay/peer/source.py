"""One link as a supplier: what it has been asked for, how it is doing, and how far it has been followed."""

import math
from collections import Counter

from relay import limits
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.messages import Ping, Route
from relay.peer.routes import Routes
from relay.queue.entries import StreamKey
from relay.queue.store import Mark

_RATE_MEMORY = 5 * limits.MINUTE
_FRAME_BYTES = 32 * limits.KIB


class Source:
    def __init__(self, link: Link, context: Context, watchdog: Alarm) -> None:
        clock = context.clock
        self.link = link
        self.routes = Routes()
        # Dictionaries serve as ordered sets, so that a simulation repeats exactly.
        self.offered: dict[StreamKey, None] = {}
        self.offered_ranges = self.waiting_bytes = 0
        self.asked: dict[StreamKey, None] = {}
        self.chunks_asked: dict[tuple[bytes, int], float] = {}
        self.chunk_load: Counter[str] = Counter()
        self.chunk_depth = 8
        self.openings = 0
        self.caught_up = False
        self.mark: Mark | None = None
        self.next_mark: Mark | None = None
        self.before_mark: dict[StreamKey, tuple[int, int]] = {}
        """For each stream, the span that must be settled before `mark` is reached."""
        self.duplicates = 0
        self.useful_at = clock.now
        """When it last brought something that was new and authentic."""
        self.chunk_at = self._relieved_at = clock.now
        self._doubts = context.doubts
        self._invitation = link.peer.ids[-2:][0]
        self._clock = clock
        self._watchdog = watchdog
        self._stalled_at = clock.now
        self._busy_since = clock.now, 0
        self._busy_rate = 0.0, clock.now - _RATE_MEMORY

    @property
    def is_busy(self) -> bool:
        return bool(self.asked or self.chunks_asked)

    def expect_data(self) -> None:
        """Call this before asking for something."""
        if not self.is_busy:
            self.restart_waiting()
            self._watchdog.set(limits.STALL / 4)

    def restart_waiting(self) -> None:
        self._busy_since = self._clock.now, self.link.data_received

    def check_for_stall(self) -> bool:
        """Say whether it has just been found to owe data and be silent."""
        quiet = self._clock.now - max(self.link.heard_at, self._busy_since[0])
        patience = limits.STALL + 2 * self.link.round_trip + self._frame_time()
        stalls = quiet > patience and self.link.heard_at >= self._stalled_at
        if stalls:
            self._stalled_at = self._clock.now
        return stalls

    def _frame_time(self) -> float:
        """On a thin link even a short frame takes long, and nothing is heard until it is whole."""
        since, received = self._busy_since
        frames = (self.link.data_received - received) / _FRAME_BYTES
        return min((self.link.data_at - since) / frames, limits.HEARTBEAT) if frames >= 0.5 else 0.0

    @property
    def is_stalled(self) -> bool:
        """It has gone silent, as when it is frozen or cut off."""
        return self.link.heard_at < self._stalled_at or self.link.is_quiet

    @property
    def withholds(self) -> bool:
        """It answers pings, so the data that it owes is not merely queued on the way, and it sends none."""
        return self.link.answered_until - max(self.link.data_at, self._busy_since[0]) > limits.PROMISE_WAIT

    @property
    def barren_for(self) -> float:
        return self._clock.now - max(self.useful_at, self._busy_since[0]) if self.is_busy else 0.0

    @property
    def doubted_at(self) -> float:
        """Of two links, the one that was doubted longer ago, if ever, is relied on."""
        moment = self._doubts.get(self._invitation, -math.inf)
        return moment if moment > self._clock.now - limits.DOUBT_MEMORY else -math.inf

    @property
    def is_doubted(self) -> bool:
        return self.doubted_at > -math.inf

    def doubt(self) -> None:
        self._doubts[self._invitation] = self._clock.now

    def relieve(self) -> None:
        """A request has been given to another link, though its data may be on the way."""
        if not self.is_draining:
            self.link.send(Ping(self._clock.now))
        self._relieved_at = self._clock.now

    @property
    def is_draining(self) -> bool:
        """It may look idle, and still be full of what it was relieved of."""
        return self.link.answered_until < self._relieved_at

    @property
    def needs_ping(self) -> bool:
        """An answer would tell something, or its own pings are held up, and it would hear nothing at all."""
        is_unasked = self.link.pinged_at < self._clock.now - 1.5 * limits.HEARTBEAT
        return self.is_busy or self.is_draining or is_unasked

    def measure_rate(self) -> float:
        since, received = self._busy_since
        self._busy_rate = (
            (self.link.data_received - received) / max(self._clock.now - since, 1e-3),
            self._clock.now,
        )
        return self._busy_rate[0]

    def may_beat(self, rate: float) -> bool:
        known, measured_at = self._busy_rate
        return self._clock.now - measured_at >= _RATE_MEMORY or known > 1.5 * rate

    def route(self, origin: bytes, group: str | None, *, push: bool) -> None:
        route = Route(origin, group, push)
        self.routes.apply(route)
        self.link.send(route)
