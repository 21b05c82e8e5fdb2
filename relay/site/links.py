"""A site's peers and the members of its networks, as the views show them."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from relay import limits
from relay.insight.snapshot import LEVELS, Latency, Member, Peer
from relay.peer import presence
from relay.peer.link import Link
from relay.peer.node import Node
from relay.queue.log import Log
from relay.trust.keys import split_path

_RATE_SAMPLES = 5
_FRESH = 5.0
_LONGEST_TEXT = 300


class Rates:
    """Each peer's bytes a second, over the last few times that they were sampled."""

    def __init__(self) -> None:
        self._samples: dict[object, deque[tuple[float, int, int]]] = {}

    def sample(self, peers: Iterable[Peer]) -> None:
        earlier, self._samples, now = self._samples, {}, time.monotonic()
        for peer in peers:
            samples = self._samples[_key(peer)] = earlier.get(_key(peer)) or deque(maxlen=_RATE_SAMPLES)
            samples.append((now, peer.bytes_sent, peer.bytes_received))

    def fill(self, peer: Peer) -> None:
        if samples := self._samples.get(_key(peer)):
            then, sent, received = samples[0]
            span = max(1.0, time.monotonic() - then)
            peer.send_rate = max(0, peer.bytes_sent - sent) / span
            peer.receive_rate = max(0, peer.bytes_received - received) / span


def _key(peer: Peer) -> object:
    return peer.protocol, peer.network, peer.name, peer.address, peer.role


def peers_of(node: Node, queue: Log) -> Iterator[Peer]:
    context = node.context
    for link in context.links.values():
        yield _linked(node, link, queue)
    for address in dict.fromkeys(context.settings.pinned + context.settings.seeds):
        target = node.dialler.targets.get(address)
        needed = address in context.settings.pinned or not context.settings.discover or not context.links
        if target and needed and target.site not in (*context.links, context.network.own.site):
            state = "refused" if target.refused else "down" if target.problem else "dialling"
            network = context.network.name
            yield Peer(name=None, address=address, state=state, network=network, problem=target.problem)


def _linked(node: Node, link: Link, queue: Log) -> Peer:
    source, clock = node.receiver.sources.get(link), node.context.clock
    is_receiving = source and (source.is_busy or clock.now - link.delivered_at < _FRESH)
    inward = link.delivery_lag + link.clock_offset if is_receiving and link.delivery_lag else 0.0
    feed = node.sender.feeds.get(link) if node.sender else None
    due = feed.oldest_due() if feed else None
    record = None if due is None else queue.read(due, with_body=False)
    return Peer(
        network=node.context.network.name,
        name=link.peer.name,
        address=link.address,
        state="up" if not source or source.caught_up else "catching-up",
        role="site" if link.is_site else "reader",
        dialled=link.dialled,
        since=clock.wall - (clock.now - link.opened_at),
        round_trip=link.round_trip,
        clock_offset=link.clock_offset,
        bytes_sent=link.wire_sent,
        bytes_received=link.wire_received,
        lag=max(0.0, inward, clock.wall - record.received if record else 0.0),
        duplicates=source.duplicates if source else 0,
        notes=link.notes,
    )


def gateway_peers(workers: Mapping[str, dict[str, Any]]) -> Iterator[Peer]:
    for protocol, worker in workers.items():
        for row in worker.get("peers", ()) if worker["pid"] else ():
            given = {key: value for key, value in row.items() if value is not None}
            yield msgspec.convert({"name": None, "address": ""} | given | {"protocol": protocol}, Peer)


def sites_of(node: Node) -> Iterator[presence.Member]:
    if node.directory.own:
        yield node.directory.own
    yield from node.directory.members.values()


def member_of(node: Node, known: presence.Member, ids: Mapping[bytes, str]) -> Member:
    """`ids` gives the sites' ids by their stamps."""
    directory, clock, site = node.directory, node.context.clock, known.member.site
    is_self = known is directory.own
    member = Member(
        id=site.hex(),
        name=known.member.name,
        network=node.context.network.name,
        up=is_self or site in node.context.links or directory.is_alive(site),
        is_self=is_self,
        heard=clock.wall - (0.0 if is_self else clock.now - directory.heard_at[site]),
        addresses=known.presence.addresses,
        carries=known.presence.carries[:_LONGEST_TEXT],
    )
    if summary := directory.summary() if is_self else known.presence.summary:
        health = summary.health
        member.level, member.troubles = LEVELS[health.level], health.troubles
        member.product_rate, member.byte_rate = health.hourly_products / limits.HOUR, health.byte_rate
        member.latency = Latency(*(each / 1000 for each in health.latency)) if health.latency else None
        member.sources, member.standbys = (
            [ids[stamp] for stamp in split_path(stamps) if stamp in ids]
            for stamps in (summary.sources, summary.standbys)
        )
    return member
