"""A whole ldmd.conf under relayd, driven by the stand-in tools."""

import signal
from random import Random

import pytest

from relay.demo.sandbox import wait_until
from tests.cli.harness import held
from tests.conftest import checked_sandbox
from tests.gateways.ldm.test_programs import is_alive
from tests.gateways.ldm.test_tools import messages, tool

CONF = """
ALLOW  EXP|GPS ^127\\.0\\.0\\.1$
ACCEPT EXP ^(small|large)$ ^127\\.0\\.0\\.1$
EXEC "pqact -f EXP -p ^small -d out"
EXEC "sh etc/job"
"""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with checked_sandbox(tmp_path_factory.mktemp("tools")) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def home(sandbox):
    return sandbox.directory


@pytest.fixture(scope="module")
def gateway(sandbox, home):
    """Tests share it, and each keeps to its own feedtypes."""
    (home / "etc").mkdir()
    (home / "etc/ldmd.conf").write_text(CONF)
    (home / "etc/pqact.conf").write_text("ANY\t.*\tFILE\t-close all\nANY\t.*\tPIPE\t-close pqinsert -f HDS\n")
    (home / "etc/job").write_text("echo $$ >> pids; exec sleep 99")
    (home / "small").write_text("small\n")
    (home / "large").write_bytes(Random(0).randbytes(600_000))
    (home / "other").write_text("other\n")
    site = sandbox.site("site", queue_size="16MB")
    site.ldm = sandbox.free_address()
    site.configure(ldm={"conf": "../etc/ldmd.conf", "home": "..", "listen": site.ldm})
    site.start()
    wait_until(lambda: "Listening for LDMs" in site.log_file.read_text(), "the gateway")
    return site


def test_ldmsend_feeds_the_rules_and_collapses_with_pqinsert(gateway, sandbox, home):
    host, port = gateway.ldm.split(":")
    done = tool(gateway, "ldmsend", "-h", host, "-P", port, "large", "other", "missing", "small", status=3)
    assert "doesn't want other" in done.said
    assert {name: data for _, name, data in held(gateway, "idd.exp")} == {
        name: (home / name).read_bytes() for name in ("large", "small")
    }
    tool(gateway, "pqinsert", "-p", "renamed", "large", status=4)
    wait_until(lambda: held(gateway, "idd.hds*") == [("idd.hds.other", "STDIN", b"small\n")], "the decoder")
    wait_until(lambda: (home / "out/all").exists() and (home / "out/all").read_text(), "the file")
    assert (home / "out/all").read_text() == "small\n"
    tool(gateway, "ldmsend", "-h", gateway.ldm, "-f", "HDS", "small", status=5)
    tool(gateway, "ldmsend", "-h", sandbox.free_address(), "small", status=5)
    assert "ALLOW" in tool(gateway, "notifyme", "-h", gateway.ldm, "-f", "HDS", status=1).said


def test_notifyme_and_programs_across_a_kill(gateway, sandbox, home):
    def wait_for(text, file):
        wait_until(lambda: (home / file).exists() and text in (home / file).read_text(), repr(text))

    tool(gateway, "pqinsert", "-fGPS", "other")
    process = sandbox.spawn("ldm", "notifyme", "-vfGPS", "-o600", "-h", gateway.ldm, "-l", home / "notes")
    wait_for(" other", "notes")
    wait_for("\n", "pids")
    pid = int((home / "pids").read_text())
    gateway.stop(signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "the program to end")
    tool(gateway, "pqinsert", "-fGPS", "-s", "1", "large")
    gateway.start()
    wait_for(" large", "notes")
    process.terminate()
    assert process.wait() == 0
    assert [line for line in messages((home / "notes").read_text()) if line.startswith("INFO")] == [
        "INFO           6 TIME GPS 000  other",
        "INFO      600000 TIME GPS 001  large",
    ]
