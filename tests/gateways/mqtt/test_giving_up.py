"""Failures that take minutes or hours to run their course, with a bridge in this process and short limits."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

import pytest

from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import Reason
from relay.gateways.mqtt import setup
from relay.gateways.mqtt.bridge import Bridge
from relay.gateways.mqtt.inflow import Arrival, Inflow
from relay.gateways.mqtt.standing import BridgeStanding
from relay.local.inlet import Inlet
from tests.gateways.mqtt.brokers import NUMBERS, bridge, products, publish, worker
from tests.gateways.mqtt.web import notification, serving


@pytest.fixture
def run_bridge(hub, monkeypatch):
    """Starts a bridge, and returns the list that its reports go to."""
    monkeypatch.setattr(limits, "MQTT_REDIAL_WAIT", 0.01)
    stopping, reports = threading.Event(), []

    def run(broker, standing):
        with ExitStack() as stack:
            Bridge(SimpleNamespace(site=hub.site, may_export=bool), broker, standing, stack).run(
                stopping.is_set
            )

    def start(**table):
        [broker] = setup.parse({"brokers": [table | {"name": f"b{next(NUMBERS)}"}]}, hub.directory)
        standing = BridgeStanding(broker, lambda *report: reports.append(report[:2]))
        ends.callback(threads.submit(run, broker, standing).result)
        wait_until(lambda: standing.is_up, "the bridge")
        return reports

    with ThreadPoolExecutor() as threads, ExitStack() as ends:
        yield start
        stopping.set()


def test_a_message_that_keeps_ending_connections_is_given_up_alone(run_bridge, hub, broker, group, stem):
    class Squeamish(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", broker.port)) as far, suppress(ConnectionError):
                other = {self.request: far, far: self.request}
                while (data := (source := select(other, [], [])[0][0]).recv(65536)) and b"poison" not in data:
                    other[source].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Squeamish) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        reports = run_bridge(url=f"mqtt://127.0.0.1:{proxy.server_address[1]}", send=group)
        probe = broker.probe(f"{stem}/#")
        publish(hub, group, [("before", b"1"), ("bad", b"poison"), ("after", b"2")])
        wait_until(lambda: (f"{stem}/after", b"2") in probe.seen(), "the next")
        assert list(dict(probe.seen()).values()) == [b"1", b"2"]
        proxy.shutdown()
    [(reason, detail)] = [each for each in reports if "hangs up" in each[1]]
    assert reason == Reason.GAP and f"{stem}/bad " in detail


@pytest.mark.parametrize("limit", ["WIS2_SILENCE", "WIS2_DOWNLOAD_TIME"])
def test_a_download_that_hangs_is_tried_again_and_then_named(run_bridge, broker, group, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0.05)
    monkeypatch.setattr(limits, "WIS2_RETRY_PAUSES", (0,))
    with serving() as server:
        server.answers["/x"] = [release := threading.Event(), release, b"late"]
        feed = {"topic": group, "group": group, "hosts": [server.address]}
        reports = run_bridge(url=broker.url, wis2_receive=[feed])
        broker.probe().publish(group, notification("x", b"late", f"{server.url}/x"))
        wait_until(lambda: len(reports) == 2, "both tries")
        release.set()
    assert [reason for reason, _ in reports] == [Reason.BROKEN_PROMISE, Reason.GAP]
    assert "'x' was not taken in: the download took too long" in reports[1][1]


def test_a_spool_that_fills_midway_loses_and_repeats_nothing(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "MQTT_RETRY", 0.05)
    site = sandbox.site("full", queue_size="4MB", spool_size="1MB")
    site.join(sandbox.site("absent").invite("full", publish="wx"))
    site.start()
    values = [bytes([number % 2]) * limits.CHUNK_BYTES for number in range(32)]
    inflow = Inflow(site.site, "absent", pytest.fail, lambda: None)
    inflow.add([Arrival("wx", "valve", each) for each in values], 7)
    wait_until(lambda: inflow.advance(lambda: None) or inflow.problem, "the spool to fill")
    assert "spool is full" in inflow.problem
    site.configure(spool_size="100MB")
    assert wait_until(lambda: inflow.advance(lambda: None), "the acknowledgement") == [7]
    inflow.close()
    assert site.count() == len(values)
    assert products(site, "wx")[-1].data == values[-1]


class Relaying(Inlet):
    """As when products come from a peer, a full spool does not refuse it."""

    def _is_relaying(self):
        return True


def test_a_full_spool_holds_up_only_what_comes_in(sandbox, broker, group, stem):
    site, absent = sandbox.site("full", queue_size="4MB", spool_size="1MB"), sandbox.site("absent")
    site.join(absent.invite("full", publish=f"{group}.*", may_export=True))
    bridge(site, {"url": broker.url, "receive": f"{group}.in", "send": f"{group}.out", "network": "absent"})
    probe, values = broker.probe(f"{stem}/out/#"), [bytes([number % 2]) * 250_000 for number in range(200)]
    for value in values:
        probe.publish(f"{stem}/in/valve", value)
    wait_until(lambda: "spool is full" in str(worker(site)["problems"]), "the spool to fill")
    wait_until(lambda: worker(site)["peers"][0]["bytes_received"] >= 250_000 * len(values), "all to be read")
    with Relaying(site.directory, network="absent") as inlet:
        for number in range(50):  # More than the broker takes without answering.
            inlet.send(f"{group}.out", str(number), b"")
    probe.expect(50)
    site.configure(spool_size="100MB")
    probe.publish(f"{stem}/in/end", b"")
    wait_until(lambda: products(site, f"{group}.in")[-1].name == "end", "the rest", interval=0.1)
    assert [each.data for each in products(site, f"{group}.in")] == [*values, b""]
