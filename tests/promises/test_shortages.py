"""A real site runs out of disk or descriptors, or finds its disk read-only, and heals when that ends."""

import errno
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from relay.demo.sandbox import RELAY, wait_until
from relay.errors import RelayError
from tests.conftest import checked_sandbox
from tests.promises.harm import PATIENCE, SIZES, Pair
from tests.small_disk import fill_up, run_on_small_disk

pytestmark = pytest.mark.long


def command(site, *arguments):
    return subprocess.run([*RELAY, *arguments, "--site", site.directory], capture_output=True, text=True)


def publish_while_it_lasts(pair, rounds):
    """The names that the hub took, and those that the victim acknowledged."""
    names = set()
    for _ in range(rounds):
        names |= pair.publish(pair.hub, "wx.kept", SIZES)
        with suppress(RelayError):
            names |= pair.publish(pair.victim, "wx.kept", SIZES)
        time.sleep(1)
    return names


def check_heals(pair, names):
    pair.wait_to_read(names)
    pair.wait_for_rules(pair.publish(pair.victim, "wx.kept", SIZES) | names)


def on_a_failing_disk(disk, elsewhere, seed):
    with checked_sandbox(elsewhere) as sandbox:
        (disk / "victim").mkdir()
        (elsewhere / "victim").symlink_to(disk / "victim")
        pair = Pair.with_services(sandbox, seed, queue_size="40MB", nntp={"listen": sandbox.free_address()})
        victim = pair.victim
        check_heals(pair, publish_while_it_lasts(pair, 1))

        fill_up(disk / "filler")
        names = publish_while_it_lasts(pair, 6)
        pair.wait_for_report("disk")
        assert "Traceback" not in command(victim, "status").stderr
        victim.stop()
        fill_up(disk / "filler")
        victim.start()
        names |= publish_while_it_lasts(pair, 2)
        (disk / "filler").unlink()
        check_heals(pair, names)

        victim.stop()
        names = pair.publish(pair.hub, "wx.kept", SIZES)
        subprocess.run(["mount", "-o", "remount,bind,ro", disk], check=True)
        for refused in (command(victim, "daemon"), command(victim, "insert", "-g", "wx.kept", __file__)):
            assert refused.returncode and "Read-only" in refused.stderr and "Traceback" not in refused.stderr
        assert command(victim, "ls").stdout
        subprocess.run(["mount", "-o", "remount,bind,rw", disk], check=True)
        victim.start()
        check_heals(pair, names)


def test_a_full_or_read_only_disk(tmp_path, seed):
    (tmp_path / "disk").mkdir()
    run_on_small_disk("tests.promises.test_shortages", tmp_path / "disk", "450m", tmp_path, seed)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_disk_that_turns_read_only_under_the_daemon(sandbox, seed, tmp_path, monkeypatch):
    library, switch = tmp_path / "read_only.so", tmp_path / "switch"
    source = Path(__file__).with_name("read_only.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    pair = Pair.with_services(sandbox, seed, nntp={"listen": sandbox.free_address()})
    victim = pair.victim
    victim.stop()
    with monkeypatch.context() as environment:
        environment.setenv("LD_PRELOAD", str(library))
        environment.setenv("READ_ONLY", f"{victim.directory}/")
        environment.setenv("READ_ONLY_SWITCH", str(switch))
        victim.start()
    check_heals(pair, earlier := publish_while_it_lasts(pair, 1))

    held = pair.read()
    switch.touch()
    with pytest.raises(RelayError, match="Read-only"):
        pair.publish(victim, "wx.kept", SIZES)
    names = publish_while_it_lasts(pair, 7)
    pair.wait_for_report("disk")
    assert pair.read() == held
    switch.unlink()
    check_heals(pair, earlier | names)
    assert victim.process.poll() is None and "damaged" not in victim.log_file.read_text()


def test_running_out_of_descriptors(sandbox, seed):
    pair = Pair.with_services(sandbox, seed)
    victim = pair.victim
    pair.read(resume="slow")
    check_heals(pair, names := publish_while_it_lasts(pair, 1))
    starved = [victim.process.pid, *(each["pid"] for each in victim.status()["workers"].values())]
    usual = resource.prlimit(victim.process.pid, resource.RLIMIT_NOFILE)
    for pid in starved:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    for _ in range(7):
        names |= pair.publish(pair.hub, "wx.kept", SIZES)
        time.sleep(1)
    assert os.strerror(errno.EMFILE) in victim.log_file.read_text()
    for pid in starved:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    pair.wait_to_read(names, resume="slow")
    check_heals(pair, names)
    wait_until(victim.linked, "the link", PATIENCE)


if __name__ == "__main__":
    on_a_failing_disk(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
