"""Which brokers are bridged, and what crosses: the `[[mqtt.brokers]]` tables."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.login import Login, LoginFields, read_login
from relay.gateways.mqtt.wis2 import setup as wis2
from relay.product import parse_group
from relay.settings import Fields, Mistake, Table, parsed, read_table, size_with_unit
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.subscriptions.subscription import Subscription
from relay.words import format_size

_BROKER_EXAMPLES = {
    "url": '"mqtts://broker.example.edu:8883"',
    "name": '"campus"',
    "username": '"relay"',
    "password": '"..."',
    "password_file": '"broker.password"',
    "ca_file": '"broker-ca.pem"',
    "cert_file": '"client.pem"',
    "key_file": '"client.key"',
    "client_id": '"relay-campus"',
    "network": '"campus"',
    "prefix": '"relay"',
    "send": '"wx.*,!wx.radar.*"',
    "receive": '"sensors.*"',
    "retain": "true",
    "birth": "true",
    "max_size": '"32MB"',
    "sparkplug": '"plant"',
    "sparkplug_groups": '["Boilers"]',
    "sparkplug_rebirth": "false",
    "wis2_send": "[{ ... }], or as a table headed [[mqtt.brokers.wis2_send]]",
    "wis2_receive": "[{ ... }], or as a table headed [[mqtt.brokers.wis2_receive]]",
}
EXAMPLES = {"brokers": "[{ ... }], or as a table headed [[mqtt.brokers]]"} | _BROKER_EXAMPLES | wis2.EXAMPLES


@dataclass(frozen=True)
class Sparkplug:
    group: str
    only: tuple[str, ...]
    rebirth: bool


@dataclass(frozen=True)
class Broker:
    name: str
    login: Login
    network: str | None
    prefix: str
    send: Subscription | None = field(compare=False)
    send_text: str | None
    receive: Patterns | None
    retain: bool
    birth: bool
    max_bytes: int
    sparkplug: Sparkplug | None
    datasets: tuple[wis2.Dataset, ...]
    feeds: tuple[wis2.Feed, ...]


class _Fields(Fields):
    brokers: list[Table] = []


class _BrokerFields(LoginFields):
    name: str | None = None
    network: str | None = None
    prefix: str = "relay"
    send: str | None = None
    receive: str | None = None
    retain: bool = True
    birth: bool | None = None
    max_size: str | int = limits.MQTT_PAYLOAD_BYTES
    sparkplug: str | None = None
    sparkplug_groups: list[str] = []
    sparkplug_rebirth: bool = False
    wis2_send: list[Table] = []
    wis2_receive: list[Table] = []


def parse(table: Table, directory: Path) -> tuple[Broker, ...]:
    if not all(map(_is_installed, ("paho.mqtt", "google.protobuf"))):
        fix = "In relay's source directory, run: pip install '.[mqtt]'"
        raise Mistake("mqtt", f"The MQTT bridge is an extra. {fix}")
    if stray := next((key for key in table if key in _BROKER_EXAMPLES), None):
        raise Mistake(stray, f"{stray} applies to one broker. Put the line [[mqtt.brokers]] above it.")
    tables = read_table(table, _Fields, EXAMPLES).brokers
    if not 0 < len(tables) <= limits.MQTT_BROKERS:
        fix = f"Give from 1 to {limits.MQTT_BROKERS} tables headed [[mqtt.brokers]], each with a url."
        raise Mistake("mqtt", f"The MQTT bridge has {len(tables)} brokers. {fix}")
    brokers = _Tables().each("brokers", tables, partial(_broker, directory, _Tables()))
    for index, broker in enumerate(brokers):
        if any(broker.name == earlier.name for earlier in brokers[:index]):
            message = f'Two brokers are called {broker.name}. Give each a name, like name = "second".'
            raise Mistake("url", message, ("brokers", index))
    return brokers


def _is_installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


class _Tables:
    """Counts the tables under each heading, so that a mistake is given its line."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def each[T](self, heading: str, tables: list[Table], read: Callable[[Table], T]) -> tuple[T, ...]:
        results = []
        for table in tables:
            try:
                results.append(read(table))
            except Mistake as mistake:
                mistake.within = mistake.within or (heading, self._counts[heading])
                raise
            self._counts[heading] += 1
        return tuple(results)


def _broker(directory: Path, nested: _Tables, table: Table) -> Broker:
    fields = read_table(table, _BrokerFields, _BROKER_EXAMPLES)
    login = read_login(fields, directory)
    if not (fields.send or fields.receive or fields.sparkplug or fields.wis2_send or fields.wis2_receive):
        fix = "Add send, receive or sparkplug, or a table of wis2_send or wis2_receive."
        raise Mistake("url", f"Nothing crosses to or from {login.address}. {fix}")
    send = (
        parsed("send", partial(load_subscription, directory=directory), fields.send) if fields.send else None
    )
    default_name = re.sub(r"[^a-z0-9.]+", "-", login.address).strip("-")[-40:]
    return Broker(
        parsed("name", _name, fields.name or default_name),
        login,
        fields.network,
        parsed("prefix", topics.checked, prefix) if (prefix := fields.prefix.strip().rstrip("/")) else "",
        send,
        send.text if send else None,
        parsed("receive", parse_patterns, fields.receive) if fields.receive else None,
        fields.retain,
        bool(fields.send or fields.receive) if fields.birth is None else fields.birth,
        parsed("max_size", _payload_size, fields.max_size),
        _sparkplug(fields),
        nested.each("brokers.wis2_send", fields.wis2_send, wis2.dataset),
        nested.each("brokers.wis2_receive", fields.wis2_receive, partial(wis2.feed, directory)),
    )


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]{1,40}", name := text.strip().lower()):
        raise RelayError(f"{text!r} cannot name a broker. Use up to 40 letters, digits and . - _")
    return name


def _payload_size(text: str) -> int:
    if not 0 < (size := size_with_unit(text)) <= limits.MQTT_PACKET_BYTES:
        raise RelayError(
            f"An MQTT message holds up to {format_size(limits.MQTT_PACKET_BYTES)}. Write it like 32MB."
        )
    return size


def _sparkplug(fields: _BrokerFields) -> Sparkplug | None:
    if not fields.sparkplug:
        if fields.sparkplug_groups or fields.sparkplug_rebirth:
            raise Mistake("url", 'Sparkplug metrics have no group to go under. Add sparkplug = "plant".')
        return None
    return Sparkplug(
        parsed("sparkplug", parse_group, fields.sparkplug),
        tuple(parsed("sparkplug_groups", topics.checked_level, each) for each in fields.sparkplug_groups),
        fields.sparkplug_rebirth,
    )
