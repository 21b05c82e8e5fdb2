"""The daemon's side of the views: the snapshot that all of them render, and the long lists."""

import os
import time
from collections.abc import Callable, Iterator
from heapq import nlargest
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple

import trio

from relay import limits
from relay.archive.archive import Archive
from relay.errors import RelayError
from relay.insight.snapshot import LEVELS, Gap, Group, LastRefusal, Member, Network, Point, Snapshot
from relay.insight.statistics import Tracked
from relay.insight.stored import bare_snapshot, network_of
from relay.insight.verdict import judge
from relay.local.directory import Site
from relay.peer.node import Node
from relay.peer.presence import TROUBLES, Health
from relay.queue.streams import count_products
from relay.reports import Tally
from relay.site.links import Rates, gateway_peers, member_of, peers_of, sites_of
from relay.site.pooling import Pooling
from relay.site.port import Port
from relay.site.recorder import RecordedIntake
from relay.site.roll import states_of
from relay.site.workers import Workers
from relay.subscriptions.patterns import example, parse_patterns

_REVIEW_INTERVAL = 2.0
_THRIFT = 200  # Whatever grows with the site is redone so seldom that it takes this part of the time.


class _Reused[T]:
    """A result that is kept for as long as its cost warrants. At a small site it is always fresh."""

    _value: T

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._until = 0.0

    def __call__(self) -> T:
        if time.monotonic() >= self._until:
            started = time.thread_time()
            self._value = self._make()
            cost = time.thread_time() - started
            self._until = time.monotonic() + (cost * _THRIFT if cost > 0.002 else 0.0)
        return self._value


class _Overview(NamedTuple):
    networks: list[Network]
    gaps: list[Gap]
    groups: list[Group]
    quiet_count: int


class Observer:
    def __init__(
        self,
        site: Site,
        port: Port,
        intake: RecordedIntake,
        nodes: dict[bytes, Node],
        workers: Workers,
        pooling: Pooling,
        tally: Tally,
    ) -> None:
        self._site, self._port, self._intake = site, port, intake
        self._nodes, self._workers, self._pooling, self._tally = nodes, workers, pooling, tally
        self._statistics = intake.recorder.statistics
        self._started = time.time()
        self._rates = Rates()
        self._progress: dict[str, tuple[int, float]] = {}
        self._overview = _Reused(self._survey)
        self._archived = _Reused(Archive(site.directory, tally.report).summary)

    @property
    def _active(self) -> list[Node]:
        return [self._nodes[own.network] for own in self._intake.credentials.active]

    def snapshot(self) -> Snapshot:
        self._intake.recorder.count()
        queue = self._intake.queue
        found = bare_snapshot(self._site, self._intake.credentials.own.name, queue.log, self._archived())
        found.running, found.pid, found.started = True, os.getpid(), self._started
        found.listen = self._port.address
        found.queue.spool_size = queue.overflow.ceiling
        found.networks, found.gaps, found.groups, found.quiet_count = self._overview()
        found.group_count = len(self._statistics.groups)
        self._statistics.total.fill(found.traffic, found.time)
        found.workers = self._workers.snapshot()
        self._mark_stalls(
            [rule for each in found.engines if each.get("leading", True) for rule in each["rules"]]
        )
        found.pool, found.drain = self._pooling.view(), self._pooling.drain_view()
        found.shadow = self._intake.is_shadow
        peers = [peer for node in self._active for peer in peers_of(node, queue.log)]
        peers += gateway_peers(found.workers)
        peers.sort(key=lambda peer: (peer.is_linked, not peer.dialled, peer.role == "reader"))
        found.peers = peers[: limits.STATUS_PEERS]
        for peer in found.peers:
            self._rates.fill(peer)
        self._add_refusals(found)
        found.verdict = judge(found)
        return found

    def _add_refusals(self, found: Snapshot) -> None:
        for tally in (self._tally.snapshot(), *(each.get("refusals", {}) for each in found.workers.values())):
            for reason, last in tally.items():
                found.refusals[reason] = found.refusals.get(reason, 0) + last["count"]
                if reason not in found.last_refusals or last["time"] > found.last_refusals[reason].time:
                    found.last_refusals[reason] = LastRefusal(last["time"], last["detail"])

    def _mark_stalls(self, rules: list[dict[str, Any]]) -> None:
        """Tell a rule that finishes nothing from one that is only behind."""
        earlier, self._progress, now = self._progress, {}, time.monotonic()
        for rule in rules:
            if rule["waiting"]:
                done = rule["count"] - rule["waiting"]
                done_then, since = earlier.get(rule["key"], (done, now))
                self._progress[rule["key"]] = done, since if done <= done_then else now
                rule["stalled"] = now - self._progress[rule["key"]][1]

    def _survey(self) -> _Overview:
        now, tracked = time.time(), self._statistics.groups
        quiet = [key for key, group in tracked.items() if self._is_quiet(key[0], group)]
        busiest = nlargest(
            limits.STATUS_GROUPS,
            tracked,
            key=lambda key: (tracked[key].meter.rates(now)[1], tracked[key].meter.last),
        )
        shown = {key[1]: key for key in quiet[: limits.STATUS_GROUPS // 2] + busiest}
        return _Overview(
            list(map(_network, self._active)),
            nlargest(limits.STATUS_GAPS, chain(*map(_gaps, self._active)), key=attrgetter("count")),
            [self._group(key[0], tracked[key]) for key in islice(shown.values(), limits.STATUS_GROUPS)],
            len(quiet),
        )

    def _is_quiet(self, network: bytes, group: Tracked) -> bool:
        return self._statistics.is_quiet(group, urgent=False) and self._group(network, group).quiet

    def _group(self, network: bytes, group: Tracked) -> Group:
        context = self._nodes[network].context if network in self._nodes else None
        terms = context and context.terms(group.name)
        taken = bool(terms or (context and (context.network.own.site, group.name) in context.sink.streams))
        return self._statistics.describe(group, time.time(), taken=taken, urgent=bool(terms and terms.urgent))

    async def run(self, read_clock: Callable[[], None]) -> None:
        """Keep up the rates, and what this site tells the network of itself."""
        while True:
            started = time.thread_time()
            read_clock()
            snapshot = self.snapshot()
            self._rates.sample(snapshot.peers)
            for node in self._nodes.values():
                node.directory.describe(_health(snapshot))
            await trio.sleep(max(_REVIEW_INTERVAL, min((time.thread_time() - started) * _THRIFT, 10.0)))

    def view(self, name: str, arguments: dict[str, Any]) -> Any:
        views: dict[str, Callable[..., Any]] = {
            "groups": self._groups,
            "members": self._members,
            "series": self._series,
            "forget": self._forget,
            "trail": self._trail,
            "takers": self._takers,
        }
        if name not in views:
            raise RelayError(f"This relayd has no view called {name}. Restart it, if it has been upgraded.")
        self._intake.recorder.count()
        return views[name](**arguments)

    def _groups(self, start: int) -> list[Group]:
        page = islice(self._statistics.groups.items(), start, start + limits.VIEW_ROWS)
        return [self._group(network, group) for (network, _), group in page]

    def _members(self, start: int) -> list[Member]:
        everyone = [(node, each) for node in self._active for each in sites_of(node)]
        ids = {each.member.stamp: each.member.site.hex() for _, each in everyone}
        return [member_of(node, each, ids) for node, each in everyone[start : start + limits.VIEW_ROWS]]

    def _series(self, whole_day: bool) -> list[Point]:
        series = self._statistics.day if whole_day else self._statistics.hour
        return series.points(self._statistics.began, time.time())

    def _forget(self, patterns: str) -> int:
        chosen, groups = parse_patterns(patterns), self._statistics.groups
        return len([groups.pop(key) for key in list(groups) if key[1] in chosen])

    def _trail(self) -> tuple[int, int]:
        """Bring the trail up to date, and say which positions of the queue it lacks."""
        recorder = self._intake.recorder
        recorder.flush()
        return recorder.unnoted.start, recorder.unnoted.stop

    def _takers(self, network: bytes, group: str, product: bytes, position: int) -> dict[str, bool]:
        """The peers that want a product, each with whether it has confirmed having all up to there."""
        holds = self._intake.queue.overflow.holds
        return {
            link.peer.name: bool((hold := holds.get(network + site)) and hold.position > position)
            for site, link in (self._nodes[network].context.links.items() if network in self._nodes else ())
            if (terms := link.terms(group)) and terms.takes_name(product)
        }


def _health(snapshot: Snapshot) -> Health:
    traffic, latency = snapshot.traffic, snapshot.traffic.latency
    return Health(
        LEVELS.index(snapshot.verdict.level),
        list(dict.fromkeys(problem.kind for problem in snapshot.verdict.problems))[:TROUBLES],
        round(traffic.product_rate * limits.HOUR),
        round(traffic.byte_rate),
        (round(latency.p50 * 1000), round(latency.p90 * 1000), round(latency.p99 * 1000))
        if latency
        else None,
    )


def _network(node: Node) -> Network:
    context = node.context
    own, wanted = context.network.own, context.settings.subscription.groups
    network = network_of(own)
    network.want, network.revoked = context.settings.subscription.text, context.network.is_revoked(own)
    states = states_of(node)
    network.sites_down = sorted(name for name, state in states.items() if state == "down")
    network.sites_up = 1 + len(states) - len(network.sites_down)
    if wanted.text != "*" and example((wanted,)) is not None:
        network.forbidden = example((wanted, *own.read)) is None
        network.unfed = not any(context.terms(group) for _, group in context.sink.streams)
    return network


def _gaps(node: Node) -> Iterator[Gap]:
    for (origin, group), stream in node.context.sink.streams.items():
        if stream.missed and (count := count_products(stream.missed)):
            yield Gap(node.context.name_of(origin), group, count)
