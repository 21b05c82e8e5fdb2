"""For each common fault, in real processes, `status` or `doctor` names the cause and the fix."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from relay import Publisher
from relay.demo.sandbox import Sandbox, wait_until
from tests.cli import harness
from tests.cli.harness import wait_for_link
from tests.cli.inline import relay, rows
from tests.conftest import checked_sandbox
from tests.small_disk import run_on_small_disk

FAST_CLOCK = "import time\nreal = time.time\ntime.time = lambda: real() + 600\n"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A root whose own decoder is stuck from the start, so that the wait for it is shared."""
    with checked_sandbox(tmp_path_factory.mktemp("doctor")) as sandbox:
        root = sandbox.root = sandbox.site("root", queue_size="8MB")
        (root.directory / "pqact.conf").write_text("ANY\t^stuck\tPIPE\tsleep 100\n")
        root.configure(actions={"pqact": "pqact.conf"}, rate_caps={"ship": "1KB/s"})
        root.start()
        with Publisher(root.directory) as publisher:
            publisher.publish("wx.radar.ktlx", "stuck", bytes(2_000_000))
        yield sandbox
        root.stop()


def member(network, name, want="wx.text.*", lifetime=86400, **settings):
    site = network.site(name, queue_size="8MB", **settings)
    site.join(network.root.invite(name, lifetime=lifetime), want, peers=[network.root])
    return site


def faults(*arguments, rows=rows, **options):
    found = rows("doctor", *arguments, ok=None, **options)
    return {each["check"]: f"{each['words']} {each['fix']}" for each in found if each["level"] != "ok"}


def problem(site, kind):
    def found():
        return [each for each in site.status()["verdict"]["problems"] if each["kind"] == kind]

    first = wait_until(found, f"a problem of {kind}", interval=0.1)[0]
    shown = relay("status", site=site, ok=False).stdout.decode()
    assert first["fix"] in shown
    return f"{first['cause']} {first['fix']}"


def test_a_healthy_site_and_then_a_wrong_port(network):
    site = member(network, "healthy", "wx.*")
    site.start()
    wait_for_link(site, "root")
    done = harness.relay("doctor", "ROOT", site=site)
    checks = [line.split()[1] for line in done.stdout.decode().splitlines() if line.startswith("  ok")]
    assert checks == ["relayd", "pass", "disk", "connection", "identity", "rights", "clock", "throughput"]
    assert (site.status()["refusals"], network.root.status()["refusals"]) == ({}, {})

    wrong = network.free_address()
    relay("peer", "add", wrong, site=site)
    assert "connection refused" in problem(site, "link")
    [(check, words)] = faults(site=site).items()
    assert check == "connection"
    assert f"nothing listens on port {wrong.split(':')[1]}. Check the port" in words


def test_something_else_on_the_port_and_another_network(network, hub):
    invitation = str(network.root.invite("reader"))
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        found = faults(f"127.0.0.1:{server.getsockname()[1]}", "--invitation", invitation)
    assert "does not answer as a relay does. Check the port" in found["identity"]
    assert "share no network" in faults(hub.address, "--invitation", invitation)["identity"]


def test_a_name_that_cannot_be_looked_up(network):
    """In a namespace without a network, so that no name server is asked."""
    if subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    words = ["doctor", "relay.invalid", "--invitation", str(network.root.invite("reader"))]
    done = subprocess.run(["unshare", "-rn", sys.executable, "-m", "relay", *words], capture_output=True)
    assert (done.returncode, done.stdout.split()[1:3]) == (2, [b"FAIL", b"dns"])


def test_a_pass_near_its_expiry_and_then_expired(network):
    waning = member(network, "waning", lifetime=30)
    assert b"expires in" in relay("status", site=waning, ok=False).stdout
    site = member(network, "lapsing", lifetime=2)
    site.start()
    wait_until(lambda: time.time() > site.status()["networks"][0]["expires"], "the pass to expire")
    assert (
        "expired at" in (words := problem(site, "pass")) and "Ask root to run `relay renew lapsing`" in words
    )
    assert "expired at" in (words := faults("root", site=site)["rights"]) and "renew" in words


def test_a_clock_ten_minutes_off(network):
    (network.directory / "sitecustomize.py").write_text(FAST_CLOCK)
    path = os.pathsep.join(filter(None, [str(network.directory), os.environ.get("PYTHONPATH")]))
    site = member(network, "hasty", prefix=["env", f"PYTHONPATH={path}"])
    site.start()
    for words in (
        problem(site, "clock"),
        faults("root", site=site, rows=harness.rows, env=os.environ | {"PYTHONPATH": path})["clock"],
    ):
        assert "The clock here is 10 min ahead of that of root" in words and "timedatectl" in words
    site.stop()


def test_a_subscription_that_matches_nothing(network):
    site = member(network, "typist", "wx.radar")
    site.start()
    assert "Write 'wx.radar.*'" in problem(site, "subscription")
    config = site.site.config_file
    config.write_text(config.read_text().replace('"wx.radar"', '"wx.rader.*"'))
    site.reload()
    words = faults(site=site)["subscription"]
    assert (
        "'wx.rader.*' matches none" in words and "Did you mean 'wx.radar.*'?" in words and "`want`" in words
    )
    assert site.status()["verdict"]["level"] == "ok"


def test_a_link_too_slow_for_what_is_wanted(network):
    ship = member(network, "ship", "wx.*")
    assert "caps this site at 1 KB/s" in faults("root", site=ship)["throughput"]


def test_a_full_disk(tmp_path):
    run_on_small_disk("tests.cli.test_doctor", tmp_path, "300m")


def fill_the_disk_and_free_it(directory):
    with Sandbox(directory) as sandbox:
        site = sandbox.site("site", queue_size="4MB")
        site.start()
        assert site.status()["verdict"]["level"] == "ok"
        with (directory / "hog").open("wb") as hog:
            disk = os.statvfs(directory)
            os.posix_fallocate(hog.fileno(), 0, disk.f_bavail * disk.f_frsize)
        for words in (problem(site, "disk"), faults(site=site)["disk"]):
            assert "Free some space" in words
        assert b"is full: 0 B of 315 MB is free" in relay("status", site=site, ok=False).stdout
        (directory / "hog").unlink()
        with Publisher(site.directory) as publisher:
            publisher.publish("wx", "afterwards", b"")
        assert rows("trace", "afterwards", site=site)


def test_a_stuck_decoder(network):
    for words in (problem(network.root, "action"), faults(site=network.root)["action"]):
        assert "The decoder of the PIPE at pqact.conf:1 seems stuck" in words and "end its process" in words


if __name__ == "__main__":
    fill_the_disk_and_free_it(Path(sys.argv[1]))
