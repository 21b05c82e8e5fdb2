"""Supervising the programs of EXEC entries, in a process of their own as a gateway does."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from relay.demo.sandbox import wait_until
from tests.cli.harness import held

SUPERVISOR = """
import logging, signal, sys, trio
from pathlib import Path
from relay.gateways.ldm.programs import Programs
from relay.gateways.ldm.setup import parse

async def main(home, site):
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with trio.open_signal_receiver(signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1) as signals:
        async with trio.open_nursery() as nursery:
            programs = Programs(nursery, site)
            programs.configure(parse({"home": "."}, home))
            async for number in signals:
                if number == signal.SIGTERM:
                    break
                if number == signal.SIGHUP:
                    programs.configure(parse({"home": "."}, home))
                print("problems:", programs.problems(), flush=True)
            nursery.cancel_scope.cancel()

trio.run(main, *map(Path, sys.argv[1:]))
"""


class Supervisor:
    def __init__(self, home, site):
        self.home, self.site, self.process = home, site, None

    def run(self, *lines, **scripts):
        for name, script in scripts.items():
            (self.home / name).write_text(script)
        (self.home / "ldmd.conf").write_text("\n".join([*(f'EXEC "sh {name}"' for name in scripts), *lines]))
        if self.process:
            return self.process.send_signal(signal.SIGHUP)
        with (self.home / "log").open("wb") as log:
            command = [sys.executable, "-c", SUPERVISOR, self.home, self.site.directory]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=Path(__file__).parents[3])
        return None

    def wait_for(self, text, file="log", times=1):
        path = self.home / file
        wait_until(lambda: path.exists() and path.read_text().count(text) >= times, f"{text!r} in {file}")
        return path.read_text()

    def pids(self, file, count=1):
        return list(map(int, self.wait_for("\n", file, count).split()))


@pytest.fixture
def supervisor(tmp_path, sandbox):
    supervisor = Supervisor(tmp_path, sandbox.site("site", queue_size="16MB"))
    yield supervisor
    supervisor.process.kill()
    supervisor.process.wait()
    assert "Traceback" not in (tmp_path / "log").read_text()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_program_has_its_home_the_tools_and_the_log(supervisor):
    supervisor.run(job=r'echo data | pqinsert -p "$LDMHOME"; printf "a\033[2Jb\nno newline" >&2')
    log = supervisor.wait_for("no newline")
    assert r"sh: a\x1b[2Jb" in log
    assert held(supervisor.site) == [("idd.exp", str(supervisor.home), b"data\n")]


def test_only_what_fails_starts_again(supervisor):
    supervisor.run(
        'EXEC "absent"', 'EXEC "pqing x"', fails="sleep 99 & echo $! >> left; exit 3", ends="echo $$ >> ran"
    )
    log = supervisor.wait_for("status 3. It starts again in 500 ms")
    assert "status 3. It starts again in 250 ms" in log
    assert not is_alive(supervisor.pids("left")[0])
    assert len(supervisor.pids("ran")) == 1
    supervisor.process.send_signal(signal.SIGUSR1)
    problems = supervisor.wait_for("}]").partition("problems:")[2]
    assert "absent could not be started" in problems
    assert "pqing is not started" in problems


def test_a_reload_touches_only_what_changed(supervisor):
    script = "echo $$ >> $0.pid; exec sleep 99"
    supervisor.run(goes=script, stays=script)
    (goes,), (stays,) = supervisor.pids("goes.pid"), supervisor.pids("stays.pid")
    supervisor.run(stays=script, comes=script)
    supervisor.pids("comes.pid")
    wait_until(lambda: not is_alive(goes), "the old program to end")
    assert is_alive(stays)
    assert supervisor.pids("stays.pid") == [stays]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_supervisor(supervisor, how):
    supervisor.run(
        stubborn="trap '' TERM; sleep 99 & echo $$ $! >> pids; wait",
        daemon="sleep 99 >/dev/null 2>&1 & echo $! >> pids",
        polite="trap 'echo bye > note; exit' TERM; echo $$ >> pids; sleep 99 & wait",
    )
    pids = supervisor.pids("pids", 3)
    supervisor.wait_for("has finished")
    assert all(map(is_alive, pids))
    os.kill(supervisor.process.pid, how)
    wait_until(lambda: not any(map(is_alive, pids)), "the programs to end")
    supervisor.wait_for("bye", "note")
