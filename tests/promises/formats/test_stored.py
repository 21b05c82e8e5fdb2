"""What earlier versions stored still opens whole, and what a later one stored is refused, untouched."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from relay import Publisher, RelayError, subscribe
from relay.demo.sandbox import wait_until
from relay.gateways.ldm.marks import MARKS_FILE, load_marks
from relay.product import chunk_hash
from relay.site.config import editing_config, load_config
from relay.trust.invitations import Invitation, load_invitation
from relay.versions import refuse_newer_files
from tests.cli.harness import held, insert, relay, rows, wait_for_count
from tests.gateways.ldm.wire import made
from tests.gateways.mqtt.brokers import Mosquitto, await_state
from tests.gateways.nntp.news import listening, talking
from tests.pqact.acting import add_migration
from tests.promises.formats.stored import PRODUCTS, services
from tests.web.client import get, wait_for_web

ARCHIVES = sorted(Path(__file__).parent.glob("*/site.tar.xz"))


def set_clocks(monkeypatch, directory, moment):
    """Of the processes that start from now on. Passes expire, and what is old is forgotten."""
    shifted = f"lambda real=time.time: real() + {moment - time.time()}"
    (directory / "sitecustomize.py").write_text(f"import time\ntime.time = {shifted}\n")
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)


def unpacked(sandbox, archive):
    hub, peer = sandbox.site("hub"), sandbox.site("peer")
    for site in hub, peer:
        shutil.rmtree(site.directory)
    subprocess.run(["tar", "-xJf", archive, "-C", sandbox.directory], check=True)
    for site in hub, peer:
        with editing_config(site.site) as config:
            config["listen"] = site.address
            for network in config.get("networks", ()):
                network["seeds"] = [hub.address]
    (hub.directory / "ldmd.conf").write_text("ALLOW EXP ^127")
    return hub, peer, SimpleNamespace(**json.loads((sandbox.directory / "facts.json").read_text()))


def leading_to(site, line):
    invitation = load_invitation(line)
    return str(Invitation(invitation.ticket, invitation.key, (site.address,)))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.parent.name)
def test_a_stored_site_goes_on_where_it_was(archive, sandbox, monkeypatch, request):
    hub, peer, facts = unpacked(sandbox, archive)
    broker = Mosquitto(sandbox).start()
    request.addfinalizer(broker.stop)
    hub.configure(**services(sandbox, broker))
    hub.web = load_config(hub.site).tables["web"]["listen"]
    assert [each.signature for each in load_marks(hub.directory / MARKS_FILE).values()] == [
        made("from an LDM")[0].signature
    ]
    set_clocks(monkeypatch, sandbox.directory, facts.time + 60)
    hub.start()

    assert held(hub, "wx.*,!wx.watched") == PRODUCTS
    again = insert(hub, "wx.text", "third", b"3\n")
    assert (again["id"], again["duplicate"]) == (facts.third, True)
    insert(hub, "wx.text", "fourth", b"4\n")
    with subscribe("wx.text", site=hub.directory, resume="decoder", follow=False) as products:
        assert [each.data for each in products] == [b"2\n", b"3\n", b"4\n"]
    peer.start()
    wait_for_count(20, peer)
    assert not peer.status()["refusals"]

    read = rows(
        "read", leading_to(hub, facts.reader), "wx.text", "--once", "--to", sandbox.directory / "reader"
    )
    assert [each["name"] for each in read] == ["third", "fourth"]
    assert "revoked" in relay("read", leading_to(hub, facts.revoked), "--once", ok=False).said

    wait_until(lambda: (hub.directory / "data/text").read_bytes() == b"1\n2\n3\n4\n", "the rules to go on")
    assert [each["name"] for each in rows("pqact", "failures", site=hub)] == ["first"]
    assert get(wait_for_web(hub), f"/products/{facts.third}", token=facts.token).body == b"3\n"
    with talking(listening(hub)) as client:
        wait_until(
            lambda: client.block("LISTGROUP wx.text").split()[-1:] == [b"4"], "the next article number"
        )
    await_state(hub, "up")
    assert {each["name"] for each in rows("groups", site=hub)} >= {"wx.grid", "wx.owed", "idd.exp"}
    assert b"first" in relay("trace", "first", site=hub).stdout

    watched = sandbox.directory / "watched"
    (ledger,) = hub.directory.glob("watch-*.db")
    ledger.rename(ledger.with_stem("watch-" + chunk_hash(f"{watched}\0wx.watched\0".encode())[:8].hex()))
    relay("watch", "-g", "wx.watched", "--once", watched, site=hub)
    assert len(held(hub, "wx.watched")) == len(list(hub.directory.glob("watch-*.db"))) == 1

    status = hub.status()
    assert not status["refusals"].keys() - {"revoked"}
    assert not [name for name, worker in status["workers"].items() if worker["restarts"]]
    relay("restore", sandbox.directory / "backup.zip", "--site", restored := sandbox.directory / "restored")
    assert (restored / "site.key").read_bytes() == hub.site.key_file.read_bytes()
    hub.stop()
    check_that_each_file_has_its_version_looked_at(hub.directory)


def check_that_each_file_has_its_version_looked_at(directory):
    """This site has run every service, so it has a file of each kind."""
    (directory / "pqact.conf.v2").touch()
    refuse_newer_files(directory)
    paths = [path for path in directory.rglob("*.v1") if path.parent.name != "inventory"]
    assert directory / "clock.v1" in paths
    for path in paths:
        newer = renamed(path)
        with pytest.raises(RelayError, match=re.escape(f"{newer} is from a newer relay")):
            refuse_newer_files(directory)
        newer.rename(path)


def renamed(path):
    return path.rename(path.with_suffix(".v2"))


def edited(old, new):
    def edit(path):
        path.write_bytes(path.read_bytes().replace(old, new, 1))
        return path

    return edit


def migrated(path):
    add_migration(path)
    return path


NEWER = {
    "site.key": edited(b"relay-key-1", b"relay-key-2"),
    "passes": edited(b"\x01", b"\x02"),
    "queue": edited(b"relay-q\n\x01", b"relay-q\n\x02"),
    "state.db": migrated,
    "history-ids.v1": renamed,
    "spool/owed/*": renamed,
    "archive/*.v1": renamed,
    "cursors/decoder.v1": renamed,
}


def stamps(directory):
    """SQLite tidies its own files whenever they are opened."""
    kept = (
        path
        for path in directory.rglob("*")
        if path.is_file() and not re.search(r"\.(db|lock)|ballast", path.name)
    )
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in kept}


@pytest.mark.parametrize("name", NEWER)
def test_a_site_with_a_newer_file_is_refused_untouched(sandbox, name):
    hub, _, _ = unpacked(sandbox, ARCHIVES[-1])
    path = NEWER[name](min(hub.directory.glob(name)))
    before, content = stamps(hub.directory), path.read_bytes() if path.suffix == ".db" else None
    with pytest.raises(RelayError, match="newer relay"), Publisher(hub.directory) as publisher:
        publisher.publish("wx.text", "new", b"")
    assert stamps(hub.directory) == before
    assert content is None or path.read_bytes() == content


def test_a_readers_newer_place_is_refused(tmp_path, hub):
    (tmp_path / "history-ids.v2").touch()
    with pytest.raises(RelayError, match="newer relay"):
        subscribe(invitation=str(hub.invite("newer")), resume=tmp_path)
