"""The MQTT bridge beside a bare paho client, through the same mosquitto, at QoS 1.

Each drains a backlog. Outward, a third client at the broker notes when messages pass. Inward, the bridge's
times are those that the queue stamped.
"""

import getpass
import multiprocessing
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import relay
from benchmarks import sites
from benchmarks.needs import program
from benchmarks.sites import Testbed
from benchmarks.workloads import WANT, check, content, copy_of, drain_rate, product_copies
from relay import limits
from relay.demo.sandbox import LocalSite, wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError
from relay.gateways.mqtt import topics

V3, V5 = MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5

_FILTER = "relay/idd/#"


@contextmanager
def _broker(directory: Path) -> Iterator[tuple[Testbed, int]]:
    with sites.sandbox(directory) as sandbox:
        port = int(sandbox.free_address().split(":")[1])
        lines = [f"user {getpass.getuser()}", f"listener {port} 127.0.0.1", "allow_anonymous true"]
        lines += ["max_queued_messages 0", "set_tcp_nodelay true", "log_dest none", ""]
        (config := sandbox.directory / "mosquitto.conf").write_text("\n".join(lines))
        with subprocess.Popen([program("mosquitto"), "-c", config], stderr=subprocess.DEVNULL) as broker:
            try:
                wait_until(lambda: _listens(port), "mosquitto to start")
                yield sandbox, port
            finally:
                for site in sandbox.sites:
                    site.stop()
                broker.kill()


def _listens(port: int) -> bool:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _client(port: int, protocol: MQTTProtocolVersion, name: str = "") -> Client:
    """With a name, its session lasts. It has the bridge's window and socket options."""
    if protocol == V5:
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=V5)
        terms = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.SessionExpiryInterval, terms.ReceiveMaximum = 3600, limits.MQTT_UNACKNOWLEDGED
        client.connect("127.0.0.1", port, clean_start=not name, properties=terms)
    else:
        client = Client(CallbackAPIVersion.VERSION2, name, clean_session=not name)
        client.connect("127.0.0.1", port)
    opened = client.socket()
    assert isinstance(opened, socket.socket)
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while not client.is_connected():
        client.loop()
    return client


def _subscribed(client: Client, qos: int) -> Client:
    answers = []
    client.on_subscribe = lambda *_: answers.append(True)
    client.subscribe(_FILTER, qos)
    while not answers:
        client.loop()
    return client


def _publish(port: int, protocol: MQTTProtocolVersion, arrivals: Sequence[Arrival], retain: bool) -> None:
    client = _client(port, protocol)
    messages = [(topics.topic_of("relay", each.group, each.name), content(each)) for each in arrivals]
    answers: list[bool] = []
    client.on_publish = lambda *_: answers.append(True)
    for number, (topic, body) in enumerate(messages):
        client.publish(topic, body, 1, retain)
        while number + 1 - len(answers) >= client.max_inflight_messages:
            client.loop()
    while len(answers) < len(messages):
        client.loop()
    client.disconnect()


def _receive(client: Client, arrivals: Sequence[Arrival]) -> float:
    heard: list[tuple[MQTTMessage, float]] = []
    client.on_message = lambda _client, _data, message: heard.append((message, time.time()))
    deadline = time.monotonic() + sites.DELIVERY_SECONDS
    while len(heard) < len(arrivals):
        if client.loop() or time.monotonic() > deadline:
            raise RelayError(f"Only {len(heard)} of {len(arrivals)} messages came.")
    client.disconnect()
    names = {topics.topic_of("relay", each.group, each.name): each.name for each in arrivals}
    return drain_rate(check(arrivals, (copy_of(names[each.topic], [each.payload], at) for each, at in heard)))


def _stopped_bridge(sandbox: Testbed, port: int, arrivals: Sequence[Arrival], **crossing: str) -> LocalSite:
    """It has its cursor and its session already."""
    site = sites.add_site(sandbox, "site", sites.room_for(arrivals))
    site.configure(mqtt={"brokers": [{"url": f"mqtt://127.0.0.1:{port}"} | crossing]})
    site.start()

    def is_up() -> bool:
        return any(each["state"] == "up" for each in site.status()["workers"]["mqtt"].get("peers", ()))

    wait_until(is_up, "the bridge")
    site.stop()
    return site


def bridge_out(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """Products a second."""
    with _broker(directory) as (sandbox, port):
        site = _stopped_bridge(sandbox, port, arrivals, send=WANT)
        sites.fill(site, arrivals)
        os.sync()
        watcher = _subscribed(_client(port, V3), qos=0)
        site.start(wait=False)
        return _receive(watcher, arrivals)


def bare_out(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _broker(directory) as (_, port):
        watcher = _subscribed(_client(port, V3), qos=0)
        sender = multiprocessing.get_context("fork").Process(
            target=_publish, args=(port, V5, arrivals, True), daemon=True
        )
        sender.start()
        rate = _receive(watcher, arrivals)
        sender.join()
        return rate


def bridge_in(directory: Path, arrivals: Sequence[Arrival]) -> float:
    with _broker(directory) as (sandbox, port):
        site = _stopped_bridge(sandbox, port, arrivals, receive=WANT)
        _publish(port, V3, arrivals, retain=False)
        os.sync()
        before = site.count()
        site.start()
        sites.await_count(site, before + len(arrivals))
        found = list(relay.subscribe(WANT, site=site.directory, since="all", follow=False))
        return len(arrivals) / (max(check(arrivals, product_copies(found))) - found[0].created)


def bare_in(directory: Path, arrivals: Sequence[Arrival]) -> float:
    """It acknowledges each message at once, and keeps nothing."""
    with _broker(directory) as (_, port):
        _subscribed(_client(port, V5, "bare"), qos=1).disconnect()
        _publish(port, V3, arrivals, retain=False)
        return _receive(_client(port, V5, "bare"), arrivals)
