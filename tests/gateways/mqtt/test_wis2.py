import base64
import gzip
import json
import os
import shutil
import signal
import subprocess
import threading
import tomllib

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from relay import limits
from relay.demo.sandbox import wait_until
from tests.gateways.mqtt.brokers import await_log, await_products, bridge, outside, products, publish, worker
from tests.gateways.mqtt.web import notification, serving


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def topic(group):
    return f"origin/a/wis2/{group}/data/core/weather"


def subscribe(site, broker, topic, group, *servers, **settings):
    feed = {"topic": f"{topic}/#", "group": group, "hosts": [each.address for each in servers]} | settings
    bridge(site, {"url": broker.url, "wis2_receive": [feed]})
    probe = broker.probe()
    return lambda *arguments, **details: probe.publish(topic, notification(*arguments, **details))


def contents(found):
    return {each.name: each.data for each in found}


def announce(site, sandbox, broker, topic, group, **more):
    address = sandbox.free_address()
    dataset = {
        "groups": group,
        "topic": topic,
        "web_url": f"http://{address}",
        "metadata_id": "urn:wmo:md:x:y",
    }
    bridge(site, {"url": broker.url, "wis2_send": [dataset]} | more, web={"listen": address, "public": group})
    await_log(site, f"http://{address}")
    return address


def test_pywis_pubsub_validates_downloads_and_verifies(
    site, mqtt_sandbox, new_broker, shared, topic, group, tmp_path
):
    broker = new_broker("log_type all")
    schema = tmp_path / ".pywis-pubsub/wis2-notification-message/wis2-notification-message-bundled.json"
    schema.parent.mkdir(parents=True)
    shutil.copy(shared / "wis2/notification-schema.json", schema)
    storage = {"type": "fs", "options": {"basedir": str(tmp_path / "out")}}
    config = {"broker": broker.url, "subscribe_topics": [topic], "storage": storage}
    (tmp_path / "config").write_text(json.dumps(config | {"validate_message": True, "verify_data": True}))
    pywis, alone = outside("pywis-pubsub", "pywis-pubsub"), {"env": {"HOME": str(tmp_path)}, "cwd": tmp_path}
    sample = next(each for each in sorted((shared / "products").rglob("*")) if each.stat().st_size > 300_000)
    sent = [(sample.name, sample.read_bytes()), ("..", b"TORNADO WARNING\r\r\n")]
    with subprocess.Popen([pywis, "subscribe", "--config", "config", "--download"], **alone) as client:
        try:
            announce(site, mqtt_sandbox, broker, topic, group)
            wait_until(lambda: "SUBACK to pywis" in broker.log, "pywis-pubsub to subscribe")
            probe = broker.probe(topic)
            publish(site, group, sent)
            saved = lambda: {each.read_bytes() for each in (tmp_path / "out").glob(f"{group}/*/*")}  # noqa: E731
            wait_until(lambda: saved() == {data for _, data in sent}, "the downloads")
        finally:
            client.kill()
    (tmp_path / "message").write_bytes(probe.expect(2)[0][1])
    report = subprocess.check_output([pywis, "wnm", "ets", "validate", "message"], text=True, **alone)
    assert '"FAILED": 0' in report
    assert "Valid message" in subprocess.check_output([pywis, "wnm", "verify", "message"], text=True, **alone)


def test_notifications_are_valid_and_come_back_once(site, mqtt_sandbox, broker, shared, topic, group):
    address = announce(site, mqtt_sandbox, broker, topic, f"{group}.*")
    [table] = site_tables(site)
    feed = {"topic": topic, "group": f"{group}.back", "hosts": [address]}
    bridge(site, table, {"url": broker.url, "wis2_receive": [feed]})
    probe = broker.probe(topic)
    sent = [
        b"",
        "雷".encode(),
        b"\xff" * 3000,
        b"\xff" * 3100,
        b"\1" * 2000,
        b"a" * 5000,
        os.urandom(700_000),
    ]
    publish(site, f"{group}.out", [("caf\udce9/" * 500, data) for data in sent])
    assert sorted(contents(await_products(site, f"{group}.back", len(sent))).values()) == sorted(sent)
    publish(site, f"{group}.out", [("last", b"last")])
    payloads = [data for _, data in probe.expect(len(sent) + 1)]
    messages = list(map(json.loads, payloads))
    assert all(each["links"][0]["href"].endswith(f"?group={group}.out") for each in messages)
    schema = json.loads((shared / "wis2/notification-schema.json").read_text())
    for message in messages:
        Draft202012Validator(schema, format_checker=FormatChecker()).validate(message)
    assert max(map(len, payloads)) <= limits.WIS2_NOTIFICATION_BYTES
    encodings = [each["properties"].get("content", {}).get("encoding") for each in messages]
    assert encodings == ["utf-8", "utf-8", "base64", None, "base64", None, None, "utf-8"]
    assert messages[-1]["properties"]["content"]["value"] == "last"


def site_tables(site):
    return tomllib.loads(site.site.config_file.read_text())["mqtt"]["brokers"]


def test_downloads_keep_to_the_hosts_and_the_size(site, broker, server, topic, group):
    with serving() as unlisted:
        notify = subscribe(site, broker, topic, group, server, max_size="1KB")
        server.answers = {"/away": [f"{unlisted.url}/x"], "/moved": ["/a%20b"], "/a%20b": [b"good"]}
        server.answers |= {"/large": [bytes(1001)], "/round": ["/round"]}
        notify("direct", b"", f"{unlisted.url}/x?token=hush")
        notify("disguised", b"", f"http://{server.address}@{unlisted.address}/x")
        notify("file", b"", f"file://{site.site.config_file}")
        packed = {"encoding": "gzip", "value": base64.b64encode(gzip.compress(bytes(1001))).decode()}
        notify("packed", bytes(1001), f"{server.url}/large", content=packed)
        for name, data in ("away", b""), ("large", bytes(1001)), ("round", b""), ("moved", b"good"):
            notify(name, data, f"{server.url}/{name}")
        for name, cause in (
            ("away", "it leads to"),
            ("large", "its data is over"),
            ("packed", "its data is over"),
        ):
            await_log(site, f"{group} '{name}' was not taken in: {cause}")
        await_log(site, f"{group} 'round' was not taken in: its link has more than")
        assert contents(await_products(site, group, 1)) == {"moved": b"good"}
        assert not unlisted.asked
    assert "hush" not in site.log_file.read_text()


def test_https_is_verified_and_not_given_up_by_a_redirect(site, broker, server, pem, topic, group):
    with serving(pem) as secure:
        secure.answers = {"/good": [b"good"], "/down": [f"{server.url}/x"]}
        subscribe(site, broker, topic, group, secure)("untrusted", b"good", f"{secure.url}/good")
        await_log(site, "certificate verify failed")
        notify = subscribe(site, broker, topic, group, secure, server, ca_file=pem)
        for name in ("down", "good"):
            notify(name, b"good", f"{secure.url}/{name}")
        await_log(site, "redirects to a link without TLS")
        assert contents(await_products(site, group, 1)) == {"good": b"good"}


def test_bad_notifications_are_named_and_inline_content_needs_no_download(site, broker, server, topic, group):
    notify, probe = subscribe(site, broker, topic, group, server), broker.probe()
    before = worker(site)["refusals"].get("malformed", {"count": 0})["count"]
    bad = [b"", b"\xff", b"[]", b"[" * 100_000, notification("\ud800", b"", server.url)]
    bad += [
        notification("x", b"", server.url, pubtime="soon"),
        notification("x", b"", server.url, rel="item"),
    ]
    for each in bad:
        probe.publish(topic, each)
    notify("deleted", b"", server.url, rel="deletion")
    packed = {"encoding": "gzip", "value": base64.b64encode(gzip.compress(b"data")).decode()}
    notify("../inline", b"data", f"{server.url}/unused", content=packed)
    [product] = await_products(site, group, 1)
    assert (product.name, product.data, round(product.created, 3)) == ("../inline", b"data", 1798876800.123)
    wait_until(
        lambda: worker(site)["refusals"].get("malformed", {}).get("count") == before + len(bad), "counts"
    )
    assert not server.asked


def test_failed_downloads_are_retried_across_a_kill(site, broker, server, topic, group):
    notify, never = subscribe(site, broker, topic, group, server), threading.Event()
    server.answers = {"/busy": [503, b"1"], "/garbled": [b"?", b"2"], "/cut": [never, b"3"]}
    for name, data in ("busy", b"1"), ("garbled", b"2"), ("cut", b"3"):
        notify(name, data, f"{server.url}/{name}")
    await_log(site, f"{group} 'garbled' will be tried again: its data fails the sha3-256 check")
    wait_until(lambda: len(server.asked) == 3, "the first tries")
    os.kill(worker(site)["pid"], signal.SIGKILL)
    assert contents(await_products(site, group, 3)) == {"busy": b"1", "garbled": b"2", "cut": b"3"}
    never.set()


def test_a_slow_host_holds_up_nothing_and_copies_are_not_fetched(site, broker, server, topic, group):
    with serving() as slow:
        notify, release = subscribe(site, broker, topic, group, server, slow), threading.Event()
        for number in range(40):
            slow.answers[f"/{number}"] = [release, b"slow"]
            notify(str(number), b"slow", f"{slow.url}/{number}")
        server.answers = {"/new": [b"new"], "/old": [b"old"]}
        notify("quick", b"new", f"{server.url}/new")
        assert contents(await_products(site, group, 1)) == {"quick": b"new"}
        notify("quick", b"new", f"{slow.url}/copy")
        notify("quick", b"old", f"{server.url}/old", pubtime="2027-01-01T00:00:00Z")
        release.set()
        await_products(site, group, 41)
        wait_until(lambda: worker(site)["peers"][0]["downloads"] == 0, "the downloads to end")
        assert len(products(site, group)) == 41
        assert "/copy" not in slow.asked and "/old" not in server.asked
