import json
import signal
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relay
from relay.demo.sandbox import wait_until
from relay.errors import Reason, Refusal
from relay.gateways.mqtt.setup import Sparkplug
from relay.gateways.mqtt.sparkplug.host import Host
from relay.gateways.mqtt.sparkplug.payloads import Payload
from relay.gateways.mqtt.sparkplug.plant import Plant
from relay.gateways.mqtt.state import State
from tests.gateways.mqtt.brokers import await_log, await_state, bridge, outside, payload, products

BOILER = {
    "Water/Temperature": 21.3,
    "Offset": -5,
    "Lit": False,
    "Note": None,
    "Serviced": 1_577_836_800_000,
    "Curve": [-1, 2],
    "Valves": [True, False, True],
    "Labels": ["a", ""],
}
NOW = 1.8e9


def state(site, group):
    latest = relay.subscribe(group, site=site.directory, latest=True, follow=False)
    readings = {each.name: json.loads(each.data) for each in latest}
    return {name: (each["value"], each["stale"]) for name, each in readings.items()}


def await_values(site, group, values, stale):
    wanted = {name: (value, stale) for name, value in values.items()}
    wait_until(lambda: state(site, group).items() >= wanted.items(), f"{wanted}")


@contextmanager
def edge_node(broker):
    command = [outside("pysparkplug", "python"), "-I", Path(__file__).with_name("edge_node.py")]
    with subprocess.Popen([*command, str(broker.port)], stdin=subprocess.PIPE, bufsize=0) as node:
        try:
            yield node
        finally:
            node.kill()


def test_a_pysparkplug_node_is_followed_from_birth_to_death(site, new_broker, group):
    broker = new_broker()
    bridge(site, {"url": broker.url, "sparkplug": group})
    commands = broker.probe("spBv1.0/+/NCMD/#", "relay/#")
    line, boiler = f"{group}.plant+20a.line+2e1", f"{group}.plant+20a.line+2e1.boiler"
    with edge_node(broker) as node:
        await_values(site, boiler, BOILER, stale=False)
        assert state(site, line) == {"Uptime": (2**63 + 1, False), "bdSeq": (0, False)}
        node.stdin.write(b"data\n")
        wait_until(lambda: len(products(site, boiler)) == len(BOILER) + 3, "the data")
        lit = [json.loads(each.data)["value"] for each in products(site, boiler) if each.name == "Lit"]
        assert lit == [False, True, False]
        site.stop(signal.SIGKILL)
        site.start()
        await_state(site, "up")
        assert state(site, boiler)["Offset"] == (-7, False)
    await_values(site, boiler, BOILER | {"Offset": -7}, stale=True)
    await_values(site, line, {"Uptime": 2**63 + 1}, stale=True)
    with edge_node(broker) as node:
        await_values(site, boiler, BOILER, stale=False)
        node.stdin.write(b"unplug\n")
        await_values(site, boiler, BOILER, stale=True)
        assert state(site, line)["Uptime"] == (2**63 + 1, False)
        node.stdin.write(b"leave\n")
        await_values(site, line, {"Uptime": 2**63 + 1}, stale=True)
    assert commands.seen() == []


def test_a_broker_that_lost_its_sessions_makes_values_stale(site, new_broker, group):
    broker = new_broker()
    bridge(site, {"url": broker.url, "sparkplug": group, "sparkplug_groups": ["g"]})
    for each in ("unwanted", "g"):
        broker.probe().publish(f"spBv1.0/{each}/NBIRTH/n", payload(level(name=b"level", type=3, as_int=4)))
    await_values(site, f"{group}.g.n", {"level": 4}, stale=False)
    assert not products(site, f"{group}.unwanted.*")
    broker.stop(signal.SIGKILL)
    broker.start()
    await_values(site, f"{group}.g.n", {"level": 4}, stale=True)
    await_log(site, "has forgotten this bridge's session")


def level(**fields):
    return {"alias": 7} | fields


def session(number):
    return {"name": b"bdSeq", "type": 4, "as_long": number}


class Follower:
    def __init__(self, path, rebirth=False):
        self.path, self.reports, self.rebirth, self.only = path / "state.db", [], rebirth, ()
        self.open()

    def open(self):
        self.state = State(self.path)
        report = lambda reason, _, count: self.reports.append((reason, count))  # noqa: E731
        self.host = Host(Sparkplug("p", self.only, self.rebirth), Plant(self.state), report)

    def restart(self):
        self.host.plant.save()
        self.state.commit()
        self.state.close()
        self.open()

    def __call__(self, kind, *metrics, device=None, **fields):
        topic = f"spBv1.0/g/{kind}/n" + (f"/{device}" if device else "")
        self.arrivals = self.host.arrivals(topic, payload(*metrics, **fields), NOW)
        readings = {each.name: json.loads(each.data) for each in self.arrivals if each.name != "bdSeq"}
        return {name: (each["value"], each["stale"]) for name, each in readings.items()}


@pytest.fixture
def follow(tmp_path):
    follow = Follower(tmp_path)
    follow("NBIRTH", session(5), level(name=b"level", type=2, as_int=1), seq=0, timestamp=1000)
    return follow


def test_aliases_types_and_the_session_survive_a_restart(follow):
    follow.restart()
    assert follow("NDATA", level(as_int=2**32 - 3), seq=1) == {"level": (-3, False)}
    follow.restart()
    assert follow("NDEATH", session(4)) == {}
    assert follow("NDEATH", session(6), timestamp=999) == {}
    assert follow("NDEATH", session(5)) == {"level": (-3, True)}
    assert follow.reports == []


def test_an_alias_means_nothing_after_a_death(follow):
    follow("NDEATH", session(5))
    assert follow("NDATA", level(as_int=2), {"name": b"flow", "as_double": 0.5}) == {"flow": (0.5, False)}
    assert follow.reports == [(Reason.STRANGER, 1)]
    assert follow.host.requests == []


def test_a_rebirth_is_asked_for_once_if_configured(tmp_path):
    follow = Follower(tmp_path, rebirth=True)
    for _ in range(3):
        follow("DDATA", level(as_int=2), device="d")
    [request] = follow.host.requests
    [metric] = Payload.FromString(request.payload).metrics
    assert (request.topic, metric.name, metric.as_boolean) == (
        "spBv1.0/g/NCMD/n",
        b"Node Control/Rebirth",
        True,
    )


def test_with_rebirths_values_are_stale_after_an_absence_until_the_node_answers(follow):
    follow.rebirth = True
    follow.restart()
    assert {json.loads(each.data)["stale"] for each in follow.host.reconnect(NOW, resumed=True)} == {True}
    assert len(follow.host.requests) == 1
    assert follow("NDATA", level(as_int=2)) == {"level": (2, False)}


def test_a_group_that_is_no_longer_followed_goes_stale_and_is_left_alone(follow):
    follow.only = ("other",)
    follow.restart()
    assert {json.loads(each.data)["stale"] for each in follow.host.reconnect(NOW, resumed=True)} == {True}
    follow.rebirth = True
    follow.restart()
    follow.host.reconnect(NOW, resumed=True)
    assert (follow("NDATA", level(as_int=2)), follow.host.requests) == ({}, [])


def test_missed_messages_are_counted(follow):
    for seq in (1, 254, 255, 0, 1):
        follow("NDATA", level(as_int=seq), seq=seq)
    assert follow.reports == [(Reason.GAP, 252)]


def test_a_birth_makes_stale_only_what_is_gone(follow):
    follow("DBIRTH", {"name": b"rpm", "alias": 8, "type": 3, "as_int": 9}, device="pump")
    other = level(name=b"other", type=3, as_int=2)
    assert follow("NBIRTH", session(5), other) == {"other": (2, False), "level": (1, True)}
    assert follow("NDATA", level(as_int=3)) == {"other": (3, False)}
    assert follow("NBIRTH", session(6), other)["rpm"] == (9, True)


def test_history_is_kept_apart_and_time_never_runs_back(follow):
    follow("NDATA", level(as_int=8, historical=True, timestamp=500))
    assert [(each.group, each.created) for each in follow.arrivals] == [("p-history.g.n", 0.5)]
    assert follow("NDEATH", session(5)) == {"level": (1, True)}
    follow("NBIRTH", level(name=b"level", type=2, as_int=1), timestamp=1000)
    assert follow.arrivals[0].created == NOW


def test_templates_tables_and_properties(follow):
    table = {"columns": [b"a"], "types": [1], "rows": [{"cells": [{"as_int": 255}]}]}
    unit = {"keys": [b"engUnit"], "values": [{"type": 12, "as_text": b"\xb0C"}]}
    members = [{"name": b"heat", "type": 9, "as_float": float("nan"), "properties": unit}]
    assert follow(
        "DBIRTH",
        {"name": b"Motor", "type": 19, "as_template": {"members": members, "is_definition": True}},
        {"name": b"m1", "alias": 9, "type": 19, "as_template": {"members": members}},
        {"name": b"log", "type": 16, "as_table": table},
        {"name": b"curve", "type": 30, "as_bytes": struct.pack("<2f", 0.1, 3)},
        {"name": b"torn", "type": 30, "as_bytes": b"abc"},
        device="d",
    ) == {
        "m1/heat": ("NaN", False),
        "log": ({"columns": ["a"], "rows": [[-1]]}, False),
        "curve": ([0.1, 3], False),
    }
    assert follow.reports == [(Reason.MALFORMED, 1)]
    follow("DDATA", {"alias": 9, "as_template": {"members": [{"name": b"heat", "as_float": 2}]}}, device="d")
    reading = {"value": 2, "type": "Float", "stale": False, "properties": {"engUnit": "\\xb0C"}}
    assert json.loads(follow.arrivals[0].data) == reading


def test_damaged_payloads_give_products_or_a_named_refusal(follow):
    whole = payload(session(5), level(name=b"x", type=32, as_bytes=b"\3\0\0\0\xa0"), level(as_float=1), seq=1)

    @settings(max_examples=200)
    @given(st.sampled_from(["NBIRTH", "NDATA", "NDEATH"]), st.integers(0, len(whole)), st.binary(max_size=3))
    def check(kind, at, noise):
        try:
            found = follow.host.arrivals(
                f"spBv1.0/g/{kind}/n", whole[:at] + noise + whole[at + len(noise) :], NOW
            )
        except Refusal as refusal:
            assert refusal.reason == Reason.MALFORMED
        else:
            assert all("value" in json.loads(each.data) and 0 <= each.created <= 2**35 for each in found)

    check()
