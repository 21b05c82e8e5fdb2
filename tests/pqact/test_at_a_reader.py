"""`relay read --pqact`."""

import os
import signal
import subprocess

import pytest

from relay.demo.sandbox import wait_until
from tests.cli.harness import relay, rows
from tests.pqact.acting import content, publish, wait_for, wait_to_outgrow


@pytest.fixture
def start(sandbox, hub, group, tmp_path):
    command = ("read", str(hub.invite(group.replace(".", ""))), group, "--pqact", "rules")

    def start(*options):
        with (tmp_path / "log").open("ab") as log:
            return sandbox.spawn(*command, *options, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=log)

    yield start
    assert b"Traceback" not in content(tmp_path / "log")


def test_sighup_reloads_rules_and_scour_files(start, hub, group, tmp_path):
    (tmp_path / "rules").write_text("ANY\t.\tFILE\tfirst")
    (tmp_path / "scour").write_text(". 1 *.a")
    for name in ("old.a", "old.b"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    reader = start("--scour", "scour")
    publish(hub, {"a": b"1"}, group)
    wait_for(tmp_path / "first", b"1")
    wait_until(lambda: not (tmp_path / "old.a").exists(), "scouring")

    (tmp_path / "rules").write_text("ANY\t(\tFILE\tsecond")
    reader.send_signal(signal.SIGHUP)
    wait_until(lambda: b"rules:1" in content(tmp_path / "log"), "the error")
    publish(hub, {"b": b"2"}, group)
    wait_for(tmp_path / "first", b"12")
    reader.terminate()
    assert reader.wait(30) == 0 and (tmp_path / "old.b").exists()
    reader = start("--scour", "scour")
    publish(hub, {"c": b"3"}, group)
    wait_for(tmp_path / "first", b"123")

    (tmp_path / "rules").write_text("ANY\t.\tFILE\tsecond")
    (tmp_path / "scour").write_text(". 1 *.b")
    reader.send_signal(signal.SIGHUP)
    wait_until(lambda: not (tmp_path / "old.b").exists(), "the new scour file")
    publish(hub, {"d": b"4"}, group)
    wait_for(tmp_path / "second", b"4")


def test_kill_9_skips_nothing_and_repeats_nothing_in_a_file(start, hub, group, tmp_path):
    (tmp_path / "rules").write_text(
        'ANY\t.\tFILE\tall\nANY\t0$\tPIPE\tsh -c "cat >>piped"\n'
        'ANY\t000$\tFILE\t-overwrite x\nANY\t(.*000)$\tEXEC\t-wait sh -c "cp -n x seen.\\1"'
    )
    contents = {}
    for turn in range(2):
        batch = {f"{turn}{n:04}": b"%d%04d\n" % (turn, n) * 60 for n in range(5000)}
        publish(hub, batch, group)
        reader = start()
        wait_to_outgrow(tmp_path / "all", sum(map(len, contents.values())))
        reader.kill()
        reader.wait()
        contents |= batch
    assert start("--once").wait(30) == 0
    assert content(tmp_path / "all") == b"".join(contents.values())
    assert {name.encode() for name in contents if name[-1] == "0"} <= set(content(tmp_path / "piped").split())
    assert all(content(tmp_path / f"seen.{name}") == contents[name] for name in contents if name[2:] == "000")


def test_once_resumes_survives_a_function_that_crashes_and_retries(start, hub, group, tmp_path):
    always = 'ANY\t.\tFILE\tfiled\nANY\t.\tPIPE\tsh -c "cat >>piped"\n'
    (tmp_path / "rules").write_text(f"{always}ANY\t.\tPYTHON\tmine:keep\nANY\t(.*)\tFILE\t\\1")
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "def keep(product):\n"
        "    if product.name == 'b' and not os.path.exists('crashed'):\n"
        "        os.mkdir('crashed')\n"
        "        os.kill(os.getpid(), 9)\n"
        "    with open('kept', 'ab') as file:\n"
        "        file.write(product.data)\n"
    )
    publish(hub, {"a": b"1", "b": b"2", "helper.py": b"3"}, group)
    assert start("--once").wait(30) == 0
    assert content(tmp_path / "kept") == b"123" and (tmp_path / "crashed").exists()

    [failure] = rows("pqact", "failures", "--reader", tmp_path)
    assert failure["name"] == "helper.py"
    (tmp_path / "rules").write_text(always)
    publish(hub, {"large": (large := os.urandom(600_000))}, group)
    assert "1 failure" in relay("pqact", "retry", str(failure["number"]), "--reader", tmp_path).said
    assert start("--once").wait(30) == 0
    assert content(tmp_path / "helper.py") == b"3" and rows("pqact", "failures", "--reader", tmp_path) == []
    assert content(tmp_path / "filed") == content(tmp_path / "piped") == b"123" + large
    assert [rule["count"] for rule in rows("pqact", "status", "--reader", tmp_path)[0]["rules"]] == [4, 4]
