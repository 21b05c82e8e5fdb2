"""A site that was killed with something in each of its files, with a backup, a peer and a reader."""

import json
import select
import signal
import subprocess
import time

from relay import Publisher, linux, subscribe
from relay.demo.sandbox import wait_until
from relay.gateways.ldm.marks import MARKS_FILE, load_marks
from tests.cli.harness import invite, relay, rows, wait_for_link
from tests.gateways.ldm.wire import Upstream, made
from tests.gateways.mqtt.brokers import Mosquitto, await_state
from tests.gateways.nntp.news import listening, talking

RULES = "groups=wx.text\t^(.*)$\tFILE\t-close\ttext\ngroups=wx.text\t^first$\tEXEC\t-wait test -e mended\n"
PRODUCTS = [
    ("wx.text", "first", b"1\n"),
    ("wx.text", "second \udce9", b"2\n"),
    ("wx.grid", "large", bytes(range(256)) * 2500),
    *(("wx.owed", f"owed {number}", bytes([number]) * 200_000) for number in range(20)),
    ("wx.text", "third", b"3\n"),
]


def services(sandbox, broker):
    return {
        "web": {"listen": sandbox.free_address(), "trust_local": False},
        "nntp": {"listen": sandbox.free_address()},
        "mqtt": {"brokers": [{"name": "broker", "url": broker.url, "send": "wx.text"}]},
    }


def record(sandbox, archive):
    directory, broker = sandbox.directory, Mosquitto(sandbox).start()
    hub, peer = (sandbox.site(name, queue_size="2MB") for name in ("hub", "peer"))
    (directory / "watched").mkdir()
    (directory / "watched" / "file").write_bytes(b"watched")
    (hub.directory / "pqact.conf").write_text(RULES)
    with Upstream(made("from an LDM")) as upstream:
        (hub.directory / "ldmd.conf").write_text(f"REQUEST EXP .* {upstream.address}\n")
        hub.configure(
            actions={"pqact": "pqact.conf"},
            archive={"groups": "wx.text,wx.grid,idd.*", "max_age": "100d", "latest": "wx.text"},
            ldm={"listen": "none"},
            **services(sandbox, broker),
        )
        peer.join(hub.invite("peer"), "wx.owed")
        sandbox.start()
        wait_for_link(peer, "hub")
        await_state(hub, "up")
        peer.stop()
        marks = hub.directory / MARKS_FILE
        wait_until(lambda: any(each.signature for each in load_marks(marks).values()), "the LDM's product")
    facts = {name: invite(hub, name) for name in ("reader", "revoked")}
    relay("revoke", "revoked", site=hub)
    facts["token"] = relay("web", "token", "guest", "--read", "wx.text", site=hub).stdout.decode().strip()
    with Publisher(hub.directory) as publisher:
        for product in PRODUCTS[:-1]:
            publisher.publish(*product)
        with subscribe("wx.text", site=hub.directory, resume="decoder") as products:
            next(products)
        relay("read", facts["reader"], "wx.text", "--once", "--to", directory / "reader")
        wait_until(lambda: rows("pqact", "failures", site=hub), "the rule to fail", 60, interval=1)
        hub.stop()
        hub.start()
    facts["third"] = rows("insert", "-g", "wx.text", "-n", "third", "-", site=hub, input=b"3\n")[0]["id"]
    relay("backup", directory / "backup.zip", site=hub)
    with talking(listening(hub)) as client:
        facts["articles"] = wait_until(lambda: client.block("LISTGROUP wx.text").decode(), "the numbers")
    wait_until(lambda: (hub.directory / "data/text").read_bytes().endswith(b"3\n"), "the rule to act")
    relay("watch", "-g", "wx.watched", "--once", directory / "watched", site=hub)
    workers = [linux.pidfd_open(each["pid"]) for each in hub.status()["workers"].values()]
    hub.stop(signal.SIGKILL)
    broker.stop(signal.SIGKILL)
    for worker in workers:
        select.select([worker], [], [])
    (directory / "facts.json").write_text(json.dumps(facts | {"time": time.time()}))
    kept = ["facts.json", "backup.zip", "hub", "peer", "reader", "watched"]
    options = ["--sparse", "--owner=0", "--group=0", "--exclude=ballast", "--exclude=control"]
    subprocess.run(["tar", "-cJf", archive, *options, "-C", directory, *kept], check=True)
