"""One member's view of its pool: who is alive, who leads, and what the leaders have finished.

A member takes the lead only once no live member claims it, and a leader gives it up only after saying all
that it has finished. So two lead at once only when they cannot hear each other.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakSet

from relay import limits
from relay.peer import messages
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.dialling import Dialler
from relay.peer.finished import Finished, Row
from relay.peer.link import Link
from relay.peer.messages import Beat, read_ranges


@dataclass
class Mate:
    link: Link
    beat: Beat
    lost_at: float | None = None


class Pool:
    """A site with no other members is a pool of one."""

    def __init__(self, context: Context, dialler: Dialler, is_caught_up: Callable[[Link], bool]) -> None:
        self.finished = Finished()
        self.unreported = Finished()
        """What this site's own rules have yet to be told of."""
        self._context, self._clock = context, context.clock
        self._dialler = dialler
        self._is_caught_up = is_caught_up
        self._mates: dict[bytes, Mate] = {}
        self._briefed: WeakSet[Link] = WeakSet()
        self._strangers: WeakSet[Link] = WeakSet()
        self._is_appointed = self._is_acting = False
        self._attended_at = -math.inf
        self._beat_at = self._awake_since = self._clock.now
        self._said: tuple[bool, bool, bool] | None = None
        self._alarm = Alarm(self._clock, self.beat)
        self.beat()

    @property
    def mates(self) -> dict[bytes, Mate]:
        """The other members that are alive, by site id."""
        now, listed = self._clock.now, self._dialler.mates
        return {site: mate for site, mate in self._mates.items() if site in listed and now < _expiry(mate)}

    @property
    def downstreams(self) -> list[Link]:
        mates = self._dialler.mates
        return [link for site, link in self._context.links.items() if not link.dialled and site not in mates]

    @property
    def is_attended(self) -> bool:
        """Whether the process that runs the leader's rules is there, and answers."""
        return self._clock.now < self._attended_at + limits.POOL_WORKER_SILENCE

    @property
    def is_leading(self) -> bool:
        return self.is_attended and (self._is_appointed or self._is_acting)

    def attend(self, *, is_acting: bool) -> bool:
        """The rules' process calls this several times a second. Say whether it is to lead."""
        self._notice_sleep()
        if not self.is_attended:
            self._is_appointed = False
        self._attended_at, self._is_acting = self._clock.now, is_acting
        context, mates = self._context, self.mates
        own = not context.draining, context.settings.rank, context.network.own.site
        betters = [
            mate.beat
            for site, mate in mates.items()
            if mate.beat.able and (not mate.beat.draining, mate.beat.rank, site) > own
        ]
        if self._is_appointed:
            self._is_appointed = not any(beat.caught_up for beat in betters)
        elif not (is_acting or betters):
            is_vacant = all(mate.beat.briefed and not mate.beat.leading for mate in mates.values())
            self._is_appointed = is_vacant and self._has_heard_enough(mates)
        if self._said != self._standing():
            self.beat()
        return self._is_appointed

    def resign(self) -> None:
        """The rules' process has ended."""
        self._attended_at, self._is_acting = -math.inf, False
        self.beat()

    def _has_heard_enough(self, mates: dict[bytes, Mate]) -> bool:
        everyone = all(
            self._dialler.targets[address].site in mates for address in self._dialler.mate_addresses
        )
        return everyone or self._clock.now > self._awake_since + limits.POOL_SILENCE

    def _notice_sleep(self) -> None:
        """After a freeze, the silence was this member's own, and another may have taken over."""
        now = self._clock.now
        if self._alarm.is_set and now > self._beat_at + limits.POOL_SILENCE:
            self._awake_since, self._is_appointed = now, False
            self._mates.clear()
            self._beat_at = now

    def beat(self) -> None:
        self._notice_sleep()
        context, self._beat_at = self._context, self._clock.now
        self._said = self._standing()
        if not context.settings.pool:
            return
        self._alarm.set(limits.POOL_BEAT)
        rank, load = context.settings.rank, len(self.downstreams)
        for link in self._links():
            link.send(Beat(rank, *self._said, context.draining, load, link in self._briefed))

    def _standing(self) -> tuple[bool, bool, bool]:
        leaders = [mate.link for mate in self.mates.values() if mate.beat.leading]
        is_caught_up = self.is_leading or (bool(leaders) and all(map(self._is_caught_up, leaders)))
        return self.is_attended, is_caught_up, self.is_leading

    def _links(self) -> list[Link]:
        links = map(self._context.links.get, sorted(self._dialler.mates))
        return [link for link in links if link and link.is_site]

    def finish(self, rows: Iterable[Row], source: Link | None = None) -> None:
        """Note numbers as finished. What is news goes on, so members that cannot meet still agree."""
        news = Finished()
        for tag, bounds in rows:
            numbers = read_ranges(bounds)
            news.add(tag, numbers - self.finished[tag] if tag in self.finished else numbers)
        self.finished.merge(news)
        if source:
            self.unreported.merge(news)
        _tell([link for link in self._links() if link in self._briefed and link is not source], news)

    def on_finished(self, link: Link, message: messages.Finished) -> None:
        if link.peer.site in self._dialler.mates:
            self.finish(message.rows, link)

    def on_beat(self, link: Link, beat: Beat) -> None:
        self._notice_sleep()
        if link.peer.site in self._dialler.mates:
            self._mates[link.peer.site] = Mate(link, beat)
            if link not in self._briefed:
                # Its beat shows that it knows this site for a member, and so will listen.
                self._briefed.add(link)
                _tell([link], Finished().merge(self.finished))
                self.beat()
        elif link not in self._strangers:
            self._strangers.add(link)
            self._dialler.look_for_mates()

    def opened(self, link: Link) -> None:
        if link.peer.site in self._dialler.mates:
            self.beat()

    def lost(self, link: Link) -> None:
        if (mate := self._mates.get(link.peer.site)) and mate.link is link:
            mate.lost_at = self._clock.now


def _expiry(mate: Mate) -> float:
    """A link that ends may only be making way for another."""
    silent_at = mate.link.heard_at + limits.POOL_SILENCE
    return silent_at if mate.lost_at is None else min(silent_at, mate.lost_at + limits.POOL_RELINK_WAIT)


def _tell(links: list[Link], news: Finished) -> None:
    while links and (rows := news.take_page()):
        for link in links:
            link.send(messages.Finished(rows))
