"""Following edge nodes through births, data and deaths. Messages and the time go in, products come out."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.connection import Letter
from relay.gateways.mqtt.inflow import Arrival
from relay.gateways.mqtt.setup import Sparkplug
from relay.gateways.mqtt.sparkplug import payloads
from relay.gateways.mqtt.sparkplug.plant import Device, Metric, Node, Plant, Reading, Session
from relay.reports import Report

NAMESPACE = "spBv1.0/"

_LEVELS = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}
_COUNTER = 256
_HISTORY = "-history"


class Host:
    def __init__(self, setup: Sparkplug, plant: Plant, report: Report) -> None:
        self.requests: list[Letter] = []
        """Requests for a rebirth, for the caller to send."""
        self.plant = plant
        self._setup = setup
        self._report = report

    @property
    def filters(self) -> list[str]:
        return [f"{NAMESPACE}{group}/#" for group in self._setup.only] or [f"{NAMESPACE}#"]

    def arrivals(self, topic: str, data: bytes, now: float) -> list[Arrival]:
        levels = topic.split("/")
        if len(levels) < 4 or len(levels) != _LEVELS.get(kind := levels[2]):
            return []  # A command, or another host's state.
        if not self._follows(levels[1]):
            return []
        payload = payloads.read(data)
        node, device = self.plant.device(f"{levels[1]}/{levels[3]}", "".join(levels[4:]))
        topics.check_place(self._group(node, device) + _HISTORY, "")
        if kind == "NDEATH":
            return self._end(node, now) if _ends(node.session, payload) else []
        if kind == "NBIRTH":
            return self._begin(node, payload, now) + self._birth(node, device, payload, now)
        self._count(node, payload, now)
        if kind == "DDEATH":
            return self._bury(node, [device], now)
        return (self._birth if kind == "DBIRTH" else self._data)(node, device, payload, now)

    def reconnect(self, now: float, *, resumed: bool) -> list[Arrival]:
        """A session keeps deaths for the bridge, but not data. Without one, no value or alias is certain."""
        arrivals = []
        for node in self.plant.nodes.values():
            if not self._follows(node.name.partition("/")[0]):
                arrivals += self._end(node, now)
                continue
            if not resumed:
                arrivals += self._end(node, now)
            elif self._setup.rebirth:
                for device in node.devices.values():
                    arrivals += self._stale(node, device, list(device.metrics), now)
            node.asked_at = 0.0
            self._ask_for_rebirth(node, now)
        return arrivals

    def _follows(self, sparkplug_group: str) -> bool:
        return not self._setup.only or sparkplug_group in self._setup.only

    def _group(self, node: Node, device: Device) -> str:
        if not device.group:
            levels = node.name.split("/") + [device.name] * bool(device.name)
            device.group = ".".join([self._setup.group, *map(topics.word_of, levels)])
        return device.group

    def _begin(self, node: Node, payload: Any, now: float) -> list[Arrival]:
        number, earlier = _session_number(payload), node.session.number
        self.plant.set_session(node, Session(number, payload.timestamp, payload.seq))
        if number == earlier:
            return []  # A rebirth: its devices have not been away.
        return self._bury(node, [each for each in node.devices.values() if each.name], now)

    def _end(self, node: Node, now: float) -> list[Arrival]:
        self.plant.set_session(node, Session())
        return self._bury(node, node.devices.values(), now)

    def _bury(self, node: Node, devices: Iterable[Device], now: float) -> list[Arrival]:
        arrivals = []
        for device in devices:
            self.plant.set_aliases(node, device, {})
            arrivals += self._stale(node, device, list(device.metrics), now)
        return arrivals

    def _stale(self, node: Node, device: Device, names: Iterable[str], now: float) -> list[Arrival]:
        return [
            self._set(
                node, device, name, msgspec.structs.replace(device.metrics[name].reading, stale=True), now
            )
            for name in names
        ]

    def _count(self, node: Node, payload: Any, now: float) -> None:
        if not payload.HasField("seq"):
            return
        last = node.session.seq
        self.plant.set_session(node, msgspec.structs.replace(node.session, seq=payload.seq))
        if last is not None and payload.seq != last and (missed := (payload.seq - last - 1) % _COUNTER):
            self._report(Reason.GAP, f"messages of the edge node {node.name} were missed", missed)
            self._ask_for_rebirth(node, now)

    def _birth(self, node: Node, device: Device, payload: Any, now: float) -> list[Arrival]:
        aliases = {each.alias: payloads.text(each.name) for each in payload.metrics if each.HasField("alias")}
        self.plant.set_aliases(node, device, aliases)
        arrivals = self._data(node, device, payload, now, is_birth=True)
        gone = device.metrics.keys() - {arrival.name for arrival in arrivals if not arrival.key}
        return arrivals + self._stale(node, device, sorted(gone), now)

    def _data(
        self, node: Node, device: Device, payload: Any, now: float, *, is_birth: bool = False
    ) -> list[Arrival]:
        arrivals = []
        for metric in payload.metrics:
            try:
                for name, leaf in payloads.leaves(self._name(node, device, metric, now), metric):
                    stamp = (leaf.timestamp or metric.timestamp or payload.timestamp) / 1000
                    moment = stamp if 0 < stamp <= 2**35 else now
                    topics.check_place("", name)
                    earlier = None if is_birth else device.metrics.get(name)
                    reading = self._reading(node, device, earlier, leaf, now)
                    if leaf.historical or metric.historical:
                        arrivals.append(self._historical(self._group(node, device), name, reading, moment))
                    else:
                        arrivals.append(self._set(node, device, name, reading, moment))
            except Refusal as refusal:
                detail = f"a metric of {self._group(node, device)} was not taken in: {refusal.detail}"
                self._report(refusal.reason, detail, 1)
        return arrivals

    def _name(self, node: Node, device: Device, metric: Any, now: float) -> str:
        if metric.name:
            return payloads.text(metric.name)
        if metric.HasField("alias") and (name := device.aliases.get(metric.alias)):
            return name
        raise self._unborn(node, "alias", now)

    def _reading(
        self, node: Node, device: Device, earlier: Metric | None, metric: Any, now: float
    ) -> Reading:
        kind = payloads.TYPES.get(metric.type) or (
            earlier.reading.type if earlier else payloads.evident_type(metric)
        )
        if not kind:
            raise self._unborn(node, "type", now)
        properties = earlier.reading.properties if earlier else {}
        if metric.HasField("properties"):
            properties = properties | payloads.properties_of(metric)
        if len(properties) > (most := limits.SPARKPLUG_PROPERTIES):
            detail = f"a metric has {len(properties):,} properties, and only the first {most} are kept"
            self._report(Reason.OVER_LIMIT, f"{self._group(node, device)}: {detail}", 1)
            properties = dict(islice(properties.items(), most))
        return Reading(None if metric.null else payloads.value_of(metric, kind), kind, False, properties)

    def _unborn(self, node: Node, what: str, now: float) -> Refusal:
        self._ask_for_rebirth(node, now)
        fix = (
            "A rebirth has been asked for"
            if self._setup.rebirth
            else "Restart the node, or set sparkplug_rebirth"
        )
        return Refusal(Reason.STRANGER, f"no birth has given its {what}. {fix}")

    def _ask_for_rebirth(self, node: Node, now: float) -> None:
        if self._setup.rebirth and abs(now - node.asked_at) >= limits.SPARKPLUG_REBIRTH_INTERVAL:
            node.asked_at = now
            self.requests.append(
                Letter(NAMESPACE + node.name.replace("/", "/NCMD/"), payloads.rebirth_request(now))
            )

    def _set(self, node: Node, device: Device, name: str, reading: Reading, moment: float) -> Arrival:
        if earlier := device.metrics.get(name):
            moment = max(moment, earlier.time)  # A birth may bring back a value from before the death.
        self.plant.set_metric(node, device, name, Metric(reading, moment))
        return Arrival(self._group(node, device), name, msgspec.json.encode(reading), moment)

    def _historical(self, group: str, name: str, reading: Reading, moment: float) -> Arrival:
        """What a node stored while it was away must not pass for its current state."""
        group = self._setup.group + _HISTORY + group.removeprefix(self._setup.group)
        data = msgspec.json.encode(reading)
        return Arrival(group, name, data, moment, key=msgspec.json.encode([name, moment]) + data)


def _session_number(payload: Any) -> int | None:
    return next((each.as_long or each.as_int for each in payload.metrics if each.name == b"bdSeq"), None)


def _ends(session: Session, death: Any) -> bool:
    """The will of an earlier connection can arrive after a birth, and then means nothing."""
    number = _session_number(death)
    if number is None or session.number in (None, number):
        return True
    # Some nodes, such as pysparkplug's, say goodbye with the number that they have ready for next time.
    return (number - (session.number or 0)) % _COUNTER == 1 and death.timestamp >= session.born > 0
