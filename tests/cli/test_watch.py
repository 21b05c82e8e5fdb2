"""`relay watch`, and WMO headings in it and in `relay insert`."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from relay.demo.sandbox import RELAY, wait_until
from relay.errors import RelayError
from relay.site.watching.rules import Rules, load_rules
from tests.cli.harness import Running, held, make_files, relay, rows

LARGE = 700_000


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def start(sandbox, site, folder, *options):
    watcher = Running(sandbox, "watch", "watch", "--site", site.directory, *options, folder)
    watcher.wait_until_it_says("Watching")
    return watcher


def pass_marker(watcher, folder, name="marker"):
    """Once a later file is out, the watcher has had its look at the earlier ones."""
    (folder / name).write_bytes(b"marker")
    wait_until(lambda: name in watcher.names(), name)


def contents(site, group):
    return [(name, data) for _, name, data in held(site, group) if not name.startswith("marker")]


@pytest.mark.parametrize("options", [(), ("--poll", "20ms")])
def test_a_file_that_is_held_open_waits_for_its_close(sandbox, hub, group, folder, options):
    with (folder / "early").open("wb", buffering=0) as early:
        early.write(b"half")
        watcher = start(sandbox, hub, folder, "-g", group, "--settle", "0", *options)
        with (folder / "late").open("wb", buffering=0) as late:
            late.write(bytes(LARGE))
            pass_marker(watcher, folder)
            (folder / "late").open("ab").close()
            pass_marker(watcher, folder, "marker2")
            assert contents(hub, group) == []
            late.write(b"end")
        early.write(b" and half")
    watcher.wait_for(4)
    assert dict(contents(hub, group)) == {"early": b"half and half", "late": bytes(LARGE) + b"end"}


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="needs root and setpriv")
def test_another_users_file_gives_no_lease_but_still_waits(hub, group, folder):
    command = ["setpriv", "--bounding-set=-lease", *RELAY, "watch", "--site", hub.directory, "-g", group]
    with subprocess.Popen([*command, "--settle", "0", folder], stdout=subprocess.PIPE) as watcher:
        try:
            (folder / "marker").write_bytes(b"1")
            assert b"marker" in watcher.stdout.readline()
            with (folder / "theirs").open("wb", buffering=0) as file:
                os.chown(folder / "theirs", 12345, 12345)
                file.write(bytes(LARGE))
                (folder / "empty").touch()
                assert b"empty" in watcher.stdout.readline()
                file.write(b"end")
            assert b"theirs" in watcher.stdout.readline()
        finally:
            watcher.kill()
    assert contents(hub, group) == [("empty", b""), ("theirs", bytes(LARGE) + b"end")]


def test_renames_rewrites_links_and_new_directories(sandbox, hub, group, folder, tmp_path):
    watcher = start(sandbox, hub, folder, "-g", group)
    for name in (".a.Xy12Zq", "a.part", "a.crdownload", "a.filepart", "#a#", "a~", "a.TMP", ".git/a"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"on")
    (folder / "a.part").rename(folder / "a")
    for count, data in enumerate((b"no", b"on"), 1):
        watcher.wait_for(count)
        (folder / "a").write_bytes(data)
    watcher.wait_for(3)
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/b").write_bytes(b"b")
    (tmp_path / "tree").rename(folder / "tree")
    watcher.wait_for(4)
    (folder / "tree/deep/c").hardlink_to(folder / "a~")
    watcher.wait_for(5)
    assert watcher.stop(signal.SIGTERM) == 0
    expected = [("a", b"on"), ("a", b"no"), ("a", b"on"), ("tree/deep/b", b"b"), ("tree/deep/c", b"on")]
    assert contents(hub, group) == expected


def test_a_directory_that_is_replaced(sandbox, hub, group, folder):
    watcher = start(sandbox, hub, folder, "-g", group)
    pass_marker(watcher, folder)
    assert "already" in relay("watch", "-g", group, folder, site=hub, ok=False).said
    shutil.rmtree(folder)
    folder.mkdir()
    pass_marker(watcher, folder, "marker2")


def test_kills_lose_nothing_and_repeat_nothing(sandbox, folder):
    site = sandbox.site("site")
    site.start()
    files = make_files(folder, [100] * 3000 + [LARGE])
    watcher = start(sandbox, site, folder, "-g", "wx")
    wait_until(site.count, "a first product", interval=0.001)
    watcher.stop(signal.SIGKILL)
    files |= make_files(folder, [100] * 3000, seed=1)
    before = site.count()
    watcher.start()
    wait_until(lambda: site.count() > before, "more products", interval=0.001)
    site.stop(signal.SIGKILL)
    site.start()
    wait_until(lambda: site.count() >= len(files), "every file")
    assert sorted(contents(site, "wx")) == sorted(files.items())


def test_a_restart_sends_only_what_changed_oldest_first(sandbox, folder):
    site = sandbox.site("stopped")
    once = ("watch", "-g", "wx", "--once", folder)
    for age, name in enumerate("abcd"):
        (folder / name).write_text(name)
        os.utime(folder / name, (1000 - age, 1000 - age))
    assert [row["file"] for row in rows(*once, site=site)] == list("dcba")
    (folder / "a").write_text("A")
    os.utime(folder / "a", (1000, 1000))
    (folder / "b").chmod(0o600)
    (folder / "c").unlink()
    assert [row["file"] for row in rows(*once, site=site)] == ["a"]
    (ledger,) = site.directory.glob("watch-*.db")
    with closing(sqlite3.connect(ledger)) as database:
        assert database.execute("select path from files").fetchall() == [(b"a",), (b"b",), (b"d",)]
    ledger.write_bytes(b"damaged" * 1000)
    assert "set aside" in relay(*once, site=site, ok=False).said
    assert {row["file"] for row in rows(*once, site=site)} == set("abd")


def test_once_waits_for_files_to_settle_but_not_for_open_ones(hub, group, folder):
    files = make_files(folder, [10] * 5000)
    with (folder / "open").open("wb"):
        done = relay("watch", "-g", group, "--once", "--settle", "1ms", folder, site=hub)
    assert "Left open for the next run" in done.said
    assert dict(contents(hub, group)) == files


def test_failures_are_reported_and_hold_up_nothing(sandbox, folder, tmp_path):
    site = sandbox.site("site", queue_size="2MB")
    (tmp_path / "rules").write_text("*.nc wx.grid\n*.txt wx.text wmo\n")
    (folder / "huge.nc").write_bytes(bytes(5_000_000))
    (folder / "link.nc").symlink_to(site.site.key_file)
    os.mkfifo(folder / "pipe.nc")
    for name in ("plain.txt", "other", "good.nc"):
        (folder / name).write_text("text")
    done = relay("watch", "--rules", tmp_path / "rules", "--once", folder, site=site, ok=False)
    reasons = {
        "huge.nc": "queue",
        "link.nc": "link",
        "pipe.nc": "special",
        "plain.txt": "WMO",
        "other": "rule",
    }
    for name, word in reasons.items():
        (line,) = (line for line in done.said.splitlines() if f"publish {name}:" in line)
        assert word in line.partition(":")[2]
    assert held(site) == [("wx.grid", "good.nc", b"text")]


def test_a_refused_file_goes_out_once_the_cause_is_gone(sandbox, folder):
    owner, site = sandbox.site("owner"), sandbox.site("site")
    site.join(owner.invite("site"))
    watcher = start(sandbox, site, folder, "-g", "wx", "--network", "owner")
    make_files(folder, [1, 2])
    for name in ("0-00000.bin", "0-00001.bin"):
        watcher.wait_until_it_says(f"publish {name}: This site may not publish")
    site.join(owner.invite("site", publish="wx"))
    watcher.wait_for(2)


def test_a_site_below_the_directory_is_not_published(sandbox):
    site = sandbox.site("site")
    assert rows("watch", "-g", "wx", "--once", sandbox.directory, site=site) == []
    assert "key" in relay("watch", "-g", "wx", site.directory, site=site, ok=False).said


def test_wmo_headings(hub, group, folder):
    for number, body in enumerate((b"one", b"two", bytes(LARGE))):
        (folder / str(number)).write_bytes(b"WFUS53 KDMX 091156\r\r\nTORDMX\r\r\n" + body)
    watched = rows("watch", "-g", group, "--wmo", "--once", folder, site=hub)
    assert [(row["group"], row["name"], row["duplicate"]) for row in watched] == 3 * [
        (f"{group}.wf.kdmx", "WFUS53 KDMX 091156 /pTORDMX", False)
    ]
    (folder / "00").write_text("no heading")
    done = relay("insert", "-g", group, "--wmo", folder, site=hub, ok=False)
    assert "3 duplicates" in done.said
    assert "Could not publish 00: it does not start with a WMO heading" in done.said
    piped = rows("insert", "-g", group, "--wmo", "-", site=hub, input=(folder / "2").read_bytes())
    assert piped[0]["id"] == watched[2]["id"]


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("radar/KTLX/2027/volume", ("wx.radar.ktlx", False)),
        ("wrf/wrfout_d02_2027", ("wx.model.wrf.d02", False)),
        ("wrf/t2m.tmp", ("wx.model.wrf.temperature", False)),
        ("bulletins/a", ("wx.text", True)),
        ("radar/KTLX/volume.tmp", None),
        ("radar/KTLX/run.log", None),
        ("elsewhere", ("rest", False)),
    ],
)
def test_the_example_rules(path, target):
    rules = load_rules(Path(__file__).parents[2] / "etc/watch.rules")
    assert Rules(rules, "rest", wmo=False).target(path) == target


@pytest.mark.parametrize(
    "line", ["a", "a b c", "a wx.{b}", "/a wx", "!a wx", "'a wx", "[z-a] wx", "*.{a,b} wx"]
)
def test_a_bad_rule_is_named_by_its_line(tmp_path, line):
    (tmp_path / "rules").write_text(f"# Rules\n{line}\n")
    with pytest.raises(RelayError, match="rules:2: "):
        load_rules(tmp_path / "rules")


def test_files_in_a_new_directory_keep_their_turn(sandbox, hub, group, folder):
    watcher = start(sandbox, hub, folder, "-g", group, "--settle", "0")
    pass_marker(watcher, folder)
    watcher.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(watcher.process.pid).status() == psutil.STATUS_STOPPED, "it to stop")
    for name in (names := ["1", "new/2", "3", "newer/4"]):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"data")
    watcher.process.send_signal(signal.SIGCONT)
    watcher.wait_for(5)
    assert [name for name, _ in contents(hub, group)] == names
