"""Who links to whom, and how that changes while daemons run."""

import json
import re
import signal
import socket
import subprocess

import pytest

from relay.demo.sandbox import wait_until
from tests.cli.harness import (
    chain,
    held,
    insert,
    invite,
    relay,
    rows,
    status,
    wait_for_count,
    wait_for_link,
)


def names(site):
    return [name for _, name, _ in held(site)]


def test_a_first_session_by_commands_alone(sandbox, tmp_path):
    first, second = ("--site", tmp_path / "first"), ("--site", tmp_path / "second")
    relay("init", "--name", "first", "--listen", sandbox.free_address(), "--queue-size", "4MB", *first)
    relay("init", "--name", "second", "--listen", "none", "--queue-size", "4MB", *second)
    (tmp_path / "invitation").write_bytes(relay("invite", "second", "--publish", "wx.up.*", *first).stdout)
    assert "Start relayd" in relay("join", tmp_path / "invitation", *second).said
    daemons = [sandbox.spawn("daemon", *site, stderr=subprocess.DEVNULL) for site in (first, second)]

    for group, origin, other in (("wx.down.a", first, second), ("wx.up.a", second, first)):
        [receipt] = rows("insert", "-g", group, "-", *origin, input=group.encode())
        [row] = wait_until(lambda: rows("ls", group, *other), "the product")  # noqa: B023
        assert row["id"] == receipt["id"]
        assert relay("cat", row["id"], *other).stdout == group.encode()
        assert "is not in" in relay("cat", row["id"], "-g", "elsewhere", *other, ok=False).said
    assert re.search(rb"first +[\d.:]+ +site +up", relay("status", *second).stdout)
    assert "already running" in relay("daemon", *first, ok=False).said

    for daemon, how in zip(daemons, (signal.SIGINT, signal.SIGTERM), strict=True):
        daemon.send_signal(how)
        assert daemon.wait(30) == 0
    assert json.loads(relay("status", "--json", *first, ok=False).stdout)["running"] is False


@pytest.mark.long
def test_ten_sites_organise_themselves_and_outlive_their_inviter(sandbox):
    root, *members = [sandbox.site(f"site{number}", discover=True, queue_size="2MB") for number in range(10)]
    for member in members:
        member.join(root.invite(member.name, publish="*"))
    sandbox.start()
    insert(root, "wx.text", "from the root", b"0")
    wait_for_count(1, *members)
    wait_until(lambda: all(each.status()["networks"][0]["sites_up"] == 10 for each in members), "presences")

    root.stop()
    for member in members[0], members[4], members[8]:
        insert(member, "wx.text", member.name, b"1")
    wait_for_count(4, *members)
    for member in members:
        assert sorted(names(member)) == ["from the root", "site1", "site5", "site9"]


def test_join_peers_and_reload_on_a_running_daemon(sandbox):
    root, other = chain(sandbox, "root", "other")
    site = sandbox.site("site")
    site.start()
    assert "Start relayd" not in relay("join", invite(root, "site"), "--want", "wx.a", site=site).said
    wait_for_link(site, "root")

    relay("peer", "add", other.address, site=site)
    wait_for_link(site, "other")
    listed = {row["address"]: row["kind"] for row in rows("peer", "list", site=site)}
    assert listed == {root.address: "seed", other.address: "pinned"}
    relay("peer", "remove", root.address, site=site)
    wait_until(lambda: site.linked() == {"other"}, "the link to end")

    insert(root, "wx.b", "b1", b"")
    insert(root, "wx.a", "a1", b"")
    wait_for_count(1, site)
    assert [row["path"] for row in rows("ls", site=site)] == [["root", "other", "site"]]

    config = site.site.config_file
    good = config.read_text()
    assert 'want = "*" # Not for a network that has a `want` of its own' in good
    config.write_text("wnat = 1\n" + good)
    assert "relay.toml:1: " in relay("reload", site=site, ok=False).said
    site.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "not reloaded" in site.log_file.read_text(), "a complaint")

    config.write_text(good.replace('"wx.a"', '"wx.*"'))
    assert "Reloaded" in relay("reload", site=site).said
    insert(root, "wx.b", "b2", b"")
    wait_until(lambda: "b2" in names(site), "the newly wanted group")
    assert status(site)["gaps"] == []


def test_a_site_in_two_networks_keeps_them_apart(sandbox):
    north, south, both = (sandbox.site(name) for name in ("north", "south", "both"))
    for root in north, south:
        relay("join", invite(root, "both", "--publish", "wx.*"), site=both)
    sandbox.start()
    wait_for_link(both, "north", "south")

    insert(north, "wx.text", "northern", b"n")
    for root in north, south:
        insert(root, "wx.text", "everywhere", b"e")
    insert(south, "wx.text", "southern", b"s")
    insert(both, "wx.text", "to the south", b"1", "--network", "south")
    insert(both, "wx.text", "to both", b"2")
    wait_for_count(3, north)
    wait_for_count(4, south)
    wait_for_count(5, both)

    assert sorted(names(north)) == ["everywhere", "northern", "to both"]
    assert sorted(names(south)) == ["everywhere", "southern", "to both", "to the south"]
    assert sorted(names(both)) == ["everywhere", "northern", "southern", "to both", "to the south"]
    assert [network["name"] for network in status(both)["networks"]] == ["north", "south"]


def test_ipv6(sandbox):
    try:
        reservation = socket.socket(socket.AF_INET6)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("::1", 0))
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    with reservation:
        root, member = (
            sandbox.site("root", address=f"[::1]:{reservation.getsockname()[1]}"),
            sandbox.site("m"),
        )
        member.join(root.invite("m"))
        sandbox.start()
        insert(root, "wx.text", "six", b"6")
        wait_for_count(1, member)
        assert status(member)["peers"][0]["address"] == root.address
        assert [row["name"] for row in rows("read", invite(root, "reader"), "--once")] == ["six"]


@pytest.mark.long
def test_notes_about_a_subscription_reach_the_user(sandbox):
    root, middle, leaf = chain(sandbox, "root", "middle", "leaf", wants=["wx.text.*", "wx.*"])
    wait_until(lambda: leaf.status()["peers"][0]["notes"], "a note")
    assert "middle does not carry" in leaf.log_file.read_text()
    assert b"middle does not carry" in relay("status", site=leaf).stdout
    assert "middle does not carry" in relay("read", invite(middle, "a"), "wx.*", "--once").said

    insert(root, "wx.text.tor", "warning", b"")
    assert "Write 'wx.text.*'" in relay("ls", "wx.text", site=root).said
    assert "Write 'wx.text.*'" in relay("read", invite(root, "b"), "wx.text", "--once").said
    relay("join", invite(root, "middle"), "--want", "wx.text", site=middle)
    wait_until(lambda: "Write 'wx.text.*'" in middle.log_file.read_text(), "a note in the log")
