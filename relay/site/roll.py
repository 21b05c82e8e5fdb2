"""Noting in the group `relay.sites` which sites this one finds up or down."""

import json
from collections.abc import Mapping

from relay.local.batches import Batch
from relay.local.control import Publish
from relay.peer.node import Node
from relay.product import SITES_GROUP
from relay.site.intake import Intake


class Roll:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._noted: dict[bytes, dict[str, str]] = {}

    def call(self, nodes: Mapping[bytes, Node]) -> None:
        for network, node in nodes.items():
            states, noted = states_of(node), self._noted.get(network, {})
            news = [(name, state) for name, state in states.items() if noted.get(name) != state]
            while news:
                self._publish(node, news)
            self._noted[network] = states

    def _publish(self, node: Node, news: list[tuple[str, str]]) -> None:
        network, batch = node.context.network, Batch(SITES_GROUP, None)
        while news and batch.has_room(0):
            name, state = news.pop()
            note = {"site": name, "state": state, "network": network.name, "seen_by": network.own.name}
            batch.add(name.encode(), json.dumps(note).encode() + b"\n", (None, None, None))
        for request, bodies in batch.requests():
            assert isinstance(request, Publish)
            self._intake.publish(self._intake.outlets[network.id], request, bodies)


def states_of(node: Node) -> dict[str, str]:
    """A site that has changed its key is two members of one name, and this site may be one such."""
    directory, own = node.directory, node.context.network.own.name
    names = {site: each.member.name for site, each in directory.members.items() if each.member.name != own}
    up = (name for site, name in names.items() if site in node.context.links or directory.is_alive(site))
    return dict.fromkeys(names.values(), "down") | dict.fromkeys(up, "up")
