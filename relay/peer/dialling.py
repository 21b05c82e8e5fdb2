"""Whom to dial and when: pinned peers always, chosen sources, and an invitation's addresses as a way in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from relay import limits
from relay.errors import Reason
from relay.peer.choosing import Choice, needs_of
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.presence import Directory, Member, seniority_of
from relay.subscriptions.patterns import covers
from relay.trust.passes import Pass
from relay.words import is_loopback

_FIRST_REDIAL = 0.05
_REPLAN = 1.0


class Dial(NamedTuple):
    """A request to the driver. A probe only measures how long connecting takes."""

    address: str
    probe: bool = False


@dataclass
class Target:
    dialling: bool = False
    retry_at: float = -math.inf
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
        self._probed_at = -math.inf
        self._planned_at = -math.inf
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
        if link.is_site:
            self.replan_soon()

    def stop(self) -> None:
        self._request = lambda _: None

    def start_afresh(self) -> None:
        for target in self.targets.values():
            target.retry_at = -math.inf
        self.replan()

    def unreachable(self, address: str, problem: str) -> None:
        if address in self._given and problem != self.targets[address].problem:
            self._context.log.warning("cannot reach %s: %s; trying again", address, problem)
        self.failed(address, problem)

    def failed(self, address: str, problem: str, refused: Reason | None = None, site: bytes = b"") -> None:
        """A dial has failed, or a dialled link has ended."""
        target = self.targets.setdefault(address, Target())
        target.problem, target.refused = problem, refused
        target.dialling, target.site = False, site or target.site
        wait = min(_FIRST_REDIAL * 2 ** min(target.failures, 16), limits.REDIAL_WAIT)
        if refused or (target.failures and address not in self._given):
            wait = limits.REFUSED_REDIAL_WAIT
        target.retry_at = self._clock.now + wait * self._context.random.uniform(0.8, 1.0)
        target.failures += 1
        if target.failures == 2 and target.site and not refused:
            self.directory.report_lost(target.site)
        self.replan()

    def probed(self, address: str, round_trip: float | None) -> None:
        site = self._probing.pop(address, None)
        if round_trip is None:
            self.targets.setdefault(address, Target()).retry_at = self._clock.now + limits.REFUSED_REDIAL_WAIT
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
        context, links = self._context, self._context.links
        own, settings = context.network.own, context.settings
        addresses = self._reachable()
        self._chosen = {site: addresses[site] for site in self._chosen if site in addresses}
        self._round_trips |= {site: link.round_trip for site, link in links.items() if link.round_trip}
        # A site's way in is only a candidate like any other, or the root would feed everyone. A reader stays.
        given = settings.pinned if self._is_site else self._given
        steady = {site for site, link in links.items() if not link.dialled or link.address in given}
        rank = seniority_of(own) if settings.addresses else (math.inf, b"")
        choice = Choice(
            [self.directory.members[site] for site in addresses],
            steady | self._chosen.keys(),
            self._round_trips,
            lambda each: each.seniority < rank,
            limits.SOURCES if self._is_site else 1,
            context.random,
            may_probe=bool(links)
            and not self._probing
            and self._clock.now > self._probed_at + limits.SILENCE,
        )
        untried_seed = not self._is_site and any(
            not self.targets.get(seed, Target()).failures for seed in settings.seeds
        )
        if self._probing or (untried_seed and not links):
            return True
        supplied = [
            choice.supply(need) for need in needs_of(settings.subscription, own, publishes=self._is_site)
        ]
        self._chosen |= {each.member.site: addresses[each.member.site] for each in choice.picked}
        for each in choice.probes:
            self._probing[addresses[each.member.site]], self._probed_at = each.member.site, self._clock.now
            self._request(Dial(addresses[each.member.site], probe=True))
        linked = self._chosen.keys() <= links.keys() and any(link.is_site for link in links.values())
        return (
            not (all(supplied) and linked and (self._chosen or steady))
            or bool(self._probing)
            or not self._is_site
        )

    def _reachable(self) -> dict[bytes, str]:
        """An address to try for each member that is linked, or is not known to be out of reach."""
        context = self._context
        given = {self.targets[address].site: address for address in self._given if address in self.targets}
        nearby = all(map(is_loopback, self._given + context.settings.addresses))
        addresses = {}
        for site, each in self.directory.members.items():
            known = [given[site]] if site in given else []
            known += [address for address in each.presence.addresses if nearby or not is_loopback(address)]
            if site not in context.links:
                usable = self.directory.is_alive(site) and not context.network.is_revoked(each.member)
                known = [address for address in known if usable and self._may_try(address, site)]
            if known:
                addresses[site] = known[0]
        return addresses

    def _may_try(self, address: str, site: bytes) -> bool:
        if not (target := self.targets.get(address)):
            return True
        if target.retry_at > self._clock.now + limits.REDIAL_WAIT or target.failures > 1:
            self._alarm.set(max(target.retry_at - self._clock.now, limits.REDIAL_WAIT))
            return target.retry_at <= self._clock.now and address not in self._given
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
