"""Choosing sources: for each thing wanted, a few sites that carry it, near ones and one far one.

No island can form. Sites are ranked by when they were invited, and each keeps a source that is senior to
itself, so every chain of sources leads up. A site with no senior that carries all it wants links to the
most senior of each kind that carries any of it, and those chains meet at the top.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from relay import limits
from relay.peer.presence import Member, Seniority
from relay.subscriptions.patterns import Pattern, Patterns, Reach, covers, example
from relay.subscriptions.subscription import Subscription
from relay.trust.passes import Pass


def needs_of(subscription: Subscription, own: Pass, *, publishes: bool) -> list[Reach]:
    """What a node must find carriers of: each pattern that it wants, and what it may publish."""
    wanted = (subscription.groups, *own.read)
    globs = [pattern.glob for pattern in subscription.groups.patterns if pattern.wanted]
    needs = (
        [(*wanted, Patterns([Pattern(glob, True)])) for glob in globs]
        if len(globs) <= limits.NEEDS
        else [wanted]
    )
    if publishes and not covers(wanted, own.publish):
        needs.append(own.publish)
    return [need for need in needs if example(need)]


@dataclass
class Choice:
    """One round of choosing. It adds to `kept`, or asks for round trips to be measured first."""

    candidates: Collection[Member]
    kept: set[bytes]
    round_trips: Mapping[bytes, float]
    rank: Seniority
    count: int
    random: Random
    may_probe: bool
    picked: list[Member] = field(default_factory=list)
    probes: list[Member] = field(default_factory=list)

    def supply(self, need: Reach) -> bool:
        """Say whether the need has, or is about to have, any source."""
        covering = [each for each in self.candidates if covers(each.carried, need)]
        seniors = [each for each in covering if each.seniority < self.rank]
        self._fill(seniors, self.count)
        if len(seniors) < self.count:
            self._fill(covering, self.count)
        partial = [] if seniors else list(self._seniors_of_each_kind(need))
        for each in partial:
            self._fill([each], 1)
        return bool(covering or partial)

    def _fill(self, pool: list[Member], count: int) -> None:
        free = [each for each in pool if each.member.site not in self.kept]
        short = count - (len(pool) - len(free))
        if short <= 0 or self.probes:
            return
        free = [each for each in free if each.presence.load < 1] or free
        unmeasured = [each for each in free if each.member.site not in self.round_trips]
        if self.may_probe and len(free) > short and unmeasured and len(free) - len(unmeasured) < 2 * short:
            self.probes = self.random.sample(unmeasured, min(len(unmeasured), limits.PROBES))
            return
        self.random.shuffle(free)
        nearest = sorted(free, key=self._cost)
        chosen = nearest[:short]
        if short == count > 1 and len(nearest) > short:
            # A far source shortens paths across the network, and does not fail with this region.
            chosen[-1] = next(each for each in free if each not in chosen[:-1])
        self.picked += chosen
        self.kept.update(each.member.site for each in chosen)

    def _cost(self, candidate: Member) -> float:
        round_trip = self.round_trips.get(candidate.member.site, limits.HANDSHAKE_WAIT)
        return (round_trip + 0.002) * (1 + 4 * candidate.presence.load)

    def _seniors_of_each_kind(self, need: Reach) -> Iterator[Member]:
        kinds: set[Reach] = set()
        for each in sorted(self.candidates, key=lambda each: each.seniority):
            kind = (*each.carried, *each.member.publish)
            overlaps = example((*need, *each.carried)) or example((*need, *each.member.publish))
            if overlaps and kind not in kinds and len(kinds) < limits.PROBES:
                kinds.add(kind)
                yield each
