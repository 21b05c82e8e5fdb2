import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

import relay as api
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.site.config import parse_config
from tests.cli.harness import relay, rows
from tests.servers import program

HAPROXY_CONFIG = Path(__file__).parents[2] / "etc" / "haproxy.cfg"
RULES = "ANY\t^(.*)$\tFILE\t-close\tdone\n"


def make_pool(sandbox, rules=None, **settings):
    """`b` has the lower rank, and is where products enter."""
    b, a = sandbox.site("b"), sandbox.site("a")
    for site, rank in ((a, 2), (b, 1)):
        site.configure(**settings)
        site.configure(pool={"members": [a.address, b.address], "rank": rank})
        if rules:
            (site.directory / "once.conf").write_text(rules)
            site.configure(actions={"pqact": "once.conf", "leader_files": "once.conf"})
    a.join(b.invite("a", publish="*"))
    return a, b


def own_row(site):
    return site.status()["pool"]["members"][0]


def is_acting(site):
    return site.status()["workers"]["actions-leader"].get("leading")


def wait_for_leader(leader, standby):
    wait_until(lambda: is_acting(leader) and own_row(standby)["able"] and not is_acting(standby), "a leader")


@contextmanager
def publishing(site, prefix, every=0.02):
    """Yields the names so far. Each product holds its name and a newline."""
    names, stopping = [], threading.Event()

    def publish():
        with api.Publisher(site=site.directory) as publisher:
            while not stopping.wait(every):
                publisher.send("wx.text", name := f"{prefix}{len(names)}", f"{name}\n".encode())
                names.append(name)

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield names
    finally:
        stopping.set()
        thread.join()


def wait_for_more(names, count):
    goal = len(names) + count
    wait_until(lambda: len(names) >= goal, "products to be published")


def done_at(site, file="done"):
    path = site.directory / "data" / file
    return path.read_text().split() if path.exists() else []


def wait_until_done(names, *sites, file="done"):
    def counts():
        return Counter(name for site in sites for name in done_at(site, file))

    wait_until(lambda: counts().keys() >= set(names), "the rules to act on every product")
    return {name for name in names if counts()[name] > 1}


def web_page(address, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{address}{path}"
        ) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except urllib.error.URLError:
        return None, ""


def spawn(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def start_haproxy(stack, directory, front, servers):
    text = HAPROXY_CONFIG.read_text().replace("bind 127.0.0.1:7388", f"bind {front}")
    for number, (site, web) in enumerate(servers.items(), 1):
        text = text.replace(f"192.0.2.{number}:7388 port 7380", f"{site.address} port {web.split(':')[1]}")
    assert "192.0.2" not in text
    assert f"bind {front}" in text
    (directory / "haproxy.cfg").write_text(text)
    spawn(stack, program("haproxy"), "-db", "-f", directory / "haproxy.cfg")


def test_readers_behind_haproxy_lose_and_repeat_nothing(sandbox, effort):
    count = effort(24, 200)
    program("haproxy")
    front = sandbox.free_address()
    a, b = make_pool(sandbox, address=front)
    webs = {a: sandbox.free_address(), b: sandbox.free_address()}
    for site, web in webs.items():
        site.configure(web={"listen": web})
    (invitation := sandbox.directory / "invitation").write_text(str(b.invite("readers")))
    sandbox.start()
    wait_until(lambda: all(web_page(web, "/healthz")[0] == 200 for web in webs.values()), "health")
    with ExitStack() as stack:
        start_haproxy(stack, sandbox.directory, front, webs)
        command = (
            sys.executable,
            "-P",
            Path(__file__).with_name("many_readers.py"),
            invitation,
            str(count // 2),
        )
        readers = [spawn(stack, *command, stdout=subprocess.PIPE) for _ in range(2)]

        def served(*sites):
            return sum(own_row(site)["downstreams"] for site in sites)

        wait_until(lambda: served(a, b) == count, "the readers", timeout=90, interval=0.25)
        assert served(a) > count // 4 < served(b)
        with publishing(b, "p", every=0.3) as names:
            wait_for_more(names, 2)
            a.stop(signal.SIGKILL)
            wait_until(lambda: served(b) == count, "the readers to move", timeout=60, interval=0.25)
            wait_for_more(names, 2)
        wait_until(lambda: 'relay_pool_members{state="up"} 1.0' in web_page(webs[b], "/metrics")[1], "one up")
        relay("insert", "-g", "wx.text", "-n", "end", "-", site=b)
        got = [each for process in readers for each in json.loads(process.communicate(timeout=60)[0])]
    assert got == [names] * count


def take_over(standby, what, fail):
    before, started = len(done_at(standby)), time.monotonic()
    fail()
    wait_until(lambda: len(done_at(standby)) > before, "the standby to act")
    print(f"The rules ran elsewhere {time.monotonic() - started:.2f} s after the leader was {what}.")


def signal_all(pids, how):
    for pid in pids:
        os.kill(pid, how)


def test_the_only_member_with_the_leaders_rules_refuses_to_drain(sandbox):
    a, b = make_pool(sandbox, RULES)
    b.configure(actions={"pqact": ["once.conf"]})
    sandbox.start()
    wait_until(lambda: own_row(a)["leading"] and a.status()["pool"]["members"][1]["state"] == "up", "a pool")
    assert "none can take them over" in relay("drain", site=a, ok=False).said
    assert own_row(a)["state"] == "up"


def test_the_leaders_rules_move_and_skip_nothing(sandbox):
    a, b = make_pool(sandbox, RULES)
    a.configure(web={"listen": (web := sandbox.free_address())})
    sandbox.start()
    wait_for_leader(a, b)

    def processes():
        status = a.status()
        return [status["pid"], status["workers"]["actions-leader"]["pid"]]

    with publishing(b, "killed") as killed:
        wait_until(lambda: len(done_at(a)) > 40, "the leader to act")
        assert not done_at(b)
        pids = processes()
        take_over(b, "killed", lambda: signal_all(pids, signal.SIGKILL))
    a.stop()
    assert "killed0" not in wait_until_done(killed, a, b)

    with publishing(b, "clean") as clean:
        a.start()
        wait_for_leader(a, b)
        wait_for_more(clean, 5)
        assert "Drained" in relay("drain", site=a).said
        wait_for_leader(b, a)
        wait_until(lambda: web_page(web, "/healthz")[0] == 503, "the health check to fail")
        assert "nowhere to move to" in relay("drain", site=b, ok=False).said
        relay("drain", "--undo", site=a)
        wait_for_leader(a, b)
    assert not wait_until_done(clean, a, b)

    with publishing(b, "frozen") as frozen:
        pids = processes()
        try:
            take_over(b, "frozen", lambda: signal_all(pids, signal.SIGSTOP))
        finally:
            signal_all(pids, signal.SIGCONT)
        wait_until(lambda: own_row(b)["able"] and not own_row(b)["leading"], "the lead to go back")
        wait_for_leader(a, b)
    wait_until_done(frozen, a, b)

    with publishing(b, "stopped") as stopped:
        wait_until(lambda: "stopped5" in done_at(a), "the leader to act")
        take_over(b, "stopped", a.stop)
    assert not wait_until_done(stopped, a, b)
    wait_until(lambda: b.status()["verdict"]["level"] == "warning", "the member to be missed")
    shown = relay("status", site=b, ok=None).stdout.decode()
    assert "Actions as the leader: 1 rule" in shown
    assert f"The member a ({a.address}) is down" in shown


def has_heard_of_one(site):
    with closing(sqlite3.connect(site.directory / "actions-leader" / "actions.db")) as database:
        return database.execute("select 1 from finished").fetchone()


@pytest.mark.long
def test_jobs_that_wait_for_a_slow_command_are_not_finished(sandbox):
    slow = "ANY\t^(slow.*)$\tEXEC\t-wait\tsh ../slow.sh \\1\nANY\t^(relay.*)$\tFILE\t../\\1\n"
    a, b = make_pool(sandbox, RULES + slow)
    (a.directory / "slow.sh").write_text("echo $1 >> begun; while [ -d /proc/$PPID ]; do sleep 0.1; done\n")
    (b.directory / "slow.sh").write_text("echo $1 >> slowly\n")
    sandbox.start()
    wait_for_leader(a, b)
    with api.Publisher(site=b.directory) as publisher:
        for name in ("slow1", "quick", "slow2"):
            publisher.send("wx.text", name, f"{name}\n".encode())
    wait_until(lambda: done_at(a, "begun") and len(done_at(a)) == 3, "the slow command to begin")
    wait_until(lambda: a.status()["workers"]["actions-leader"]["waiting"] == 2, "two jobs to wait")
    wait_until(lambda: has_heard_of_one(b), "the standby to hear of the quick product")
    worker = a.status()["workers"]["actions-leader"]["pid"]
    signal_all([a.process.pid, worker], signal.SIGKILL)
    a.stop()
    wait_until_done(["slow1", "slow2"], b, file="slowly")
    assert "quick" not in done_at(b)
    a.start()
    wait_for_leader(a, b)
    assert rows("pqact", "status", site=a)[0]["waiting"] == 0
    assert done_at(a, "begun") == ["slow1"]

    relay("insert", "-g", "wx.text", "-n", "relay.toml", "-", site=b)
    wait_until(lambda: a.status()["workers"]["actions-leader"]["failed"], "a failure")
    (failure,) = rows("pqact", "failures", site=a)
    assert "1 failure forgotten" in relay("pqact", "retry", str(failure["number"]), "--forget", site=a).said


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[pool]\nrank = 1", "members"),
        ('[pool]\nmembers = ["a:b:c:"]', ":2: members:"),
        ("rank = 1", r"Move it below the line \[pool\]"),
        ('listen = "none"\n[pool]\nmembers = ["a"]', "dial each other"),
        ('shadow = true\n[pool]\nmembers = ["a"]', "cannot be in a pool"),
        ('[actions]\npqact = "a.conf"\nleader_files = "b.conf"', "b.conf is not run here"),
    ],
)
def test_mistakes_in_the_config_are_named(tmp_path, text, complaint):
    with pytest.raises(RelayError, match=complaint):
        parse_config(text, tmp_path / "relay.toml")


def test_a_file_that_an_exec_line_runs_can_be_the_leaders(tmp_path):
    (tmp_path / "ldmd.conf").write_text(f'EXEC "pqact {tmp_path}/mail"\nEXEC "pqact {tmp_path}/files"\n')
    config = parse_config('[ldm]\n[Actions]\nLeader_Files = ["mail"]', tmp_path / "relay.toml")
    marks = {each.file.name: each.leader_only for each in config.setups["actions"].listings}
    assert marks == {"mail": True, "files": False}
