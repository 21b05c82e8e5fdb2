"""Whom to dial and when: pinned peers always, chosen sources, and an invitation's addresses as a way in."""

import math
from collections.abc import Callable
from typing import NamedTuple

from relay import limits
from relay.errors import Reason
from relay.peer.addresses import AddressBook, Target
from relay.peer.choosing import Choice, needs_of
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.directory import Directory
from relay.peer.link import Link
from relay.peer.presence import Member, Seniority, seniority_of
from relay.subscriptions.patterns import covers
from relay.trust.passes import Pass

_REPLAN = 1.0


class Dial(NamedTuple):
    """A request to the driver. A probe only measures how long connecting takes."""

    address: str
    probe: bool = False


class Dialler:
    def __init__(
        self,
        context: Context,
        *,
        is_site: bool,
        request: Callable[[Dial], None],
        release: Callable[[Link], None],
    ) -> None:
        self._context = context
        self._clock = context.clock
        self._is_site = is_site
        self._request = request
        self._release = release
        self._chosen: dict[bytes, str] = {}
        self._round_trips: dict[bytes, float] = {}
        self._probing: dict[str, bytes] = {}
        self._probed_at = self._planned_at = self._search_at = -math.inf
        self._supplied = False
        self._stale = True
        self._alarm = Alarm(self._clock, self._plan)
        self._alarm.set(0)
        self.directory = Directory(context, is_site=is_site, on_change=self.replan_soon)
        self._book = AddressBook(context, self.directory, self._alarm)
        self.targets = self._book.targets
        self.refer = self._book.refer

    @property
    def mate_addresses(self) -> list[str]:
        """Those of the pool's other members."""
        own, book = self._context.network.own.site, self._book
        listed = self._context.settings.pool
        return [each for each in listed if not book.is_own_pool(each) and self.targets[each].site != own]

    @property
    def mates(self) -> set[bytes]:
        """Whoever has answered at those addresses. No site is a member on its own word."""
        return {site for address in self.mate_addresses if (site := self.targets[address].site)}

    def look_for_mates(self) -> None:
        for address in self.mate_addresses:
            self.targets[address].retry_at = -math.inf
        self.replan_soon()

    @property
    def is_settled(self) -> bool:
        """Whether it has all the links that it is going to get for now."""
        return not (self._stale or self._probing or any(target.dialling for target in self.targets.values()))

    def replan(self) -> None:
        self._stale = True
        self._alarm.set(0)

    def replan_soon(self) -> None:
        self._stale = True
        self._alarm.set(
            max(0.0, self._planned_at + min(_REPLAN, len(self.directory.members) / 100) - self._clock.now)
        )

    def opened(self, link: Link) -> None:
        if link.dialled:
            self.targets[link.address] = Target(site=link.peer.site)
            if link.address not in self._book.given and self._context.settings.discover:
                self._chosen[link.peer.site] = link.address
        if link.is_site:
            self.replan_soon()

    def stop(self) -> None:
        self._request = lambda _: None

    def start_afresh(self) -> None:
        for target in self.targets.values():
            target.retry_at = target.shunned_at = -math.inf
        self.replan()

    def unreachable(self, address: str, problem: str) -> None:
        if address in self._book.given and problem != self.targets[address].problem:
            self._context.log.warning("cannot reach %s: %s; trying again", address, problem)
        self.failed(address, problem)

    def failed(self, address: str, problem: str, reason: Reason | None = None, site: bytes = b"") -> None:
        """A dial has failed, or a dialled link has ended."""
        self._book.note_failure(address, problem, reason, site)
        self.replan()

    def probed(self, address: str, round_trip: float | None) -> None:
        site = self._probing.pop(address, None)
        if round_trip is None:
            self.targets[address].shunned_at = self._clock.now
        elif site:
            self._round_trips[site] = round_trip
        if not self._probing:
            self.replan()

    def _plan(self) -> None:
        settings = self._context.settings
        self._stale, self._planned_at = False, self._clock.now
        wanted = list(self._book.pinned)
        if not settings.discover or self._choose():
            wanted += self._book.seeds
        if settings.discover:
            wanted += self._chosen.values()
        for address in wanted:
            self._dial(address)
        self._release_surplus(wanted)

    def _dial(self, address: str) -> None:
        if self._book.is_own_pool(address):
            return
        target = self.targets[address]
        sites = [target.site, *(site for site, chosen in self._chosen.items() if chosen == address)]
        if target.dialling or any(
            site in self._context.links or site == self._context.network.own.site for site in sites
        ):
            return
        if self._clock.now < target.retry_at:
            self._alarm.set(target.retry_at - self._clock.now)
        else:
            target.dialling = True
            self._request(Dial(address))

    def _choose(self) -> bool:
        """Bring the chosen sources up to strength. Say whether the invitation's addresses are needed."""
        links, seeds = self._context.links, self._book.seeds
        if not self._is_site and not links and any(map(self._book.is_worth_trying, seeds)):
            return True
        # A site's way in is only a candidate like any other, or the root would feed everyone. A reader stays.
        given = self._book.pinned if self._is_site else self._book.given
        steady = {site for site, link in links.items() if not link.dialled or link.address in given}
        if not self._probing:
            self._supplied = self._pick(steady)
        if not (self._probing or any(map(self._is_senior, self._chosen.keys() | links.keys()))):
            self._search()
        anchored = any(self._is_senior(site) for site in steady | (self._chosen.keys() & links.keys()))
        settling = self._probing or not self._chosen.keys() <= links.keys()
        on_the_way_in = settling and any(link.address in seeds for link in links.values())
        return not (self._is_site and self._supplied and anchored) or bool(on_the_way_in)

    def _pick(self, steady: set[bytes]) -> bool:
        """Say whether every need has a source."""
        context, links, members = self._context, self._context.links, self.directory.members
        self._chosen = self._book.reachable(self._chosen)
        quiet = {site for site, link in links.items() if link.is_quiet}
        kept, count = (steady | self._chosen.keys()) - quiet, limits.SOURCES if self._is_site else 1
        needs = needs_of(context.settings.subscription, context.network.own, publishes=self._is_site)
        seniors = [members[site] for site in kept if self._is_senior(site)]
        if all(sum(covers(each.carried, need) for each in seniors) >= count for need in needs):
            return True
        self._round_trips |= {site: each.round_trip for site, each in links.items() if each.round_trip}
        addresses = self._book.reachable(site for site in members if site not in quiet)
        choice = Choice(
            [members[site] for site in addresses],
            kept,
            self._round_trips,
            self._rank,
            count,
            context.random,
            may_probe=self._clock.now > self._probed_at + limits.SILENCE,
        )
        supplied = [choice.supply(need) for need in needs]
        self._chosen |= {each.member.site: addresses[each.member.site] for each in choice.picked}
        for each in choice.probes:
            self._probing[addresses[each.member.site]], self._probed_at = each.member.site, self._clock.now
            self._request(Dial(addresses[each.member.site], probe=True))
        return all(supplied)

    def _search(self) -> None:
        """With no senior in reach, this site may lead an island. It keeps trying those given up for dead."""
        context, now = self._context, self._clock.now
        absent = [
            address
            for site in self.directory.members
            if not self.directory.is_alive(site) and (self._is_senior(site) or not context.links)
            for address in self._book.addresses_of(site)
        ]
        if absent:
            if now >= self._search_at:
                self._search_at = now + limits.REDIAL_WAIT
                self._dial(context.random.choice(absent))
            self._alarm.set(self._search_at - now)

    @property
    def _rank(self) -> Seniority:
        listens = self._context.settings.addresses
        return seniority_of(self._context.network.own) if listens else (math.inf, b"")

    def _is_senior(self, site: bytes) -> bool:
        member = self.directory.members.get(site)
        return bool(member and member.presence.addresses and member.seniority < self._rank)

    def _release_surplus(self, wanted: list[str]) -> None:
        for site, link in list(self._context.links.items()):
            if link.dialled and link.address not in wanted and site not in self._chosen:
                self._release(link)

    def alternatives(self, newcomer: Pass, *, is_site: bool) -> list[Member]:
        """Other sites with room, which carry all that this one could give a newcomer."""
        context, directory = self._context, self.directory
        offered = (context.settings.subscription.unfiltered_groups, *context.network.own.read, *newcomer.read)
        rank = seniority_of(newcomer)
        return [
            each
            for site, each in directory.members.items()
            if each.presence.addresses
            and each.presence.load < 1
            and (each.seniority < rank or not is_site)
            and directory.is_alive(site)
            and covers(each.carried, offered)
        ]
