"""status, groups and trace, on one real network: origin > middle > leaf, and a second publisher."""

import json
import os
import pty
import signal
import time

import msgspec
import pytest

from relay import Publisher, limits
from relay.demo.sandbox import wait_until
from relay.insight.statistics import load_statistics, save_statistics
from relay.insight.views import read_groups, read_members, read_series, read_snapshot
from tests.cli import harness
from tests.cli.harness import Running, insert, status, wait_for_count, wait_for_link
from tests.cli.inline import relay, rows
from tests.conftest import checked_sandbox

NASTY = "WFUS54 \x1b[2J[bold]\n<b>é"
WANT = "wx.text.* not-name=^SKIP\nwx.big on-demand>1KB\n"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with checked_sandbox(tmp_path_factory.mktemp("views")) as sandbox:
        origin, middle, leaf = (sandbox.site(name, queue_size="8MB") for name in ("origin", "middle", "leaf"))
        (middle.directory / "want.sub").write_text(WANT)
        (middle.directory / "pqact.conf").write_text(
            "ANY\t^WFUS\tFILE\twarnings\nANY\t^WFUS\tFILE\t/dev/null/x\n"
        )
        middle.configure(actions={"pqact": "pqact.conf"})
        middle.join(origin.invite("middle"), str(middle.directory / "want.sub"), peers=[origin])
        leaf.join(origin.invite("leaf", "wx.*"), "wx.text.*", peers=[middle])
        sandbox.start()
        wait_for_link(middle, "origin", "leaf")
        wait_until(lambda: "rules" in middle.status()["workers"]["actions"], "the rules")
        with Publisher(origin.directory) as publisher:
            for number in range(20):
                publisher.send("wx.radar.ktlx", f"sweep {number}", bytes(1000))
            publisher.publish("secret.plans", "hidden name", b"x")
            publisher.publish("wx.big", "grid", bytes(5000))
            publisher.publish("wx.text.obs", "SKIP this", b"x")
            sandbox.warning = publisher.publish("wx.text.warn", NASTY, b"tornado", created=time.time() - 2).id
        wait_for_count(1, leaf)
        sandbox.origin, sandbox.middle, sandbox.leaf = origin, middle, leaf
        yield sandbox


def test_status_of_a_site_that_is_well(network):
    shown = relay("status", site=network.origin).stdout.decode()
    assert shown.startswith("OK: All is well.\n")
    assert all(words in shown for words in ("middle", "wx.radar.ktlx", "24 products in"))
    snapshot = status(network.leaf)
    [peer], [group] = snapshot["peers"], snapshot["groups"]
    assert (peer["name"], peer["state"], group["name"], group["bytes"]) == ("middle", "up", "wx.text.warn", 7)
    assert 0 < peer["round_trip"] < 5 and abs(peer["clock_offset"]) < 5
    assert 1.8 < group["latency"]["p50"] < 30


def test_watch_goes_on_until_ctrl_c(network):
    watching = Running(network, "watch", "status", "--watch", "--site", network.origin.directory)
    leader, follower = pty.openpty()
    on_screen = network.spawn("status", "--watch", "--site", network.origin.directory, stdout=follower)
    assert os.read(leader, 100).startswith(b"\x1b[H")
    on_screen.kill()
    os.close(leader), os.close(follower)
    wait_until(lambda: len(watching.rows()) >= 2, "a second snapshot")
    assert watching.stop(signal.SIGINT) == 130


def test_groups_shows_what_the_network_offers_as_far_as_the_pass_may_read(network):
    linked = network.leaf.status()["peers"][0]["since"]
    found = {row["name"]: row for row in rows("groups", site=network.leaf)}
    assert sorted(found) == ["wx.big", "wx.radar.ktlx", "wx.text.obs", "wx.text.warn"]
    radar = found["wx.radar.ktlx"]
    assert (radar["taken"], radar["samples"][0], found["wx.text.obs"]["taken"]) == (False, "sweep 19", True)
    assert radar["hourly_bytes"] == pytest.approx(1000 * radar["hourly_products"])
    assert network.leaf.status()["peers"][0]["since"] == pytest.approx(linked, abs=0.1)
    assert [row["name"] for row in rows("groups", "--local", site=network.leaf)] == ["wx.text.warn"]


def test_groups_with_an_invitation_and_the_cost_of_a_subscription(network):
    invitation = str(network.origin.invite("guest", "wx.*,!wx.big"))
    shown = relay("groups", "*,!wx.radar.*", "--invitation", invitation).stdout.decode()
    assert [line.split()[0] for line in shown.splitlines()[1:4]] == [
        "wx.text.*",
        "wx.text.obs",
        "wx.text.warn",
    ]
    assert 'queue_size = "10MB"' in shown and "in 2 groups" in shown
    assert not any(words in shown for words in ("secret", "hidden", "wx.big", "\x1b"))
    assert "Write 'wx.text.*'" in relay("groups", "wx.text", "--invitation", invitation).said


def test_trace_follows_a_product_through_a_relay(network):
    def settled():
        [trace] = rows("trace", network.warning.upper(), site=network.middle)
        return trace["actions"][0]["state"] == "done" and trace

    trace = wait_until(settled, "the action")
    assert (trace["name"], trace["path"], trace["held_in"]) == (NASTY, ["origin", "middle"], "queue")
    assert [(each["peer"], each["state"]) for each in trace["sent_to"]] == [("leaf", "sent")]
    assert [(each["line"], each["state"] == "done") for each in trace["actions"]] == [(1, True), (2, False)]
    shown = relay("trace", "WFUS54", site=network.leaf).stdout.decode()
    assert "origin > middle > leaf" in shown and "\x1b" not in shown


def test_trace_says_why_a_product_was_not_taken(network):
    assert [row["outcome"] for row in rows("trace", "SKIP this", site=network.middle)] == ["filtered"]
    assert [row["outcome"] for row in rows("trace", "grid", site=network.middle)] == ["notice"]
    assert rows("trace", "grid", site=network.origin)[0]["sent_to"][0]["state"] == "notice"
    assert "has not seen 'sweep 1'" in relay("trace", "sweep 1", site=network.leaf, ok=False).said
    assert [row["name"] for row in rows("trace", "sweep 1", site=network.origin)] == ["sweep 1"]
    assert len(rows("trace", "sweep", site=network.origin)) == 5
    insert(network.origin, "wx.big", "grid", bytes(5000))
    assert [row["outcome"] for row in rows("trace", "grid", site=network.origin)] == ["stored", "duplicate"]
    harness.relay("insert", "-g", "wx.mine", "-n", "mine", "-", site=network.leaf, ok=False)
    assert "may not publish" in rows("trace", "mine", site=network.leaf)[0]["words"]


def test_a_second_origins_copy_is_traced_as_a_duplicate(sandbox):
    hub, other = sandbox.site("hub"), sandbox.site("other")
    other.join(hub.invite("other", publish="*"), peers=[hub])
    [product_id] = {insert(site, "wx", "broadcast", b"same")["id"] for site in (hub, other)}
    sandbox.start()

    def outcomes():
        return [(row["outcome"], row["path"][0]) for row in rows("trace", product_id, site=hub)]

    wait_until(lambda: outcomes() == [("stored", "hub"), ("duplicate", "other")], "both copies")


def test_statistics_and_traces_survive_stops_and_kills_and_a_quiet_group_alarms(sandbox):
    site = sandbox.site("site")
    with Publisher(site.directory) as publisher:
        publisher.publish("wx.obs", "while stopped", b"1")
    assert rows("trace", "while stopped", site=site)[0]["outcome"] == "stored"
    for count, how in enumerate((signal.SIGKILL, signal.SIGTERM), 2):
        site.start()
        with Publisher(site.directory) as publisher:
            publisher.publish("wx.obs", how.name, b"1")
        wait_until(lambda count=count: read_snapshot(site.site).traffic.products == count, "the count")
        site.stop(how)
        assert [group.products for group in read_groups(site.site)] == [count]
    assert [row["name"] for row in rows("trace", "SIG", site=site)] == ["SIGKILL", "SIGTERM"]

    statistics = load_statistics(site.directory, 0.0)
    [group] = statistics.groups.values()
    for second in range(10, int(2 * limits.DAY), 30):
        group.rhythm.beat(second)
    statistics.uptime = 2 * limits.DAY + 3600
    save_statistics(site.directory, msgspec.msgpack.encode(statistics))
    site.start()
    done = relay("status", site=site, ok=False)
    assert (done.returncode, b"Nothing has come in wx.obs" in done.stdout) == (1, True)
    relay("groups", "--forget", "wx.obs", site=site)
    assert site.status()["verdict"]["level"] == "ok"


def test_the_series_and_the_map(network):
    """It comes late, so that other tests run while the sites tell each other their sources."""
    assert sum(point.byte_rate for point in read_series(network.origin.site)) > 0

    def paths():
        members = read_members(network.origin.site)
        names = {each.id: each.name for each in members}
        return {each.name: [names[source] for source in each.sources] for each in members if each.up}

    wait_until(
        lambda: paths() == {"origin": [], "middle": ["origin"], "leaf": ["middle"]}, "the paths in use"
    )


def test_exit_statuses_and_the_json_log(sandbox, tmp_path):
    site = sandbox.site("site")
    assert harness.relay("status", site=site, ok=False).returncode == 2
    assert harness.relay("status", "--site", tmp_path / "none", ok=False).returncode == 3
    with site.log_file.open("wb") as log:
        site.process = sandbox.spawn("daemon", "--log-json", "--site", site.directory, stderr=log)
    site.wait_until_running()
    site.stop()
    assert [json.loads(line)["message"] for line in site.log_file.read_text().splitlines()][-1] == "stopped"
