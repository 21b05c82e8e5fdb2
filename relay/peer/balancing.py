"""Sending downstreams elsewhere: new readers to a less busy member, and everyone when the site drains."""

import math
from collections.abc import Callable

from relay import limits
from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.dialling import Dialler
from relay.peer.link import Link
from relay.peer.pool import Mate, Pool
from relay.queue.holds import owed_from
from relay.queue.store import Store


class Balancer:
    def __init__(
        self, context: Context, pool: Pool, dialler: Dialler, close: Callable[[Link, Refusal], None]
    ) -> None:
        self._context, self._clock = context, context.clock
        self._pool, self._dialler, self._close = pool, dialler, close
        self._turned_away: dict[bytes, None] = {}
        self._shut_at = math.inf
        self._drained_from = 0
        self._alarm = Alarm(self._clock, self._move_some)

    def admit(self, link: Link, *, is_site: bool) -> None:
        """Raises Refusal if a newcomer is to go elsewhere."""
        site = link.peer.site
        if site in self._dialler.mates:
            return
        if self._clock.now >= self._shut_at and not (is_site and self.owed_groups):
            raise self._send_off(link)
        if is_site or site in self._turned_away or site in self._context.links:
            return
        if not (found := self._least_busy(link)):
            return
        lead = len(self._pool.downstreams) - found[0].beat.downstreams
        if lead >= max(limits.POOL_IMBALANCE, found[0].beat.downstreams / 10):
            self._turned_away[site] = None
            if len(self._turned_away) > limits.KNOWN_PEERS:
                del self._turned_away[next(iter(self._turned_away))]
            self._pool.beat()  # Or the other, going by an old count, might send the reader back.
            _refer(link, *found)
            raise Refusal(Reason.LEAVING, f"{found[0].link.peer.name}, in the same pool, is less busy")

    def _least_busy(self, link: Link) -> tuple[Mate, str] | None:
        """Of the members that could serve a peer at an address of their own, so not behind a balancer."""
        mates, own = self._pool.mates, self._context.settings.addresses
        choices = [
            (mate, each.presence.addresses[0])
            for each in (self._dialler.alternatives(link.peer, is_site=False) if mates else ())
            if (mate := mates.get(each.member.site))
            and not mate.beat.draining
            and each.presence.addresses[0] not in own
        ]
        return min(choices, key=lambda choice: choice[0].beat.downstreams, default=None)

    def drain(self, *, undo: bool = False) -> None:
        context = self._context
        assert isinstance(context.sink, Store)
        context.draining, self._drained_from = not undo, context.sink.mark[1]
        # A balancer must see the health check fail first, or it would send everyone straight back.
        self._shut_at = math.inf if undo else min(self._shut_at, self._clock.now + limits.POOL_DRAIN_NOTICE)
        self._dialler.directory.check_load()
        self._pool.beat()
        self._move_some()

    @property
    def owed_groups(self) -> list[str]:
        """Those in which no other site has yet confirmed all that was published here before the drain."""
        store, own = self._context.sink, self._context.network.own
        assert isinstance(store, Store)
        holds = [hold for hold in store.holds.values() if hold.is_site]
        return [
            group
            for (origin, group), stream in store.streams.items()
            if origin == own.site
            and owed_from(holds, own.network, group) <= min(stream.last, self._drained_from - 1)
        ]

    def _move_some(self) -> None:
        if not self._context.draining:
            return
        self._alarm.set(limits.POOL_DRAIN_STEP)
        if self._clock.now >= self._shut_at and (links := self._pool.downstreams):
            # A site that dialled in may be the only way out for this one's own products.
            movable = [link for link in links if not link.is_site] if self.owed_groups else links
            for link in movable[: limits.POOL_DRAIN_LINKS]:
                self._close(link, self._send_off(link))

    def _send_off(self, link: Link) -> Refusal:
        if found := self._least_busy(link):
            _refer(link, *found)
        return Refusal(Reason.LEAVING, f"{self._context.network.own.name} is being drained")


def _refer(link: Link, mate: Mate, address: str) -> None:
    mate.beat.downstreams += 1  # Or all who come before its next beat would go to the same one.
    link.send(messages.Referral(address))
