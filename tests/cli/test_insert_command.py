import os
import signal

import pytest

from relay.demo.sandbox import wait_until
from tests.cli.harness import Running, held, insert, make_files, relay, rows, wait_for_count


@pytest.fixture(params=["running", "stopped"])
def site(request, sandbox):
    return request.getfixturevalue("hub") if request.param == "running" else sandbox.site("stopped")


def test_files_directories_and_standard_input(site, group, tmp_path):
    (tmp_path / "tree/below").mkdir(parents=True)
    odd, large = os.fsdecode(b"caf\xe9\n\x1b[2J"), os.urandom(700_000)
    for name, data in {"tree/below/deep": b"1", "tree/empty": b"", odd: b"2", "large": large}.items():
        (tmp_path / name).write_bytes(data)

    done = relay(
        "insert", "-g", group.upper(), "tree", odd, "large", "-", site=site, input=large, cwd=tmp_path
    )
    expected = [("below/deep", b"1"), ("empty", b""), (odd, b"2"), ("large", large), ("stdin", large)]
    assert held(site, group) == [(group, *each) for each in expected]
    for output in done.stdout, relay("ls", group, site=site).stdout:
        assert output.count(b"\n") == 5
        assert b"\x1b" not in output
    listed = rows("ls", group, site=site)
    assert [relay("cat", listed[row]["id"], site=site).stdout for row in (1, 4)] == [b"", large]


def test_duplicates_and_on_off_on(site, group):
    states = [b"on", b"on", b"off", b"on", b"on"]
    receipts = [insert(site, group, "switch", state) for state in states]
    assert [receipt["duplicate"] for receipt in receipts] == [False, True, False, False, True]
    assert receipts[0]["id"] == receipts[1]["id"] != receipts[3]["id"] == receipts[4]["id"]
    assert [data for *_, data in held(site, group)] == [b"on", b"off", b"on"]


def test_on_off_on_reaches_a_reader_as_three(hub, group, tmp_path):
    for state in b"on", b"off", b"on":
        insert(hub, group, "switch", state)
    assert len(rows("read", str(hub.invite("reader")), group, "--once", "--to", tmp_path / "data")) == 3
    assert (tmp_path / "data" / group / "switch").read_bytes() == b"on"


def test_several_at_once(site, group, sandbox, tmp_path):
    batches = [make_files(tmp_path / f"files{seed}", [2_000] * 100 + [400_000], seed) for seed in range(3)]
    arguments = ("insert", "--site", site.directory, "-g", group)
    inserters = [
        Running(sandbox, f"insert{seed}", *arguments, tmp_path / f"files{seed}") for seed in range(3)
    ]
    assert [inserter.process.wait(90) for inserter in inserters] == [0, 0, 0]
    assert sorted(held(site, group)) == [(group, *each) for batch in batches for each in batch.items()]


def paused_insert(sandbox, site):
    """An insert that has published some files, and waits at a pipe with more to come."""
    first, pipe, rest = (sandbox.directory / name for name in ("first", "pipe", "rest"))
    contents = make_files(first, [5_000] * 300 + [400_000]) | {"pipe": b"|"} | make_files(rest, [500] * 50, 1)
    os.mkfifo(pipe)
    inserter = Running(sandbox, "inserter", "insert", "--site", site.directory, "-g", "wx", first, pipe, rest)
    wait_for_count(1, site)

    def finish():
        pipe.write_bytes(b"|")
        assert inserter.process.wait(60) == 0
        assert held(site) == [("wx", *each) for each in contents.items()]
        assert [(row["name"], row["duplicate"]) for row in inserter.rows()] == [(n, False) for n in contents]

    return finish


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_daemon_ends_meanwhile(sandbox, how):
    site = sandbox.site("site")
    site.start()
    finish = paused_insert(sandbox, site)
    site.stop(how)
    finish()


def test_the_daemon_starts_meanwhile(sandbox):
    site = sandbox.site("site")
    finish = paused_insert(sandbox, site)
    site.start(wait=False)
    wait_until(site.site.socket_file.exists, "the daemon to ask for the queue")
    finish()
    site.wait_until_running()


def test_an_insert_that_waits_for_its_input_does_not_keep_the_daemon_from_starting(sandbox):
    site = sandbox.site("site")
    finish = paused_insert(sandbox, site)
    site.start(wait=False)
    wait_until(lambda: "is running" in site.log_file.read_text(), "the daemon to get the queue", timeout=20)
    finish()
