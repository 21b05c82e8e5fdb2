"""One snapshot of a site, which every view of its status renders."""

import time
from collections.abc import Iterable
from typing import Any

from relay.peer.link import Link
from relay.peer.node import Node
from relay.queue.streams import count_products
from relay.reports import Tally


def snapshot(nodes: Iterable[Node], tally: Tally) -> dict[str, Any]:
    nodes = list(nodes)
    return {
        "networks": [_network(node) for node in nodes],
        "peers": [peer for node in nodes for peer in _peers(node)],
        "gaps": [gap for node in nodes for gap in _gaps(node)][:1000],
        "refusals": {reason.value: count for reason, count in tally.counts.items()},
        "last_refusals": {
            reason.value: {"time": moment, "detail": detail}
            for reason, (moment, detail) in tally.latest.items()
        },
    }


def _network(node: Node) -> dict[str, Any]:
    own, directory = node.context.network.own, node.directory
    return {
        "name": own.network_name,
        "id": own.network.hex(),
        "member_as": own.name,
        "expires": own.expires if len(own.chain) > 1 else None,
        "want": node.context.settings.subscription.text,
        "sites_up": 1 + sum(map(directory.is_alive, directory.members)),
        "sites_down": sorted(
            each.member.name for site, each in directory.members.items() if not directory.is_alive(site)
        ),
    }


def _peers(node: Node) -> Iterable[dict[str, Any]]:
    context = node.context
    for link in context.links.values():
        yield _link(node, link)
    for address in context.settings.pinned + context.settings.seeds:
        target = node.dialler.targets.get(address)
        needed = address in context.settings.pinned or not context.settings.discover or not context.links
        if target and needed and target.site not in context.links:
            state = "refused" if target.refused else "down" if target.problem else "dialling"
            yield {
                "network": context.network.name,
                "name": None,
                "address": address,
                "state": state,
                "problem": target.problem,
            }


def _link(node: Node, link: Link) -> dict[str, Any]:
    source = node.receiver.sources.get(link)
    return {
        "network": node.context.network.name,
        "name": link.peer.name,
        "address": link.address,
        "state": "up" if not source or source.caught_up else "catching-up",
        "role": "site" if link.is_site else "reader",
        "dialled": link.dialled,
        "since": time.time() - (node.context.clock.now - link.opened_at),
        "round_trip": link.round_trip,
        "clock_offset": link.clock_offset,
        "bytes_sent": link.wire_sent,
        "bytes_received": link.wire_received,
        "duplicates": source.duplicates if source else 0,
        "notes": link.notes,
    }


def _gaps(node: Node) -> Iterable[dict[str, Any]]:
    for (origin, group), stream in node.context.sink.streams.items():
        if count := count_products(stream.missed):
            yield {"origin": node.context.name_of(origin), "group": group, "count": count}
