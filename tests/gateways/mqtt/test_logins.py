import json
import subprocess

from relay.demo.sandbox import wait_until
from tests.gateways.mqtt.brokers import await_products, bridge, publish, worker
from tests.servers import program

PASSWORD = "s3cret hush/word"


def test_tls_and_passwords_work_and_each_mistake_is_named(site, new_broker, pem, group, stem, tmp_path):
    users, secret = tmp_path / "users", site.directory / "secret"
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", users, "relay", PASSWORD], check=True)
    secret.write_text(f"\ufeff{PASSWORD}\r\n\r\n")
    tls = [f"{key} {pem}" for key in ("cafile", "certfile", "keyfile")]
    broker = new_broker(*tls, "require_certificate true", f"password_file {users}", "allow_anonymous false")
    good = {"url": f"mqtts://{broker.address}", "ca_file": pem, "cert_file": pem, "receive": group}
    good |= {"username": "relay", "password_file": str(secret)}
    mistakes = [
        ("Check username and password", {"password_file": None, "password": f"{PASSWORD}!"}),
        ("not trusted", {"ca_file": None}),
        ("not trusted", {"url": f"mqtts://localhost:{broker.port}"}),
        ("cannot be used", {"cert_file": str(secret)}),
        ("cert_file", {"cert_file": None}),
        ("mqtts://", {"url": broker.url, "ca_file": None, "cert_file": None}),
    ]
    tables = [{key: value for key, value in (good | change).items() if value} for _, change in mistakes]
    found = bridge(site, *tables, state=None)
    assert [text in peer["problem"] for (text, _), peer in zip(mistakes, found, strict=True)] == [True] * 6, (
        found
    )
    shown = json.dumps(site.status())
    in_url = {"url": f"mqtts://relay:s3cret%20hush%2Fword@{broker.address}", "ca_file": pem, "cert_file": pem}
    bridge(
        site, good, in_url | {"send": f"{group}.out"}, good | {"receive": group + ".in", "prefix": "relay"}
    )
    probe = broker.probe(f"{stem}/out/#", prepare=lambda client: log_in(client, pem))
    publish(site, f"{group}.out", [("large", bytes(3_000_000))])
    assert probe.expect(1) == [(f"{stem}/out/large", bytes(3_000_000))]
    for number in range(100):
        probe.publish(f"{stem}/{number}", bytes(number * 100), wait=False)
    await_products(site, group, 100)
    assert "hush" not in shown + json.dumps(site.status()) + site.log_file.read_text()


def log_in(client, pem):
    client.tls_set(pem, pem)
    client.username_pw_set("relay", PASSWORD)


def test_what_the_brokers_access_list_refuses_is_named(site, new_broker, group, stem, tmp_path):
    (tmp_path / "acl").write_text(f"topic {stem}/open/#\ntopic echo/#\n")
    broker = new_broker(f"acl_file {tmp_path / 'acl'}")
    bridge(site, {"url": broker.url, "send": f"{group}.*"})
    probe = broker.probe(f"{stem}/open/#")
    publish(site, f"{group}.closed", [("x", b"1")])
    publish(site, f"{group}.open", [("x", b"2")])
    assert probe.expect(1) == [(f"{stem}/open/x", b"2")]
    wait_until(
        lambda: f"{stem}/closed/x" in worker(site)["refusals"].get("no-right", {}).get("detail", ""), "why"
    )
    wait_until(lambda: "publish to relay/$bridges/" in str(worker(site)["problems"]), "the refused birth")
