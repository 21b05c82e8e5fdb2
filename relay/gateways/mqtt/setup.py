"""Which brokers are bridged, and what crosses: the `[[mqtt.brokers]]` tables."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from relay import limits
from relay.errors import RelayError
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.wis2 import setup as wis2
from relay.product import parse_group
from relay.settings import Fields, Mistake, Table, parsed, path_from, read_table, size_with_unit
from relay.subscriptions.parsing import load_subscription
from relay.subscriptions.patterns import Patterns, parse_patterns
from relay.subscriptions.subscription import Subscription
from relay.typed import read_typed
from relay.words import format_address, format_size, parse_address

T = TypeVar("T")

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

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Login:
    """How a broker is reached."""

    host: str
    port: int
    tls: bool
    username: str | None
    password: str | None = field(repr=False)
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    client_id: str | None

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)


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


class _BrokerFields(Fields):
    url: str
    name: str | None = None
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: str | None = None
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

    def each(self, heading: str, tables: list[Table], read: Callable[[Table], T]) -> tuple[T, ...]:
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
    login = _login(fields, directory)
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


def _login(fields: _BrokerFields, directory: Path) -> Login:
    host, port, tls, username, password = parsed("url", _url, fields.url)
    files = {
        key: parsed(key, partial(wis2.readable, directory), typed)
        if (typed := getattr(fields, key))
        else None
        for key in ("ca_file", "cert_file", "key_file")
    }
    if not tls and (key := next((key for key, path in files.items() if path), None)):
        raise Mistake(key, f"{key} is for TLS, which this url does not use. Start the url with mqtts://.")
    if files["key_file"] and not files["cert_file"]:
        raise Mistake("key_file", "key_file has no certificate. Add cert_file.")
    if sum(each is not None for each in (password, fields.password, fields.password_file)) > 1:
        raise Mistake(
            "url", "The password is given twice. Keep one of password_file, password and the url's."
        )
    if fields.password_file:
        password = parsed("password_file", partial(_password, directory), fields.password_file)
    username, password = fields.username or username, fields.password or password
    if password and not username:
        raise Mistake("url", "The password has no user. Add username.")
    client_id = parsed("client_id", topics.checked_level, fields.client_id) if fields.client_id else None
    return Login(host, port, tls, username, password, client_id=client_id, **files)


def _url(text: str) -> tuple[str, int, bool, str | None, str | None]:
    """No message repeats the text, which may hold a password."""
    try:
        url = urlsplit(text.strip())
        if url.scheme not in _PORTS or url.path.strip("/") or url.query or url.fragment:
            raise ValueError
        host, port = parse_address(format_address(url.hostname or "", url.port or _PORTS[url.scheme]))
    except (ValueError, RelayError):
        raise RelayError(
            "This is not a broker's address. Write it like mqtts://broker.example.edu:8883, "
            "or with mqtt:// for a broker without TLS."
        ) from None
    username, password = (unquote(each) if each else None for each in (url.username, url.password))
    return host, port, url.scheme == "mqtts", username, password


def _password(directory: Path, typed: str) -> str:
    # Its name is left out, in case the password itself was typed here.
    text = read_typed(path := path_from(directory, typed), limits.CONFIG_BYTES, called="the password's file")
    if len(lines := [line for line in text.split("\n") if line.strip()]) != 1:
        raise RelayError(f"{path} must hold the password alone, on one line. Save it so.")
    return lines[0].strip()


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
