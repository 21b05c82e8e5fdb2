"""Who is in the network: keeping and flooding presences, and telling which sites are alive."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from weakref import WeakSet

from relay import limits
from relay.codec.records import pack
from relay.errors import Excusable, Reason, Refusal
from relay.peer import messages
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.messages import Heard
from relay.peer.presence import LOSSES, NEIGHBOURS, Health, Member, Presence, Summary, read_member
from relay.trust.keys import Purpose
from relay.trust.passes import Pass
from relay.trust.shares import Shares, weight_of

_SOURCE_MEMORY = 10 * limits.MINUTE


class Directory:
    def __init__(self, context: Context, *, is_site: bool, on_change: Callable[[], None]) -> None:
        self.members: dict[bytes, Member] = {}
        self._context = context
        self._clock = context.clock
        self._is_site = is_site
        self._on_change = on_change
        self.on_newcomer: Callable[[Pass], None] = lambda _: None
        self._room = Shares(limits.MEMBERS, "sites")
        self._refuted_at: dict[bytes, float] = {}
        self.heard_at: dict[bytes, float] = {}
        self._flooded_at: dict[bytes, float] = {}
        self._held_back: dict[bytes, None] = {}
        self._reported_lost: dict[bytes, int] = {}
        self._lost_here: dict[bytes, int] = {}
        self._briefed: WeakSet[Link] = WeakSet()
        self._health = Health()
        self.own: Member | None = None
        self._serial = context.sink.recall("serial").get(b"", 0)
        self._announce_alarm = Alarm(self._clock, self.announce)
        self._flood_alarm = Alarm(self._clock, self._flood_held_back)
        for signed, heard in context.sink.recall("presence").values():
            with suppress(Excusable):
                self._keep(read_member(signed), max(0.0, self._clock.wall - heard))
        self.announce()

    @property
    def interval(self) -> float:
        return max(limits.PRESENCE_INTERVAL, len(self.members) / limits.PRESENCES_PER_SECOND)

    def is_alive(self, site: bytes) -> bool:
        each = self.members[site]
        if each.presence.leaving or self._reported_lost.get(site, -1) >= each.presence.serial:
            return False
        recent = self._is_recent(self._clock.now - self.heard_at[site])
        return recent and not self._context.network.is_revoked(each.member)

    def _is_recent(self, age: float) -> bool:
        return age < 3 * self.interval

    @property
    def load(self) -> float:
        downstreams = sum(not link.dialled for link in self._context.links.values())
        room = 0 if self._context.draining else self._context.settings.max_downstreams
        return min(1.0, downstreams / room) if room else 1.0

    @property
    def is_full(self) -> bool:
        could_be = (
            self._context.draining or len(self._context.links) >= self._context.settings.max_downstreams
        )
        return could_be and self.load == 1

    def assume(self, members: Iterable[Member]) -> None:
        """Begin as if it had been among these members for long. Simulations of thousands start so."""
        self.members = {each.member.site: each for each in members if each is not self.own}
        self.heard_at = dict.fromkeys(self.members, self._clock.now)
        self._announce_alarm.clear()
        self._announce_alarm.set(self.interval * self._context.random.random())

    def announce(self, *, leaving: bool = False) -> None:
        context = self._context
        self._forget_the_long_gone()
        self._announce_alarm.set(self.interval * context.random.uniform(0.75, 1.25))
        if not self._is_site:
            return
        self._serial = max(self._serial + 1, int(self._clock.wall * 1000))
        context.sink.remember("serial", b"", self._serial)
        presence = Presence(
            context.network.own.chain,
            self._serial,
            list(context.settings.addresses[: limits.ADDRESSES]),
            context.settings.subscription.unfiltered_groups.text if self._carries_briefly() else "",
            self.load,
            leaving,
            list(self._lost_here.items())[-LOSSES:],
            self.summary(),
        )
        self.own = read_member(context.network.key.sign(Purpose.PRESENCE, context.network.id, pack(presence)))
        self._flood(self.own, None)

    def summary(self) -> Summary:
        lately, links = self._clock.now - _SOURCE_MEMORY, self._context.links.values()
        sources = sorted(link.peer.stamp for link in links if link.delivered_at > lately)
        standbys = sorted(link.peer.stamp for link in links if link.dialled and link.delivered_at <= lately)
        return Summary(self._health, b"".join(sources[:NEIGHBOURS]), b"".join(standbys[:NEIGHBOURS]))

    def describe(self, health: Health) -> None:
        """News goes out early only in a network so small that it has presences to spare."""
        self._health = health
        if self.own and _gist(self.own.presence.summary) != _gist(self.summary()):
            spacing = max(limits.PRESENCE_SPACING, len(self.members) / limits.PRESENCES_PER_SECOND)
            if spacing < self.interval:
                self._announce_after(spacing)

    def _carries_briefly(self) -> bool:
        return len(self._context.settings.subscription.unfiltered_groups.text) < limits.PRESENCE_BYTES // 4

    def announce_soon(self) -> None:
        self._announce_after(limits.PRESENCE_SPACING)

    def _announce_after(self, spacing: float) -> None:
        since = self._clock.now - self._flooded_at.get(self._context.network.own.site, self._clock.now)
        self._announce_alarm.set(max(0.0, spacing - since))

    def check_load(self) -> None:
        if self.own and (self.own.presence.load == 1) != self.is_full:
            self.announce_soon()

    def report_lost(self, site: bytes) -> None:
        if site in self.members and site not in self._context.links and self.is_alive(site):
            self._lost_here[site] = self._reported_lost[site] = self.members[site].presence.serial
            self.announce_soon()

    def greet(self, link: Link) -> None:
        if link.is_site:
            link.send(messages.Roster([(site, each.presence.serial) for site, each in self.members.items()]))

    def part(self, link: Link) -> None:
        self._briefed.discard(link)

    def on_roster(self, link: Link, message: messages.Roster) -> None:
        if self.own and link not in self._briefed:
            self._briefed.add(link)
            known = dict(message.serials)
            everyone = [self.own, *self.members.values()]
            self.tell(
                link, (each for each in everyone if each.presence.serial > known.get(each.member.site, -1))
            )

    def tell(self, link: Link, members: Iterable[Member]) -> None:
        batch: list[Heard] = []
        size = 0
        for each in members:
            site = each.member.site
            batch.append(
                Heard(
                    site,
                    each.presence.serial,
                    self._clock.now - self.heard_at.get(site, self._clock.now),
                    each.signed,
                )
            )
            if (size := size + len(each.signed)) > limits.PRESENCE_BYTES:
                link.send(messages.Presences(batch))
                batch, size = [], 0
        if batch:
            link.send(messages.Presences(batch))

    def on_presences(self, link: Link, message: messages.Presences) -> None:
        for heard in message.heard:
            known = self.members.get(heard.site)
            if not known or heard.serial > known.presence.serial:
                with self._context.excusing():
                    self._hear(heard, known, link)
            elif heard.serial == known.presence.serial:
                self._correct_age(known, heard.age, link)

    def _hear(self, heard: Heard, known: Member | None, link: Link) -> None:
        context, news = self._context, read_member(heard.signed)
        member = context.network.read(news.member.chain)
        if (member.site, news.presence.serial) != (heard.site, heard.serial):
            raise Refusal(Reason.MALFORMED, f"a presence of {member.name} is mislabelled")
        if member.site == context.network.own.site:
            self._contradict(heard.serial - 1)
        elif self._is_welcome(member, heard.age):
            changed = not known or not self.is_alive(member.site) or _differs(known, news)
            context.learn(member)
            self._keep(news, heard.age)
            context.sink.remember("presence", member.site, (news.signed, self._clock.wall - heard.age))
            self._flood_in_moderation(news, link)
            if not known or known.member.id != member.id:
                self.on_newcomer(member)
            if changed:
                self._on_change()

    def _correct_age(self, known: Member, age: float, link: Link) -> None:
        """An age is not signed, so whoever is first with a presence could pass it off as stale."""
        site = known.member.site
        if self._clock.now - age > self.heard_at[site] + self.interval and self._is_recent(age):
            self.heard_at[site] = self._clock.now - age
            self._flood_in_moderation(known, link)
            self._on_change()

    def _is_welcome(self, member: Pass, age: float) -> bool:
        standing = not self._context.network.is_revoked(member) and member.expires > self._clock.wall
        return standing and age < limits.MEMBER_MEMORY

    def _contradict(self, serial: int) -> None:
        """Outbid what is said of this site: that it is lost, or what it said before it lost its count."""
        if serial >= self._serial:
            self._serial = min(serial + 1, 2**62)
            self.announce_soon()

    def _keep(self, news: Member, age: float) -> None:
        site = news.member.site
        self._make_room(news, self.members.get(site))
        self.members[site], self.heard_at[site] = news, self._clock.now - age
        self._lost_here.pop(site, None)
        if self._reported_lost.pop(site, None) is not None:
            self._refuted_at[site] = self._clock.now
        self._context.names[news.member.stamp] = news.member.name
        for lost, serial in news.presence.lost:
            if lost == self._context.network.own.site and serial == self._serial:
                self._contradict(serial)
            elif lost in self.members and serial == self.members[lost].presence.serial:
                is_refuted = (
                    self._clock.now < self._refuted_at.get(lost, -math.inf) + limits.REFUTATION_MEMORY
                )
                if not is_refuted:
                    self._reported_lost[lost] = serial

    def _make_room(self, news: Member, known: Member | None) -> None:
        member = news.member
        if (
            not known
            or known.member.id != member.id
            or weight_of(len(known.signed)) != weight_of(len(news.signed))
        ):
            self._room.take(member.name, member.invitations, len(news.signed))
            if known:
                self._room.give_back(known.member.invitations, len(known.signed))

    def _flood_in_moderation(self, news: Member, source: Link) -> None:
        """However fast a site speaks, its word is passed on only so often."""
        flooded_at = self._flooded_at.get(news.member.site)
        if flooded_at is None or self._clock.now - flooded_at >= limits.PRESENCE_SPACING / 5:
            self._flood(news, source)
        else:
            self._held_back[news.member.site] = None
            self._flood_alarm.set(limits.PRESENCE_SPACING / 5)

    def _flood_held_back(self) -> None:
        held_back, self._held_back = self._held_back, {}
        for site in held_back:
            if site in self.members:
                self._flood(self.members[site], None)

    def _flood(self, news: Member, source: Link | None) -> None:
        self._flooded_at[news.member.site] = self._clock.now
        for link in self._context.links.values() if self._is_site else ():
            if link is not source and link.peer.site != news.member.site:
                self.tell(link, [news])

    def _forget_the_long_gone(self) -> None:
        for site, each in list(self.members.items()):
            if not self._is_welcome(each.member, self._clock.now - self.heard_at[site]):
                self._room.give_back(each.member.invitations, len(each.signed))
                for table in (
                    self.members,
                    self.heard_at,
                    self._flooded_at,
                    self._reported_lost,
                    self._lost_here,
                    self._refuted_at,
                ):
                    table.pop(site, None)
                self._context.sink.remember("presence", site, None)


def _gist(summary: Summary | None) -> object:
    return summary and (summary.health.level, summary.health.troubles, summary.sources, summary.standbys)


def _differs(old: Member, new: Member) -> bool:
    """Whether a change could alter anyone's choice of sources."""
    before, after = (
        (each.carried, each.presence.addresses, each.presence.leaving, each.presence.load == 1)
        for each in (old, new)
    )
    return before != after or new.presence.lost not in ([], old.presence.lost)
