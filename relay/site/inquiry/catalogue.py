"""The groups that a network offers, gathered by calling at enough sites to cover what the caller may read.

Nothing is flooded, so it costs an idle network nothing, and each site tells only what the pass allows.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import trio

from relay import limits
from relay.insight import snapshot
from relay.insight.snapshot import Group
from relay.insight.views import read_groups, read_members
from relay.local.directory import Site
from relay.peer.messages import Listed
from relay.peer.presence import Member
from relay.site.config import load_config
from relay.site.credentials import load_credentials
from relay.site.inquiry.visiting import Caller, Failure, Visit, callers_of
from relay.subscriptions.patterns import Reach, covers, example
from relay.words import is_loopback

_AT_ONCE = 6
_SPARES = 2


@dataclass
class Catalogue:
    groups: dict[str, Group] = field(default_factory=dict)
    told_by: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """Why, by address."""
    unasked: list[str] = field(default_factory=list)
    """Sites that may have other groups, and could not be reached."""
    _ranks: dict[str, tuple[bool, float]] = field(default_factory=dict)

    def add(self, group: Group, *, is_whole: bool) -> None:
        """The figures of the site that has seen all of a group for longest are the best."""
        rank, known = (is_whole, group.watched), self.groups.setdefault(group.name, group)
        if rank > self._ranks.get(group.name, (False, -1.0)):
            self._ranks[group.name] = rank
            known.hourly_products, known.hourly_bytes = group.hourly_products, group.hourly_bytes
            known.peak_hourly_bytes, known.watched = group.peak_hourly_bytes, group.watched
            known.samples, known.last = group.samples, max(known.last or 0, group.last or 0)


def group_of(listed: Listed) -> Group:
    return Group(
        listed.group,
        hourly_products=listed.hourly_products,
        hourly_bytes=listed.hourly_bytes,
        peak_hourly_bytes=listed.peak_hourly_bytes,
        watched=listed.watched,
        last=time.time() - listed.silence,
        samples=[name.decode(errors="backslashreplace") for name in listed.samples],
        taken=False,
    )


def catalogue_of(site: Site, *, alone: bool = False) -> Catalogue:
    """`alone` asks nobody else."""
    callers = callers_of(load_config(site), load_credentials(site))
    members = [] if alone else read_members(site)
    return gather(
        (
            each._replace(addresses=[] if alone else each.addresses, spares=_spares(each, members))
            for each in callers
        ),
        read_groups(site),
        is_site=True,
    )


def _spares(caller: Caller, members: Iterable[snapshot.Member]) -> list[str]:
    """A root has been given no address, and one that was given may be down."""
    own = [each for each in members if each.network == caller.network.name and each.up]
    given = [*caller.addresses, *(address for each in own if each.is_self for address in each.addresses)]
    is_local = all(map(is_loopback, given))
    others = (address for each in own if not each.is_self for address in each.addresses[:1])
    spare = (one for one in others if (is_local or not is_loopback(one)) and one not in caller.addresses)
    return list(islice(spare, 2 * _SPARES))


def gather(callers: Iterable[Caller], own: Iterable[Group] = (), *, is_site: bool) -> Catalogue:
    """`own` are the groups that the calling site has seen for itself."""
    catalogue, callers = Catalogue(), list(callers)
    for group in own:
        wanted = (caller.subscription.terms(group.name) for caller in callers)
        catalogue.add(group, is_whole=any(terms and terms.unfiltered for terms in wanted))
    for caller in callers:
        trio.run(_Survey(caller, catalogue, is_site=is_site).run)
    return catalogue


class _Survey:
    def __init__(self, caller: Caller, catalogue: Catalogue, *, is_site: bool) -> None:
        self._caller = caller
        self._catalogue = catalogue
        self._own = caller.network.own
        self._is_site = is_site
        self._members: list[Member] | None = None
        self._covered: list[Reach] = []
        self._told: set[bytes] = {self._own.site}
        self._tried: set[str] = set()

    async def run(self) -> None:
        addresses = list(self._caller.addresses[:_AT_ONCE])
        for _ in range(limits.VISIT_ROUNDS):
            self._tried.update(addresses)
            async with trio.open_nursery() as nursery:
                for address in addresses:
                    nursery.start_soon(self._call_at, address)
            if not (addresses := self._next_addresses()):
                break
        self._catalogue.unasked += [each.member.name for each in self._unheard(self._covered)]

    async def _call_at(self, address: str) -> None:
        visit = Visit(self._caller.network, address)
        try:
            async with visit.opened():
                async for listed in visit.groups():
                    group = group_of(listed)
                    group.taken = self._is_site and bool(self._caller.subscription.terms(group.name))
                    self._catalogue.add(group, is_whole=listed.is_whole)
                self._covered.append(visit.carried)
                if visit.host.site not in self._told:
                    self._told.add(visit.host.site)
                    self._catalogue.told_by.append(visit.host.name)
                if self._members is None and not covers(visit.carried, self._own.read):
                    self._members = await visit.members()
        except Failure as failure:
            self._catalogue.failures[address] = str(failure)

    def _adds_to(self, covered: Sequence[Reach], each: Member) -> bool:
        offers = ((*reach, *self._own.read) for reach in (each.carried, each.member.publish))
        return any(
            example(offer) is not None and not any(covers(reach, offer) for reach in covered)
            for offer in offers
        )

    def _unheard(self, covered: Sequence[Reach]) -> list[Member]:
        members = self._members or ()
        return [
            each for each in members if each.member.site not in self._told and self._adds_to(covered, each)
        ]

    def _next_addresses(self) -> list[str]:
        if not self._covered:
            return [each for each in self._caller.spares if each not in self._tried][:_SPARES]
        is_local = all(map(is_loopback, self._tried))
        hoped = list(self._covered)
        chosen: list[str] = []
        widest_first = sorted(
            self._unheard(hoped),
            key=lambda each: (not covers(each.carried, self._own.read), each.presence.load),
        )
        for each in widest_first:
            usable = [one for one in each.presence.addresses if is_local or not is_loopback(one)]
            address = next((one for one in usable if one not in self._tried), None)
            if address and len(chosen) < _AT_ONCE and self._adds_to(hoped, each):
                chosen.append(address)
                hoped.append(each.carried)
        return chosen
