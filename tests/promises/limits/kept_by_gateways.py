"""Bounds on what gateways have under way. At each, they wait, and all still arrives."""

import base64
import gzip
import json
import threading
from contextlib import closing
from io import BytesIO
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock, patch

from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import Reason
from relay.gateways.ldm.client import open_body
from relay.gateways.ldm.intake import Intake
from relay.gateways.ldm.line import Line
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.gateways.mqtt import setup as mqtt_setup
from relay.gateways.mqtt.connection import Connection, Letter
from relay.gateways.mqtt.inflow import Arrival, Inflow
from relay.gateways.mqtt.mirror import Mirror
from relay.gateways.mqtt.outflow import Outflow
from relay.gateways.mqtt.state import State
from relay.gateways.mqtt.wis2 import notifications
from relay.gateways.mqtt.wis2.downloads import Downloads
from relay.gateways.mqtt.wis2.fetching import Fetch
from relay.gateways.mqtt.wis2.setup import Dataset
from relay.local.inlet import Inlet
from relay.site.publisher import Publisher
from relay.subscriptions.feedtypes import EXP
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import parse_patterns
from tests.gateways.mqtt import web
from tests.gateways.mqtt.test_sparkplug import Follower
from tests.pqact.acting import made
from tests.promises.limits.rows import ID, NAMES, bound
from tests.promises.limits.small_site import new_site, publish, stored
from tests.promises.limits.typed_input import wis2_broker


def without_a_daemon():
    return patch.object(Inlet, "_become_writer", Publisher._become_writer)


# LDM


@bound("LDM_MEMORY_BYTES", 1_000)
def body_in_memory(directory):
    with open_body(2_000, directory) as body:
        return body.write(bytes(2_000)) * isinstance(body, BytesIO)


@bound("LDM_OPEN_BATCHES", 3)
def groups_gathered(directory):
    most = 0
    with (
        without_a_daemon(),
        Intake(SimpleNamespace(site=(site := new_site(directory)))) as intake,
        intake._lock,
    ):
        for name in NAMES:
            intake.send(f"wx.{name}", name, b"x")
            most = max(most, len(intake._open), len(intake._courier._waiting))
    assert sorted(each.name for each in stored(site)) == sorted(NAMES)
    return most


@bound("UNDELIVERED_BYTES", 30_000, slack=11_000)
def waiting_for_a_slow_program(directory):
    line = Line(parse_subscription("*"), Sorter(load_table()), directory, None)

    def feed():
        for name in NAMES:
            info = Info(0, ID, b"", EXP, 0, name.encode(), 10_000)
            assert line.wants(info)
            line.take(info, bytes(10_000), b"upstream")

    (feeder := threading.Thread(target=feed, daemon=True)).start()
    wait_until(lambda: line.clear_wakeup() or not feeder.is_alive(), "the feed to wait", interval=0.001)
    most, names = line._weight, []
    wait_until(
        lambda: names.extend(each.name for _, each in line.hand_out()) or names == NAMES,
        "all",
        interval=0.001,
    )
    return most


# MQTT


@bound("MQTT_GATHERED", 10)
def gathered_for_the_queue(directory):
    most = 0
    with (
        without_a_daemon(),
        closing(Inflow(site := new_site(directory), None, Mock(), lambda: None)) as inflow,
    ):
        for name in NAMES:
            wait_until(lambda: not inflow.is_busy or inflow.advance(list), "room", interval=0.001)
            inflow.add([Arrival("wx", name, b"x")])
            most = max(most, len(inflow._arrivals))
        wait_until(lambda: inflow.advance(list) or inflow.is_settled, "all", interval=0.001)
    assert [each.name for each in stored(site)] == NAMES
    return most


@bound("MQTT_UNACKNOWLEDGED", 5)
def sent_to_a_slow_broker(directory):
    publish(site := new_site(directory), (("wx", name, bytes(100)) for name in NAMES))
    with patch.object(Connection, "_dial"):
        connection = Connection(Mock(username=None, password=None), "client", None, list)
    topics, mids, most = [], count(1), 0
    connection.publish = lambda letter: topics.append(letter.topic) or next(mids)
    with closing(Outflow(Mock(site=site), Mock())) as outflow:
        outflow.follow("out", parse_subscription("*"), bool, lambda each: [Letter(each.name, each.data)])
        while topics != NAMES:
            while outflow.send(connection) == [(None, 0.0)]:
                pass
            assert outflow._flying
            most = max(most, len(outflow._flying))
            connection.receipts = {mid: Mock(is_failure=False) for *_, mid in outflow._flying}
            outflow.settle(connection)
    return most


@bound("MQTT_UNACKNOWLEDGED_BYTES", 500, slack=100)
def bytes_sent_to_a_slow_broker(directory):
    return 100 * sent_to_a_slow_broker(directory)


@bound("MQTT_NEIGHBOURS", 5)
def other_bridges(directory):
    """What came through one that is not known is only sent to the broker again."""
    [broker] = mqtt_setup.parse({"brokers": [{"url": "mqtt://127.0.0.1", "send": "wx"}]}, directory)
    mirror = Mirror(new_site(directory), broker, "client")
    for name in NAMES:
        with patch("relay.gateways.mqtt.marks.property_in", return_value=name.encode()):
            assert mirror.arrivals(Mock(topic=mirror.roll + name)) == []
    assert list(mirror.letters(made("name")))
    return len(mirror._neighbours)


@bound("SPARKPLUG_PROPERTIES", 5)
def properties_of_a_metric(directory):
    given = {"keys": [name.encode() for name in NAMES], "values": [{"type": 3, "as_int": 1}] * len(NAMES)}
    with closing((follow := Follower(directory)).state):
        assert follow("NBIRTH", {"name": b"a", "type": 3, "as_int": 7, "properties": given}) == {
            "a": (7, False)
        }
    kept = json.loads(follow.arrivals[0].data)["properties"]
    assert list(kept) == NAMES or follow.reports == [(Reason.OVER_LIMIT, 1)]
    return len(kept)


@bound("WIS2_DOWNLOADS", 2)
@bound("WIS2_HOST_DOWNLOADS", 2)
def downloads_at_once(directory):
    most, done = 0, []
    with closing(State(directory / "state.db")) as state, patch.object(Downloads, "_try"):
        downloads = Downloads(None, wis2_broker(directory), state, Mock(), list)
        for name in NAMES:
            downloads.take("a", web.notification(name, b"x", "http://127.0.0.1/").encode())
        for _ in NAMES:
            downloads.advance()
            most = max(most, len(downloads._active))
            for attempt in downloads._active.values():
                attempt.is_over = True
                done.append(attempt.job.notification.properties.data_id)
        assert sorted(done) == sorted(NAMES) and not downloads.pending
    return most


def announcement():
    dataset = Dataset(parse_patterns("*"), "topic", "https://relay.example", None, "text/plain")
    [letter] = notifications.letters([dataset], made("name", b"x" * 2_000))
    assert notifications.read(letter.payload).link.length == 2_000
    return letter.payload


@bound("WIS2_INLINE_BYTES", 1_000)
def announced_inline(_):
    return len(json.loads(announcement())["properties"].get("content", {}).get("value", ""))


@bound("WIS2_NOTIFICATION_BYTES", 1_000)
def announcement_size(_):
    return len(announcement())


@bound("WIS2_UNPACKED_BYTES", 1_000)
def unpacked_inline(directory):
    """More is downloaded instead."""
    data = bytes(limits.MIB // 2)
    content = {"encoding": "gzip", "size": len(data), "value": base64.b64encode(gzip.compress(data)).decode()}
    with web.serving() as server:
        server.answers["/"] = [data]
        notice = notifications.read(web.notification("a", data, server.url, content=content).encode())
        Fetch(wis2_broker(directory, server.address).feeds[0], notice).write_to(file := BytesIO())
    assert file.getvalue() == data
    return 0 if server.asked else len(data)
