"""A real mosquitto on loopback, a client to watch it with, and a bridged site's point of view."""

import getpass
import signal
import socket
import subprocess
from contextlib import suppress
from itertools import count

import pytest
from paho.mqtt.client import Client, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

import relay
from relay.demo.sandbox import wait_until
from relay.gateways.mqtt.sparkplug.payloads import Payload
from tests.servers import ROOT, program

NUMBERS = count()


def outside(client, command):
    if not (ROOT / "clients" / client / "complete").exists():
        pytest.skip(f"{client} is not installed; .ci/install-clients gets it")
    return ROOT / "clients" / client / "bin" / command


class Mosquitto:
    def __init__(self, sandbox, *lines):
        self.address = sandbox.free_address()
        self.url = f"mqtt://{self.address}"
        self.port = int(self.address.split(":")[1])
        self.directory = sandbox.directory / f"mosquitto-{self.port}"
        self.directory.mkdir()
        self.process = None
        self._probes = []
        start = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        start += [
            f"persistence_location {self.directory}/",
            "max_queued_messages 9999",
            "set_tcp_nodelay true",
        ]
        start = [each for each in start if not any(line.split()[0] == each.split()[0] for line in lines)]
        (self.directory / "conf").write_text("\n".join([*start, *lines, ""]))

    def start(self):
        with (self.directory / "log").open("ab") as log:
            command = [program("mosquitto"), "-c", self.directory / "conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._listens, "mosquitto to start")
        return self

    def _listens(self):
        assert self.process.poll() is None, self.log
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
        for probe in self._probes:
            probe.client.disconnect()
        self.process, self._probes = None, []

    def probe(self, *filters, **options):
        self._probes.append(Probe(self.port, filters, **options))
        return self._probes[-1]

    def retained(self, topic_filter):
        probe = self.probe(topic_filter)
        probe.catch_up()
        return {message.topic: message.payload for message in probe.messages if message.retain}


class Probe:
    """With a `name`, its session outlasts the connection."""

    def __init__(self, port, filters, name="", prepare=lambda client: None, protocol=MQTTv311):
        self.messages, self._echoes, answers = [], [], []
        self._echo = f"echo/{next(NUMBERS)}"
        self.client = client = Client(
            CallbackAPIVersion.VERSION2, name, False if name else None, protocol=protocol
        )
        client.on_message = lambda _, __, message: self._take(message)
        client.on_subscribe = lambda *_: answers.append(True)
        prepare(client)
        client.connect("127.0.0.1", port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe([(each, 1) for each in (*filters, self._echo)])
        client.loop_start()
        wait_until(lambda: answers, "a subscription", interval=0.002)

    def _take(self, message):
        (self._echoes if message.topic.startswith("echo/") else self.messages).append(message)

    def publish(self, topic, payload, *, wait=True, **options):
        sent = self.client.publish(topic, payload, **{"qos": 1} | options)
        if wait:
            sent.wait_for_publish(30)

    def catch_up(self):
        before = len(self._echoes)
        self.publish(self._echo, b"")
        wait_until(lambda: len(self._echoes) > before, "an echo")

    def seen(self):
        return [(message.topic, message.payload) for message in self.messages]

    def expect(self, number):
        wait_until(lambda: len(self.messages) >= number, f"{number} messages")
        return self.seen()


def bridge(site, *brokers, state="up", **settings):
    """Make these the site's brokers. Each gets a new name, and so a new session, unless it has one."""
    tables = [{"name": f"b{next(NUMBERS)}"} | each for each in brokers]
    site.configure(mqtt={"brokers": tables}, **settings)
    if not site.process:
        site.start()
    names = [table["name"] for table in tables]
    wait_until(lambda: [each["name"] for each in peers(site)] == names, "the bridges")
    if state:
        return await_state(site, state)
    wait_until(lambda: all(each["problem"] for each in peers(site)), "each bridge's problem")
    return peers(site)


def await_state(site, state):
    wait_until(lambda: {each["state"] for each in peers(site)} == {state}, f"the bridges to be {state}")
    return peers(site)


def worker(site):
    return site.status().get("workers", {}).get("mqtt", {})


def peers(site):
    return worker(site).get("peers", [])


def await_log(site, text):
    wait_until(lambda: text in site.log_file.read_text(), f"{text!r} in the log")


def products(site, patterns):
    return list(relay.subscribe(patterns, site=site.directory, since="all", follow=False))


def await_products(site, patterns, number):
    wait_until(lambda: len(products(site, patterns)) >= number, f"{number} products in {patterns}")
    return products(site, patterns)


def publish(site, group, pairs, **details):
    with relay.Publisher(site.directory) as publisher:
        for name, data in pairs:
            publisher.send(group, name, data, **details)


def payload(*metrics, **fields):
    return Payload(metrics=metrics, **fields).SerializeToString()
