"""The MQTT bridge beside a bare paho client, through the same mosquitto, at QoS 1.

Each drains a backlog. Outward, a third client at the broker notes when messages pass. Inward, the bridge's
times are those that the queue stamped.
"""

import getpass
import multiprocessing
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import relay
from benchmarks import sites
from benchmarks.sites import MB, Testbed
from relay import limits
from relay.demo.sandbox import LocalSite, wait_until
from relay.errors import RelayError
from relay.gateways.mqtt import topics

V3, V5 = MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5

_FILTER = "relay/idd/#"


@contextmanager
def _broker(directory: Path) -> Iterator[tuple[Testbed, int]]:
    places = [os.environ.get("RELAY_SERVERS", "/opt/relay-servers") + "/usr/sbin", os.environ["PATH"]]
    if not (program := shutil.which("mosquitto", path=os.pathsep.join(places))):
        raise RelayError("mosquitto is not installed. Run .ci/install-servers.")
    with sites.sandbox(directory) as sandbox:
        port = int(sandbox.free_address().split(":")[1])
        lines = [f"user {getpass.getuser()}", f"listener {port} 127.0.0.1", "allow_anonymous true"]
        lines += ["max_queued_messages 0", "set_tcp_nodelay true", "log_dest none", ""]
        (config := sandbox.directory / "mosquitto.conf").write_text("\n".join(lines))
        with subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL) as broker:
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


def _publish(port: int, protocol: MQTTProtocolVersion, size: int, count: int, retain: bool) -> None:
    client, body = _client(port, protocol), sites.body(size)
    answers: list[bool] = []
    client.on_publish = lambda *_: answers.append(True)
    for number, arrival in enumerate(sites.uniform(size, count)):
        client.publish(topics.topic_of("relay", arrival.group, arrival.name), body, 1, retain)
        while number + 1 - len(answers) >= client.max_inflight_messages:
            client.loop()
    while len(answers) < count:
        client.loop()
    client.disconnect()


def _rate(times: list[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def _receive(client: Client, count: int) -> float:
    times: list[float] = []
    client.on_message = lambda *_: times.append(time.time())
    deadline = time.monotonic() + 300
    while len(times) < count:
        if client.loop() or time.monotonic() > deadline:
            raise RelayError(f"Only {len(times)} of {count} messages came.")
    client.disconnect()
    return _rate(times)


def _stopped_bridge(sandbox: Testbed, port: int, size: int, count: int, **crossing: str) -> LocalSite:
    """It has its cursor and its session already."""
    site = sites.add_site(sandbox, "site", max(2 * (size + 200) * count, 8 * MB))
    site.configure(mqtt={"brokers": [{"url": f"mqtt://127.0.0.1:{port}"} | crossing]})
    site.start()

    def is_up() -> bool:
        return any(each["state"] == "up" for each in site.status()["workers"]["mqtt"].get("peers", ()))

    wait_until(is_up, "the bridge")
    site.stop()
    return site


def bridge_out(directory: Path, size: int, count: int) -> float:
    """Products a second."""
    with _broker(directory) as (sandbox, port):
        site = _stopped_bridge(sandbox, port, size, count, send=sites.WANT)
        sites.fill(site, sites.uniform(size, count))
        os.sync()
        watcher = _subscribed(_client(port, V3), qos=0)
        site.start(wait=False)
        return _receive(watcher, count)


def bare_out(directory: Path, size: int, count: int, protocol: MQTTProtocolVersion = V5) -> float:
    with _broker(directory) as (_, port):
        watcher = _subscribed(_client(port, V3), qos=0)
        sender = multiprocessing.Process(
            target=_publish, args=(port, protocol, size, count, True), daemon=True
        )
        sender.start()
        rate = _receive(watcher, count)
        sender.join()
        return rate


def bridge_in(directory: Path, size: int, count: int) -> float:
    with _broker(directory) as (sandbox, port):
        site = _stopped_bridge(sandbox, port, size, count, receive=sites.WANT)
        _publish(port, V3, size, count, retain=False)
        os.sync()
        before = site.count()
        site.start()
        sites.await_count(site, before + count)
        found = list(relay.subscribe(sites.WANT, site=site.directory, since="all", follow=False))
        if [each.name for each in found] != [each.name for each in sites.uniform(size, count)]:
            raise RelayError("Not every message became one product, in order.")
        return _rate([found[0].created, *(each.received for each in found[1:])])


def bare_in(directory: Path, size: int, count: int, protocol: MQTTProtocolVersion = V5) -> float:
    """It acknowledges each message at once, and keeps nothing."""
    with _broker(directory) as (_, port):
        _subscribed(_client(port, protocol, "bare"), qos=1).disconnect()
        _publish(port, V3, size, count, retain=False)
        return _receive(_client(port, protocol, "bare"), count)
