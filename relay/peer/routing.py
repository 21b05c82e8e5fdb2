"""Keeping each stream pushed by the link that delivers it first, and only announced by the rest.

As in Plumtree, a duplicate demotes a link and an unanswered announcement promotes one. So do announcements
that keep coming first, or the detour around a failure would outlast it.

Routes move for a whole origin at once, so that a rare warning gains from what the busy groups have learnt.
A link that carries less than its rival moves only the stream at hand, so small subscribers cannot unseat a
large feed.
"""

from collections.abc import Collection

from relay import limits
from relay.peer.context import Context
from relay.peer.messages import Cancel
from relay.peer.source import Source
from relay.queue.entries import StreamKey
from relay.ranges import Ranges
from relay.subscriptions.patterns import covers


class Routing:
    def __init__(self, context: Context, sources: Collection[Source]) -> None:
        self._context = context
        self._sources = sources
        self._winners: dict[StreamKey, Source] = {}
        self._times_beaten: dict[bytes, int] = {}
        self._trial_at: dict[bytes, float] = {}

    def delivered(self, source: Source, key: StreamKey, leader: Source | None) -> None:
        """`leader` is the link that announced it well before, if any did."""
        self._winners[key] = source
        origin, now = key[0], self._context.clock.now
        if leader is None or leader is source:
            self._times_beaten[origin] = 0
            return
        self._times_beaten[origin] = times = self._times_beaten.get(origin, 0) + 1
        if times >= limits.LEADS_IN_A_ROW and now >= self._trial_at.get(origin, now):
            self._trial_at[origin] = now + limits.TRIAL_INTERVAL
            self.promote(leader, key)

    def winner(self, key: StreamKey) -> Source | None:
        """The link that last brought something of a stream."""
        return self._winners.get(key)

    def duplicated(self, source: Source, key: StreamKey, settled: Ranges) -> None:
        source.duplicates += 1
        winner = self._winners.get(key)
        if not winner or winner is source or not self._pushes(winner, key):
            return
        if source.routes.pushes(key):
            whole = winner.routes.pushes_origin(key[0]) and self._covers(winner, source, key[0])
            source.route(key[0], None if whole else key[1], push=False)
        source.link.send_numbers(Cancel, key, settled)

    def promote(self, source: Source, key: StreamKey) -> None:
        origin, group = key
        if not source.routes.pushes(key):
            winner = self._winners.get(key)
            whole = not source.routes.pushes_origin(origin) and self._covers(source, winner, origin)
            source.route(origin, None if whole else group, push=True)

    def pusher_besides(self, source: Source, key: StreamKey) -> Source | None:
        """A link that can be expected to push a stream without being asked."""
        winner = self._winners.get(key)
        candidates = [winner] if winner else self._sources
        return next((each for each in candidates if each is not source and self._pushes(each, key)), None)

    def lost(self, source: Source) -> None:
        """Let the remaining links race for what this one was pushing."""
        orphaned = [key for key, winner in self._winners.items() if winner is source]
        for key in orphaned:
            del self._winners[key]
        for origin in dict.fromkeys(origin for origin, _ in orphaned):
            for other in self._sources:
                if not other.routes.pushes_origin(origin):
                    other.route(origin, None, push=True)

    def _pushes(self, source: Source, key: StreamKey) -> bool:
        return source.routes.pushes(key) and source.link.supplies(key) and not source.is_stalled

    def _covers(self, source: Source, rival: Source | None, origin: bytes) -> bool:
        """Whether a link has all of an origin's wanted products that its rival has."""
        if source.link.peer.site == origin:
            return True
        wanted = (self._context.settings.subscription.groups, *self._context.network.own.read)
        if rival and rival.link.peer.site == origin:
            wanted += rival.link.peer.publish
        elif rival:
            wanted += rival.link.carried or ()
        return source.link.carried is not None and covers(source.link.carried, wanted)
