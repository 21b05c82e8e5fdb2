import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from rich.console import Console

from relay.demo import audit, show
from relay.demo.audit import Audit, Copy, Fingerprint
from relay.demo.sandbox import wait_until
from relay.pqact.children import identity_of


@pytest.fixture
def demo(sandbox, tmp_path):
    """Starts the demo in a session of its own, and sees that it leaves nothing behind."""
    (scratch := tmp_path / "scratch").mkdir()
    started = []

    def start(*files):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
        environment = os.environ | {"TMPDIR": str(scratch), "PYTHONUNBUFFERED": "1"}
        started.append(sandbox.spawn("demo", *files, env=environment, cwd=tmp_path, **options))
        return started[0]

    yield start
    wait_until(lambda: not processes_in(started[0].pid), "its processes to end")
    assert list(scratch.iterdir()) == []


def processes_in(session):
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ProcessLookupError):
            found += [pid] if os.getsid(pid) == session and identity_of(pid) else []
    return found


def test_the_made_up_feed_and_staying_up(demo):
    process, output = demo("--stay"), ""
    while not (page := re.search(r"http://\S+", output)):
        line = process.stdout.readline()
        assert line, output
        output += line.decode()
    for words in "kill -9", "> campus > reader", "once, byte for byte":
        assert words in output

    def newest():
        with build_opener(ProxyHandler({})).open(f"{page[0]}products?limit=1") as answer:
            return json.load(answer)["products"][0]

    before = newest()
    assert (before["path"][0], before["path"][-1]) == ("source", "campus")
    wait_until(lambda: newest() != before, "products to keep flowing")
    os.killpg(process.pid, signal.SIGINT)
    assert b"Traceback" not in process.communicate()[0]
    assert process.returncode == 128 + signal.SIGINT


def test_awkward_files(demo, tmp_path):
    (files := tmp_path / "[red]").mkdir()
    for name, size in ("[bold]", 0), (os.fsdecode(b"\xff\n"), 10), ("large", 3_000_000):
        (files / name).write_bytes(os.urandom(size))
    process = demo(files, files / "large")
    output = process.communicate()[0].decode()
    assert process.returncode == 0, output
    assert "4 products" in output


@pytest.mark.parametrize(
    ("send", "how", "under_way"),
    [(os.killpg, signal.SIGINT, True), (os.kill, signal.SIGTERM, False), (os.kill, signal.SIGKILL, False)],
)
def test_an_interruption_leaves_nothing_behind(demo, tmp_path, send, how, under_way):
    process = demo()
    wait_until(lambda: list(tmp_path.glob("scratch/*/east.log")), "a daemon to be started")
    while under_way and b"Started four" not in (line := process.stdout.readline()):
        assert line
    send(process.pid, how)
    assert b"Traceback" not in process.communicate()[0]
    assert process.returncode == (-how if how == signal.SIGKILL else 128 + how)


def test_the_check_finds_what_is_missing_repeated_or_damaged(capsys):
    a, b, c = (Fingerprint("wx", name, b"") for name in "abc")
    found = Audit("[/west]", {a, b, c}, [Copy(each, ("x",), 0.0) for each in (a, a, b._replace(digest=b"!"))])
    assert (found.intact, found.missing, found.repeated, found.damaged) == (1, 2, 1, 1)

    assert not show._conclude(Console(markup=False), [found])
    assert "FAILED: what was published is not what [/west] got" in capsys.readouterr().out


def test_the_check_believes_the_folder_and_not_the_reader(tmp_path):
    (group := tmp_path / "data/wx").mkdir(parents=True)
    row = {"group": "wx", "path": ["x"], "received": 1, "created": 0}
    listed = ["good", "altered", "vanished"]
    lines = [json.dumps(row | {"name": name, "file": str(group / name)}) for name in listed]
    (tmp_path / "listing").write_text("\n".join(lines))
    for name, data in ("good", b"1"), ("altered", b"2"), ("stray", b"1"):
        (group / name).write_bytes(data)

    published = {Fingerprint("wx", name, audit.digest_of([b"1"])) for name in listed}
    found = Audit("reader", published, audit.in_folder(tmp_path / "data", tmp_path / "listing"))
    assert (found.intact, found.missing, found.damaged) == (1, 2, 2)
