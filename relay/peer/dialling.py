"""Whom to dial and when: pinned peers always, chosen sources, and an invitation's addresses as a way in."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from relay import limits
from relay.errors import Reason
from relay.peer.choosing import Choice, needs_of
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.presence import Directory, Member, Seniority, seniority_of
from relay.subscriptions.patterns import covers
from relay.trust.passes import Pass
from relay.words import is_loopback

_FIRST_REDIAL = 0.05
_REPLAN = 1.0
_LASTING = {Reason.STRANGER, Reason.REVOKED, Reason.EXPIRED, Reason.IMPOSTOR, Reason.VERSION, Reason.FULL}


class Dial(NamedTuple):
    """A request to the driver. A probe only measures how long connecting takes."""

    address: str
    probe: bool = False


@dataclass
class Target:
    dialling: bool = False
    retry_at: float = -math.inf
    shunned_until: float = -math.inf
    """Until then it is not chosen as a source, though an address that was given is still tried."""
    failures: int = 0
    problem: str = ""
    refused: Reason | None = None
    site: bytes = b""
    """Who was last found at this address."""


class Dialler:
    directory: Directory

    def __init__(
        self,
        context: Context,
        *,
        is_site: bool,
        request: Callable[[Dial], None],
        release: Callable[[Link], None],
    ) -> None:
        self.targets: dict[str, Target] = {}
        self._context = context
        self._clock = context.clock
        self._is_site = is_site
        self._request = request
        self._release = release
        self._chosen: dict[bytes, str] = {}
        self._round_trips: dict[bytes, float] = {}
        self._probing: dict[str, bytes] = {}
        self._probed_at = self._planned_at = self._searched_at = -math.inf
        self._supplied = False
        self._stale = True
        self._alarm = Alarm(self._clock, self._plan)
        self._alarm.set(0)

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
            if link.address not in self._given and self._context.settings.discover:
                self._chosen[link.peer.site] = link.address
        if link.is_site:
            self.replan_soon()

    def stop(self) -> None:
        self._request = lambda _: None

    def start_afresh(self) -> None:
        for target in self.targets.values():
            target.retry_at = target.shunned_until = -math.inf
        self.replan()

    def unreachable(self, address: str, problem: str) -> None:
        if address in self._given and problem != self.targets[address].problem:
            self._context.log.warning("cannot reach %s: %s; trying again", address, problem)
        self.failed(address, problem)

    def failed(self, address: str, problem: str, reason: Reason | None = None, site: bytes = b"") -> None:
        """A dial has failed, or a dialled link has ended."""
        target, now = self.targets.setdefault(address, Target()), self._clock.now
        target.problem, target.refused = problem, reason if reason in _LASTING else None
        target.dialling, target.site = False, site or target.site
        jitter = self._context.random.uniform(0.8, 1.0)
        target.retry_at = (
            now + min(_FIRST_REDIAL * 2 ** min(target.failures, 16), limits.REDIAL_WAIT) * jitter
        )
        gone = not target.refused and (target.failures or reason is Reason.SILENT)
        if gone or target.refused:
            target.shunned_until = now + limits.REFUSED_REDIAL_WAIT * jitter
            if target.refused or address not in self._given:
                target.retry_at = target.shunned_until
        if gone and target.failures < 2:
            self.directory.report_lost(target.site)
        target.failures += 1
        self.replan()

    def probed(self, address: str, round_trip: float | None) -> None:
        site = self._probing.pop(address, None)
        if round_trip is None:
            self.targets.setdefault(address, Target()).shunned_until = (
                self._clock.now + limits.REFUSED_REDIAL_WAIT
            )
        elif site:
            self._round_trips[site] = round_trip
        if not self._probing:
            self.replan()

    @property
    def _given(self) -> tuple[str, ...]:
        return self._context.settings.pinned + self._context.settings.seeds

    def _plan(self) -> None:
        settings = self._context.settings
        self._stale, self._planned_at = False, self._clock.now
        wanted = list(settings.pinned)
        if not settings.discover or self._choose():
            wanted += settings.seeds
        if settings.discover:
            wanted += self._chosen.values()
        for address in wanted:
            self._dial(address)
        self._release_surplus(wanted)

    def _dial(self, address: str) -> None:
        target = self.targets.setdefault(address, Target())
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
        links, settings = self._context.links, self._context.settings
        untried_seed = any(not self.targets.get(seed, Target()).failures for seed in settings.seeds)
        if not self._is_site and untried_seed and not links:
            return True
        # A site's way in is only a candidate like any other, or the root would feed everyone. A reader stays.
        given = settings.pinned if self._is_site else self._given
        steady = {site for site, link in links.items() if not link.dialled or link.address in given}
        if not self._probing:
            self._supplied = self._pick(steady)
        if not (self._probing or any(map(self._is_senior, self._chosen.keys() | links.keys()))):
            self._search()
        anchored = any(self._is_senior(site) for site in steady | (self._chosen.keys() & links.keys()))
        settling = self._probing or not self._chosen.keys() <= links.keys()
        on_the_way_in = settling and any(link.address in settings.seeds for link in links.values())
        return not (self._is_site and self._supplied and anchored) or bool(on_the_way_in)

    def _pick(self, steady: set[bytes]) -> bool:
        """Say whether every need has a source."""
        context, members = self._context, self.directory.members
        self._chosen = self._reachable(self._chosen)
        kept, count = steady | self._chosen.keys(), limits.SOURCES if self._is_site else 1
        needs = needs_of(context.settings.subscription, context.network.own, publishes=self._is_site)
        seniors = [members[site] for site in kept if self._is_senior(site)]
        if all(sum(covers(each.carried, need) for each in seniors) >= count for need in needs):
            return True
        self._round_trips |= {
            site: link.round_trip for site, link in context.links.items() if link.round_trip
        }
        addresses = self._reachable(members)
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
            for address in self._addresses(site)
        ]
        if absent and now >= self._searched_at + limits.REDIAL_WAIT:
            self._searched_at = now
            self._dial(context.random.choice(absent))
        if absent:
            self._alarm.set(self._searched_at + limits.REDIAL_WAIT - now)

    @property
    def _rank(self) -> Seniority:
        listens = self._context.settings.addresses
        return seniority_of(self._context.network.own) if listens else (math.inf, b"")

    def _is_senior(self, site: bytes) -> bool:
        member = self.directory.members.get(site)
        return bool(member and member.presence.addresses and member.seniority < self._rank)

    def _addresses(self, site: bytes) -> list[str]:
        given, theirs = self._given, self.directory.members[site].presence.addresses
        known = [each for each in given if each in self.targets and self.targets[each].site == site]
        nearby = any(map(is_loopback, theirs)) and all(
            map(is_loopback, given + self._context.settings.addresses)
        )
        return known + [address for address in theirs if nearby or not is_loopback(address)]

    def _reachable(self, sites: Iterable[bytes]) -> dict[bytes, str]:
        """An address to try for each member that is linked, or is not known to be out of reach."""
        addresses = {}
        for site in filter(self.directory.members.__contains__, sites):
            linked = site in self._context.links
            for address in self._addresses(site) if linked or self.directory.is_alive(site) else ():
                if linked or self._may_try(address, site):
                    addresses[site] = address
                    break
        return addresses

    def _may_try(self, address: str, site: bytes) -> bool:
        if not (target := self.targets.get(address)):
            return True
        if target.shunned_until > self._clock.now:
            self._alarm.set(target.shunned_until - self._clock.now)
            return False
        return target.site in (b"", site) or target.site not in self._context.links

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
