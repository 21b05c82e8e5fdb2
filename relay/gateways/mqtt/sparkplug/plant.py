"""What is known of each edge node and its metrics, in memory and in the bridge's state."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt.state import State


class Reading(msgspec.Struct, omit_defaults=True):
    """As JSON, a product's content. It has no time, so that an unchanged value is a duplicate."""

    value: Any
    type: str
    stale: bool
    properties: dict[str, Any] = {}


class Metric(msgspec.Struct):
    reading: Reading
    time: float


class Session(msgspec.Struct):
    """A node's life, from a birth to its death."""

    number: int | None = None
    """Its bdSeq."""
    born: int = 0
    seq: int | None = None


@dataclass
class Device:
    """A node's own metrics are those of the device with no name."""

    name: str
    group: str = ""
    aliases: dict[int, str] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)


@dataclass
class Node:
    name: str
    """Its Sparkplug group and its id, with a slash between."""
    session: Session = field(default_factory=Session)
    devices: dict[str, Device] = field(default_factory=dict)
    asked_at: float = 0.0


class Plant:
    def __init__(self, state: State) -> None:
        self.nodes: dict[str, Node] = {}
        self._sql = state.sql
        self._devices = self._metrics = 0
        self._changes: dict[str, dict[tuple[str, ...], object]] = {"nodes": {}, "devices": {}, "metrics": {}}
        for node, device, aliases in self._sql.execute("select * from devices"):
            self.device(node, device)[1].aliases = msgspec.json.decode(aliases, type=dict[int, str])
        for node, device, name, metric in self._sql.execute("select * from metrics"):
            self.device(node, device)[1].metrics[name] = msgspec.json.decode(metric, type=Metric)
            self._metrics += 1
        for node, session in self._sql.execute("select * from nodes"):
            self.nodes.setdefault(node, Node(node)).session = msgspec.json.decode(session, type=Session)

    def device(self, node_name: str, name: str) -> tuple[Node, Device]:
        node = self.nodes.get(node_name) or Node(node_name)
        if name not in node.devices:
            if self._devices >= limits.SPARKPLUG_DEVICES:
                raise Refusal(Reason.FULL, f"the bridge follows {limits.SPARKPLUG_DEVICES:,} devices at most")
            self.nodes[node_name], node.devices[name] = node, Device(name)
            self._devices += 1
        return node, node.devices[name]

    def set_session(self, node: Node, session: Session) -> None:
        node.session = self._changes["nodes"][node.name,] = session

    def set_aliases(self, node: Node, device: Device, aliases: dict[int, str]) -> None:
        device.aliases = self._changes["devices"][node.name, device.name] = aliases

    def set_metric(self, node: Node, device: Device, name: str, metric: Metric) -> None:
        if name not in device.metrics:
            if self._metrics >= limits.SPARKPLUG_METRICS:
                raise Refusal(Reason.FULL, f"the bridge follows {limits.SPARKPLUG_METRICS:,} metrics at most")
            self._metrics += 1
        device.metrics[name] = self._changes["metrics"][node.name, device.name, name] = metric

    def save(self) -> None:
        for table, changes in self._changes.items():
            if rows := [(*key, msgspec.json.encode(value)) for key, value in changes.items()]:
                self._sql.executemany(f"replace into {table} values ({', '.join('?' * len(rows[0]))})", rows)
                changes.clear()
