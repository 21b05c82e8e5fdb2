import json
import os
import signal
import time
from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from paho.mqtt.client import MQTTv5

from relay.demo.sandbox import wait_until
from relay.gateways.mqtt import setup
from relay.gateways.mqtt.marks import MarkProperty
from relay.gateways.mqtt.mirror import Mirror
from relay.product import keyed_id
from tests.gateways.mqtt.brokers import (
    await_log,
    await_products,
    await_state,
    bridge,
    payload,
    peers,
    products,
    publish,
    worker,
)

ODD_NAMES = ["a/b", "+", "#", "$SYS", "nul\0", "caf\udce9", "%2F", "", "line\nbreak", "\uffff", "雷 雨"]


def pairs(found):
    return [(each.name, each.data) for each in found]


def numbered(start, stop):
    return [(str(number), b"%d" % number) for number in range(start, stop)]


@pytest.fixture(scope="module")
def stranger(mqtt_sandbox):
    """It shares no network with `site`."""
    stranger = mqtt_sandbox.site("stranger")
    yield stranger
    stranger.stop()


def test_only_chosen_groups_become_topics_and_the_latest_is_retained(site, broker, group, stem):
    bridge(site, {"url": broker.url, "send": f"{group}.*,!{group}.private"})
    probe = broker.probe(f"{stem}/#")
    publish(site, f"{group}.private", [("valve", b"secret")])
    values = [b"on", b"off", b"on", b"shut"]
    publish(site, f"{group}.a+b", [("valve", each) for each in values])
    assert probe.expect(4) == [(f"{stem}/a%2Bb/valve", each) for each in values]
    assert {message.qos for message in probe.messages} == {1}
    assert broker.retained(f"{stem}/#") == {f"{stem}/a%2Bb/valve": b"shut"}


def test_a_late_product_is_sent_but_not_retained(site, broker, group, tmp_path):
    publish(site, group, [("image", b"old")])
    [product] = products(site, group)
    [table] = setup.parse({"brokers": [{"url": broker.url, "send": group}]}, tmp_path)
    mirror = Mirror(site.site, table, "client")
    [timely], [late] = mirror.letters(product), mirror.letters(replace(product, late=True))
    [relayed] = mirror.letters(replace(product, attributes=json.loads(late.mark)["attributes"]))
    assert [each.retain for each in (timely, late, relayed)] == [True, False, False]


def test_topics_become_products_and_do_not_go_back(site, broker, group, stem):
    sensor = broker.probe(f"{stem}/#")
    sensor.publish(f"{stem}/Hall 1/door", b"shut", retain=True)
    bridge(site, {"url": broker.url, "send": f"{group}.*", "receive": f"{group}.*,!{group}.noise"})
    sensor.publish(f"{stem}/noise/hum", b"1")
    for value in (b"open", b"open", b"shut"):
        sensor.publish(f"{stem}/Hall 1/door", value)
    found = await_products(site, f"{group}.*", 3)
    assert pairs(found) == [("door", b"shut"), ("door", b"open"), ("door", b"shut")]
    assert {each.group for each in found} == {f"{group}.hall+201"}
    publish(site, f"{group}.own", [("last", b"!")])
    assert sensor.expect(6)[5:] == [(f"{stem}/own/last", b"!")]


def test_products_cross_a_broker_as_they_left(site, stranger, broker, group):
    bridge(stranger, {"url": broker.url, "receive": group})
    bridge(site, {"url": broker.url, "send": group})
    sent = [(name, os.urandom(9)) for name in ODD_NAMES] + [("empty", b""), ("large", os.urandom(600_000))]
    sent += [("valve", b"on"), ("valve", b"off"), ("valve", b"on")]
    publish(site, group, sent, created=1.5e9, attributes={"unit": "\x7f°C", "level": 3})
    found = await_products(stranger, group, len(sent))
    assert pairs(found) == sent
    assert [(each.id, each.created) for each in found] == [(each.id, 1.5e9) for each in products(site, group)]
    assert found[0].attributes.items() >= {"unit": "\x7f°C", "level": 3}.items()


def test_two_linked_sites_on_one_broker_have_each_product_once(site, member, broker, group, stem):
    table = {"url": broker.url, "send": group, "receive": group}
    bridge(site, table)
    bridge(member, table | {"url": f"mqtt://localhost:{broker.port}"})
    wait_until(member.linked, "the link")
    probe = broker.probe(f"{stem}/#")
    flips = [("valve", b"on"), ("valve", b"off")] * 10
    publish(site, group, flips)
    probe.expect(len(flips))
    probe.publish(f"{stem}/sensor", b"1")
    for each in (site, member):
        await_products(each, group, len(flips) + 1)
    for each in (site, member):  # Whatever a bridge would still send comes before this.
        publish(each, group, [(each.name, b"")])
    wait_until(lambda: {f"{stem}/bridged", f"{stem}/member"} <= dict(probe.seen()).keys(), "both ends")
    probe.publish(f"{stem}/end", b"")
    for each in (site, member):
        wait_until(lambda each=each: "end" in dict(pairs(products(each, group))), "the end")
        found = pairs(products(each, group))
        assert [pair for pair in found if pair[0] == "valve"] == flips
        assert len(found) == len(flips) + 4
    assert probe.seen().count((f"{stem}/sensor", b"1")) == 1


def test_a_product_with_a_key_is_one_product_by_any_number_of_bridges(site, stranger, broker, group, stem):
    there, back = {"url": broker.url}, {"url": broker.url, "prefix": "far"}
    bridge(stranger, there | {"receive": group}, back | {"send": group})
    bridge(site, there | {"send": group}, back | {"receive": group})
    publish(site, group, [("valve", b"on")], key=b"its own key")
    [copy], [original] = await_products(stranger, group, 1), products(site, group)
    assert (copy.attributes["mqtt_id"], copy.origin) == (original.id, "stranger")
    publish(stranger, group, [("end", b"")])
    assert pairs(await_products(site, group, 2)) == [("valve", b"on"), ("end", b"")]


def send_marked(probe, topic, data, product_id, created):
    mark = json.dumps({"id": product_id, "created": created, "via": "far"}).encode()
    probe.publish(topic, data, properties=MarkProperty(mark))


def test_a_chosen_id_hides_no_product_of_a_peer_or_another_group(site, member, broker, group, stem):
    bridge(site, {"url": broker.url, "receive": f"{group}.*"})
    probe, coming = broker.probe(protocol=MQTTv5), keyed_id(f"{group}.real".encode(), b"next").hex()
    send_marked(probe, f"{stem}/real/warning", b"forged", coming, time.time())
    await_products(site, f"{group}.real", 1)
    publish(member, f"{group}.real", [("warning", b"tornado")], key=b"next")
    if not member.process:
        member.start()
    assert await_products(site, f"{group}.real", 2)[1].id == coming
    send_marked(probe, f"{stem}/other/warning", b"forged", coming, time.time())
    assert await_products(site, f"{group}.other", 1)[0].id != coming


def test_an_id_that_its_origin_uses_again_a_day_later_is_no_copy(site, broker, group, stem):
    publish(site, group, [("valve", b"on"), ("valve", b"off")], created=1.5e9)
    bridge(site, {"url": broker.url, "receive": group})
    probe, first = broker.probe(protocol=MQTTv5), products(site, group)[0]
    for created in (1.5e9, 1.5e9 + 86400):
        send_marked(probe, f"{stem}/valve", b"on", first.id, created)
    assert [each.created for each in await_products(site, group, 3)[2:]] == [1.5e9 + 86400]


def test_a_ring_of_brokers_carries_a_message_round_once(site, stranger, broker, new_broker, group, stem):
    second = new_broker()
    for each in (site, stranger):
        table = {"client_id": each.name, "send": group, "receive": group}  # The same id on both brokers.
        bridge(each, *(table | {"url": one.url} for one in (broker, second)))
    near, far = broker.probe(f"{stem}/#"), second.probe(f"{stem}/#")
    near.publish(f"{stem}/sensor", b"1")
    far.expect(1)
    far.publish(f"{stem}/end", b"")
    wait_until(lambda: (f"{stem}/end", b"") in near.seen(), "the end")
    assert near.seen().count((f"{stem}/sensor", b"1")) == 1
    for each in (site, stranger):
        assert pairs(await_products(each, group, 2)) == [("sensor", b"1"), ("end", b"")]


def test_nothing_leaves_without_the_right_to_export(site, stranger, member, broker, group, stem):
    bridge(site, {"url": broker.url, "receive": "nothing"})
    stranger.join(site.invite("stranger", read=group))
    bridge(stranger, {"url": broker.url, "send": f"{group},{group}.*"})
    probe = broker.probe(f"{stem}/#")
    publish(site, group, [("restricted", b"1")])
    await_log(stranger, f"does not let {group} leave")
    probe.catch_up()
    assert probe.seen() == []


def test_what_the_site_may_not_publish_is_named_and_holds_up_nothing(member, broker, group, stem):
    bridge(member, {"url": broker.url, "receive": f"{group},forbidden", "max_size": "1KB"})
    probe = broker.probe()
    probe.publish("relay/forbidden/x", b"1", wait=False)
    probe.publish(f"{stem}/large", bytes(1001), wait=False)
    probe.publish(f"{stem}/{'n' * 9000}", b"1", wait=False)
    probe.publish(f"{stem}/good", b"1")
    assert pairs(await_products(member, group, 1)) == [("good", b"1")]
    wait_until(lambda: {"no-right", "too-big", "over-limit"} <= worker(member)["refusals"].keys(), "reasons")


def test_products_enter_only_the_chosen_network(member, site, broker, group, stem):
    table = {"name": "chosen", "url": broker.url, "receive": group}
    bridge(member, table | {"network": "mistyped"})
    broker.probe().publish(f"{stem}/private", b"1")
    wait_until(lambda: "mistyped" in str(worker(member)["problems"]), "the problem")
    bridge(member, table | {"network": "member"})
    await_products(member, group, 1)
    publish(member, group, [("shared", b"2")])
    assert pairs(await_products(site, group, 1)) == [("shared", b"2")]


def test_an_outage_and_a_killed_broker_lose_nothing(site, new_broker, group, stem):
    broker = new_broker("persistence true")
    bridge(site, {"url": broker.url, "send": group})
    broker.probe(f"{stem}/#", name="watcher")
    broker.stop()
    wait_until(lambda: "cannot be reached" in await_state(site, "down")[0]["problem"], "the reason")
    publish(site, group, numbered(0, 100))
    broker.start()
    first = broker.probe(name="watcher")
    first.expect(100)
    broker.process.send_signal(signal.SIGSTOP)
    before = peers(site)[0]["bytes_sent"]
    publish(site, group, numbered(100, 200))
    wait_until(lambda: peers(site)[0]["bytes_sent"] > before, "unacknowledged messages")
    broker.stop(signal.SIGKILL)
    second = broker.start().probe(name="watcher")
    wait_until(lambda: (f"{stem}/199", b"199") in second.seen(), "the rest")
    assert list(dict(first.seen() + second.seen()).values()) == [data for _, data in numbered(0, 200)]


def test_a_killed_site_loses_nothing_either_way_and_leaves_its_will(site, new_broker, group, stem):
    broker = new_broker()
    bridge(site, {"url": broker.url, "client_id": "campus", "send": f"{group}.out", "receive": f"{group}.in"})
    probe, roll = broker.probe(f"{stem}/out/#"), broker.probe("relay/$bridges/campus")
    for name, data in numbered(0, 50):
        probe.publish(f"{stem}/in/{name}", data)
    broker.process.send_signal(signal.SIGSTOP)
    publish(site, f"{group}.out", numbered(0, 50))
    wait_until(lambda: (peers(site)[0]["lag"] or 0) > 0.7, "a chance to save the cursor too early")
    pid = worker(site)["pid"]
    os.kill(pid, signal.SIGKILL)
    site.stop(signal.SIGKILL)
    broker.process.send_signal(signal.SIGCONT)
    roll.expect(2)
    for name, data in numbered(50, 100):
        probe.publish(f"{stem}/in/{name}", data)
    site.start()
    assert pairs(await_products(site, f"{group}.in", 100)) == numbered(0, 100)
    wait_until(lambda: len(dict(probe.seen())) == 50, "all that was published")
    assert [data for _, data in roll.expect(3)] == [b"online", b"offline", b"online"]


def test_a_message_is_acknowledged_only_once_the_queue_has_it(site, new_broker, group, stem):
    broker = new_broker("log_type all")
    table = {"url": broker.url, "client_id": "campus", "receive": group, "birth": False}
    bridge(site, table | {"sparkplug": "plant", "sparkplug_rebirth": True})
    probe, pid = broker.probe("spBv1.0/+/NCMD/+"), worker(site)["pid"]
    with ExitStack() as stack:
        site.process.send_signal(signal.SIGSTOP)
        stack.callback(site.process.send_signal, signal.SIGCONT)
        probe.publish(f"{stem}/warning", b"tornado")
        for number in (1, 2):  # Its requests for a rebirth show that the bridge has read this far.
            probe.publish(f"spBv1.0/g/NDATA/{number}", payload({"alias": 1}), qos=0)
            probe.expect(number)
        os.kill(pid, signal.SIGKILL)
        assert "PUBACK from campus" not in broker.log
    wait_until(lambda: "PUBACK from campus" in broker.log, "the new worker's acknowledgement")
    assert pairs(products(site, group)) == [("warning", b"tornado")]


def test_a_clean_restart_repeats_nothing(site, broker, group, stem):
    bridge(site, {"url": broker.url, "send": group})
    probe = broker.probe(f"{stem}/#")
    publish(site, group, numbered(0, 30))
    probe.expect(30)
    site.stop()
    publish(site, group, numbered(30, 40))
    site.start()
    assert [data for _, data in probe.expect(40)] == [data for _, data in numbered(0, 40)]


@pytest.mark.parametrize("limit", ["max_packet_size 2000", "message_size_limit 2000", "max_size"])
def test_a_product_over_the_limit_is_named_and_passed_over(site, new_broker, group, stem, limit):
    broker = new_broker(*[limit] * (limit != "max_size"))
    bridge(site, {"url": broker.url, "send": group, "max_size": "2KB" if limit == "max_size" else "1MB"})
    probe = broker.probe(f"{stem}/#")
    name = f"large-{time.time_ns()}"
    publish(site, group, [("wordy", b"")], attributes={f"{n:🌪<256}": "🌪" * 256 for n in range(16)})
    publish(site, group, [("before", b"1"), (name, bytes(3000)), ("after", b"2")])
    wait_until(lambda: name in worker(site)["refusals"].get("too-big", {}).get("detail", ""), "the reason")
    wait_until(lambda: len(dict(probe.seen())) == 2, "the others")
    assert dict(probe.seen()) == {f"{stem}/before": b"1", f"{stem}/after": b"2"}


def test_a_reload_spares_the_brokers_that_it_does_not_change(site, broker, new_broker, group, stem):
    second = new_broker("log_type all")
    kept = {"name": "kept", "url": broker.url, "send": group}
    changed = {"name": "changed", "url": second.url, "receive": f"{group}.a"}
    since = bridge(site, kept, changed)[0]["since"]
    bridge(site, kept, changed | {"receive": f"{group}.b"})
    wait_until(lambda: "UNSUBSCRIBE" in second.log and f"{stem}/b/#" in second.log, "the new subscription")
    second.probe().publish(f"{stem}/b/x", b"1")
    await_products(site, f"{group}.b", 1)
    assert peers(site)[0]["since"] == since
