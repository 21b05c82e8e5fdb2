"""Beside the LDM in LDMHOME, in a network namespace, where port 388 is free and nothing gets out."""

import csv
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

import relay
from benchmarks.ldm import Ldm, LdmError, installation
from relay.demo.sandbox import RELAY, wait_until
from relay.gateways.ldm.marks import MARKS_FILE, load_marks, save_marks
from relay.subscriptions.feedtypes import parse_feedtype
from tests.gateways.ldm.wire import LOOPBACK, Gateway

pytestmark = pytest.mark.skipif(not installation(), reason="LDMHOME does not lead to an LDM")

PRODUCT_LINE = re.compile(r"(?:INFO|DEBUG) +([0-9a-f]{32} +\d+ \d{14}\.\d{6} \S+ \d{3,}  .*) (\S+)$", re.M)


@pytest.fixture
def inside():
    """What to put before a command for it to run in the namespace."""
    as_user = os.geteuid() != 0
    ip = shutil.which("ip", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    prepare = f"{ip} link set lo up && mount -t tmpfs tmpfs /run && echo ready && read _"
    command = ["unshare", "--net", "--mount", "--ipc", *["--map-root-user"] * as_user, "sh", "-c", prepare]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot make a network namespace")
        user = ["--user", "--preserve-credentials"] * as_user
        yield ["nsenter", "--target", str(holder.pid), *user, "--net", "--mount", "--ipc", "--wd=."]


@pytest.fixture
def new_ldm(tmp_path, inside):
    with ExitStack() as stack:
        yield lambda *conf, **more: stack.enter_context(
            Ldm(tmp_path, conf, product_size=100_000, capacity=400, prefix=inside, **more)
        )


def listing(ldm):
    """Each product's header as pqcat prints it, and its origin."""
    log = ldm.home / "pqcat.log"
    log.unlink(missing_ok=True)
    ldm.run("pqcat", "-vxO", "-l", str(log), os.devnull)
    return PRODUCT_LINE.findall(log.read_text())


def test_samples_cross_two_relays_unchanged_while_each_host_restarts(shared, sandbox, inside, new_ldm):
    with (shared / "products/manifest.tsv").open() as file:
        samples = list(csv.DictReader(file, delimiter="\t"))
    source = new_ldm("ALLOW ANY ^127", port=3881)
    first = Gateway(sandbox, "first", source.request_line("ANY"), prefix=inside)
    second = Gateway(sandbox, "second", "ALLOW ANY ^127", address=f"{LOOPBACK}:3882", prefix=inside)
    second.site.join(first.site.invite("second", may_export=True))
    sink = new_ldm(f"REQUEST ANY .* {LOOPBACK}:3882", port=3883)
    source.start()
    sandbox.start()
    second.listening()
    sink.start()
    inserted = []

    def insert(part):
        for sample in samples[part::6]:
            inserted.append((shared / "products" / sample["file"]).read_bytes())
            feedtype, identifier = parse_feedtype(sample["feedtype"]), sample["identifier"].encode()
            source.queue.insert(len(inserted), inserted[-1], feedtype=feedtype, identifier=identifier)

    def has_all():
        source.wake_feeders()
        return sum(1 for _ in sink.queue.newest_first()) >= len(inserted)

    def has_all_after_waking():
        sink.wake_requesters()
        return has_all()

    insert(0)
    wait_until(has_all, "the first products")
    restarts = [
        (source.stop, source.start),
        (first.site.stop, first.site.start),
        (lambda: os.kill(first.status()["pid"], signal.SIGKILL), lambda: None),
        (lambda: second.site.stop(signal.SIGKILL), second.site.start),
        (sink.stop, sink.start),
    ]
    for part, (stop, start) in enumerate(restarts, 1):
        stop()
        insert(part)
        restarted = time.time()
        start()
        wait_until(has_all_after_waking, f"the products after restart {part}", interval=0.1)

    sent, received = listing(source), listing(sink)
    assert len(sent) == len(samples)
    assert sorted(header for header, _ in received) == sorted(header for header, _ in sent)
    assert {origin for _, origin in received} == {f"ldm.invalid_v_{LOOPBACK}"}
    order = [each.sequence for each in sink.queue.newest_first()][::-1]
    assert sink.run("pqcat") == b"".join(inserted[sequence - 1] for sequence in order)
    assert len(first.held()) == len(second.held()) == len(samples)
    assert "gap" not in first.site.log_file.read_text()
    # LDM would drop a repeat unseen, so count what the last connection carried.
    (downstream,) = wait_until(
        lambda: [each for each in second.peers() if each["lag"] == 0 and each["since"] > restarted],
        "the status",
    )
    last_part = sum(map(len, inserted[-len(samples[5::6]) :]))
    assert downstream["bytes_sent"] < last_part + 200 * len(samples[5::6])


@pytest.mark.long
def test_what_left_its_queue_during_an_outage_is_a_gap(sandbox, inside, new_ldm):
    source = new_ldm("ALLOW ANY ^127", port=3881)
    gateway = Gateway(sandbox, "gateway", source.request_line(), prefix=inside)
    source.queue.insert(1, b"before")
    source.start()
    sandbox.start()
    path = gateway.site.directory / MARKS_FILE
    wait_until(lambda: any(mark.signature for mark in load_marks(path).values()), "the first product")
    gateway.site.stop()
    marks = load_marks(path)
    save_marks(path, {key: mark._replace(idle_at=time.time() - 3600) for key, mark in marks.items()})
    for sequence in range(2, 600):
        source.queue.insert(sequence, bytes(100_000))
    gateway.site.start()
    gateway.refusal("gap", "no longer has the last product")


def test_its_tools_work_against_a_gateway(sandbox, inside, new_ldm, tmp_path):
    conf = "ALLOW EXP ^127", r"ACCEPT EXP \.dat$ ^127"
    gateway = Gateway(sandbox, "gateway", *conf, address=f"{LOOPBACK}:388", prefix=inside)
    sandbox.start()
    gateway.listening()
    ldm = new_ldm("ALLOW ANY ^127")
    files = {"small.dat": b"small\n", "large.dat": os.urandom(700_001), "unwanted.txt": b"no"}
    for name, data in files.items():
        (ldm.home / name).write_bytes(data)

    ldm.run("ldmping", "-i", "0", LOOPBACK)
    ldm.run("ldmsend", "-h", LOOPBACK, *files)
    with pytest.raises(LdmError, match="status 5"):
        ldm.run("ldmsend", "-h", LOOPBACK, "-f", "NGRID", "small.dat")
    assert [(each.name, each.data) for each in gateway.held()] == list(files.items())[:2]

    with relay.Publisher(gateway.site.directory) as publisher:
        publisher.publish("idd.exp", "empty", b"")
        publisher.publish("idd.exp", "last", b"the end")
    notices, fed = tmp_path / "notices", tmp_path / "fed"
    ldm.spawn("notifyme", "-v", "-l", str(notices), "-h", LOOPBACK, "-o", "60")
    with fed.open("wb") as output:
        ldm.spawn("feedme", "-l-", "-h", LOOPBACK, "-o", "60", stdout=output)
    expected = files["small.dat"] + files["large.dat"] + b"the end"
    wait_until(lambda: fed.read_bytes() == expected, "feedme")
    wait_until(lambda: "last" in notices.read_text(), "notifyme")
    assert re.findall(r"(\d+) \d{14}\.\d{6} EXP \d{3}  (\S+)", notices.read_text()) == [
        ("6", "small.dat"),
        ("700001", "large.dat"),
        ("0", "empty"),
        ("7", "last"),
    ]


def test_alternate_feeds_reclass_and_statistics_work_with_it(sandbox, inside, new_ldm):
    """The gateway and the LDM each list an absent host first, so both ask as alternates."""
    ldm = new_ldm(
        "ALLOW NGRID ^127",
        "ACCEPT EXP ^rtstats ^127",
        f"REQUEST NGRID|NIMAGE .* {LOOPBACK}:1",
        f"REQUEST NGRID|NIMAGE .* {LOOPBACK}:3882",
        port=3881,
    )
    conf = (
        "ALLOW NIMAGE ^127",
        f"REQUEST ANY .* {LOOPBACK}:1",
        ldm.request_line("ANY"),
        f'EXEC "rtstats -h {LOOPBACK} -P 3881 -f NGRID"',
    )
    gateway = Gateway(sandbox, "gateway", *conf, address=f"{LOOPBACK}:3882", prefix=inside)
    sizes = [0, 5, 600_001]
    with relay.Publisher(gateway.site.directory) as publisher:
        for size in sizes:
            publisher.publish("idd.nimage", str(size), bytes(size))
    for size in sizes:
        ldm.queue.insert(size, bytes(size), feedtype=parse_feedtype("NGRID"))
    sandbox.start()
    gateway.listening()
    ldm.start()

    wait_until(lambda: len(gateway.held("idd.ngrid.*")) == 3, "the LDM's products")
    ldm.wait_until(lambda: ldm.run("pqcat", "-f", "NIMAGE") == bytes(sum(sizes)), "get the products", 10)
    assert sum(each.size == 0 for each in ldm.queue.newest_first()) == 2
    assert [each.data for each in gateway.held("idd.ngrid.*")] == [bytes(size) for size in sizes]
    reading = [
        *inside,
        *RELAY,
        "read",
        f"ldm://{LOOPBACK}:3881",
        "idd.ngrid.*",
        "--once",
        "--to",
        ldm.home / "read",
    ]
    subprocess.run(reading, check=True, timeout=60)
    assert sorted(each.stat().st_size for each in ldm.home.glob("read/idd.ngrid.*/benchmark/*")) == sizes
    assert "willing to be an alternate feeder" in ldm.log()
    assert "as alternate: it grants only NGRID" in gateway.site.log_file.read_text()
    report = wait_until(lambda: ldm.run("pqcat", "-p", "^rtstats-.*/gateway.example/NGRID/"), "statistics")
    assert report.split()[2:5] == [b"gateway.example", b"NGRID", b"ldm.invalid_v_127.0.0.1"]
