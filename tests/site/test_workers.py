import os
import signal
import sys
from pathlib import Path

import pytest

import relay
from relay.demo.sandbox import wait_until
from relay.queue.log import Log

LAUNCHER = """
import runpy, sys
from pathlib import Path
from relay.site import daemon
from relay.local.worker import Orders
from relay.site.services import Service
from relay.site.workers import Job

names = Path(sys.argv[-1]) / "jobs"
daemon.jobs_of = lambda *_: [Job(job, Service("", job), Orders({}, [])) for job in names.read_text().split()]
sys.argv = ["relay", *sys.argv[-3:]]
runpy.run_module("relay", run_name="__main__")
"""

SCRIBE = """
import sys
from contextlib import closing
from relay.errors import RelayError
from relay.subscriptions.parsing import parse_subscription

def work(worker):
    if (worker.site.directory / "broken").exists():
        raise RelayError("The pen is dry. Fill it.")
    print("ready\\x1b[0m", file=sys.stderr)
    names, reloads = [], 0

    def sync():
        with (worker.site.directory / "names").open("a") as file:
            file.writelines(names)
        names.clear()

    with closing(worker.cursor(parse_subscription("*"), sync)) as cursor:
        while not worker.stopping:
            reloads += worker.take_reload()
            worker.publish({"reloads": reloads, "unsynced": len(names)})
            cursor.refill()
            if not cursor.unfinished:
                worker.wait(*cursor.idle())
            while cursor.unfinished:
                names.append(cursor.unfinished.popleft().name + "\\n")
"""

MULE = """
import time

def work(worker):
    worker.publish({"reloads": 0})
    while True:
        time.sleep(60)
"""


@pytest.fixture
def site(sandbox, tmp_path, monkeypatch):
    for name, source in {"launcher": LAUNCHER, "scribe": SCRIBE, "mule": MULE}.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    site = sandbox.site("site", queue_size="2MB", prefix=[sys.executable, tmp_path / "launcher.py"])
    (site.directory / "jobs").write_text("scribe")
    return site


def worker(site, name="scribe", **expected):
    def matching():
        status = site.status()["workers"].get(name, {})
        return status.get("pid") and expected.items() <= status.items() and status

    return wait_until(matching, f"{name} to show {expected}")


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except FileNotFoundError, ProcessLookupError:
        return True


def publish(site, names, size=10):
    with relay.Publisher(site.directory) as publisher:
        for name in names:
            publisher.publish("test", name, os.urandom(size))


def noted(site):
    path = site.directory / "names"
    return path.read_text().split() if path.exists() else []


def test_a_worker_is_reloaded_logged_restarted_and_dismissed(site):
    publish(site, ["before it was configured"])
    site.start()
    first = worker(site, reloads=0)
    site.reload()
    worker(site, reloads=1, pid=first["pid"])
    assert "scribe: ready\\x1b[0m" in site.log_file.read_text()

    publish(site, ["a", "b"])
    os.kill(first["pid"], signal.SIGKILL)
    second = worker(site, reloads=0, restarts=1)
    wait_until(lambda: set(noted(site)) == {"a", "b"}, "the work to be done")

    (site.directory / "jobs").write_text("")
    site.reload()
    wait_until(lambda: has_ended(second["pid"]), "the worker to end")
    assert site.status()["workers"] == {}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_daemon_even_if_they_are_stuck(site, how):
    (site.directory / "jobs").write_text("scribe mule")
    site.start()
    pids = [worker(site, name, reloads=0)["pid"] for name in ("scribe", "mule")]
    site.stop(how)
    wait_until(lambda: all(map(has_ended, pids)), "the workers to end")


def test_the_spool_keeps_what_a_worker_that_is_down_still_needs(site):
    (site.directory / "broken").touch()
    site.start()
    wait_until(
        lambda: site.status()["workers"]["scribe"]["problem"] == "The pen is dry. Fill it.", "a reason"
    )
    names = [str(number) for number in range(60)]
    publish(site, names[:30], 100_000)
    site.stop()
    publish(site, names[30:], 100_000)
    assert Log(site.directory).summary()["spooled"]

    (site.directory / "broken").unlink()
    site.start()
    wait_until(lambda: noted(site) == names, "the backlog to be worked off")
