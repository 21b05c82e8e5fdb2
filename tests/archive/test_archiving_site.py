import json
import os
import shutil
import signal
import subprocess
import time

import pytest

import relay
from relay import subscribe
from relay.archive.archive import whole_log
from relay.demo.sandbox import RELAY, wait_until
from relay.queue.log import Log
from tests.conftest import checked_sandbox

ARCHIVE = {"groups": "kept.*", "max_age": "1d"}


def publish(site, group, names, size=50_000):
    contents = {str(name): os.urandom(size) for name in names}
    with relay.Publisher(site.directory) as publisher:
        for name, content in contents.items():
            publisher.publish(group, name, content)
    return contents


def turn_the_queue(site):
    """Afterwards, nothing that came before is in the ring or the spool."""
    end = Log(site.directory).ring.head
    cursor = site.directory / "cursors" / "worker.archive.v1"
    wait_until(lambda: cursor.exists() and json.loads(cursor.read_bytes())[0] >= end, "the archiver")
    publish(site, "passing", range(12), 200_000)
    wait_until(lambda: Log(site.directory).seek(0).position >= end, "the spool to be released")


def total(site):
    return (whole_log(site.directory).archive.summary() or {}).get("products")


def run(site, *arguments):
    return subprocess.run([*RELAY, *map(str, arguments), "--site", site.directory], capture_output=True)


def held(site, patterns="kept.*", **options):
    products = relay.subscribe(patterns, site=site.directory, follow=False, **{"since": "all"} | options)
    return [(product.name, product.data) for product in products]


@pytest.fixture(scope="module")
def keeper(tmp_path_factory):
    """A site whose `old` products are only in its archive. `times` lie around the second of them."""
    with checked_sandbox(tmp_path_factory.mktemp("keeper")) as sandbox:
        site = sandbox.site("keeper", queue_size="2MB", archive=ARCHIVE)
        site.start()
        site.old, site.times = publish(site, "kept.a", ["first", "latest"], 1_000), [time.time()]
        site.old |= publish(site, "kept.a", ["large"], 700_000)
        site.times.append(time.time())
        site.newest = publish(site, "kept.a", ["latest"], 1_000)["latest"]
        site.secret = publish(site, "kept.secret", ["secret"], 1_000)
        turn_the_queue(site)
        site.all = [*site.old.items(), ("latest", site.newest), *publish(site, "kept.a", ["new"]).items()]
        yield site


def test_a_subscription_runs_from_the_archive_into_the_queue(keeper, caplog):
    assert held(keeper, "kept.a") == keeper.all
    assert not caplog.records


def test_a_range_is_listed_and_replayed(keeper):
    since, until = keeper.times
    large = [("large", keeper.old["large"])]
    assert held(keeper, since=since, until=until) == large
    assert [(p.name, p.data) for p in subscribe(site=keeper.directory, since=since, until=until)] == large
    listed = run(keeper, "ls", "kept.* name=^la", "--until", until, "--json").stdout.splitlines()
    assert [json.loads(line)["name"] for line in listed] == ["latest", "large"]
    assert b"Swap them" in run(keeper, "ls", "--since", until, "--until", since).stderr


def test_cat_and_fetch_find_by_id_and_by_name(keeper):
    ids = {p.name: p.id for p in relay.subscribe("kept.a", site=keeper.directory, since="all", follow=False)}
    assert run(keeper, "cat", ids["large"]).stdout == keeper.old["large"]
    assert run(keeper, "cat", "-g", "kept.a", "-n", "latest").stdout == keeper.newest
    assert relay.fetch(ids["first"], site=keeper.directory).data == keeper.old["first"]
    earlier = relay.fetch(group="kept.a", name="latest", at=keeper.times[0], site=keeper.directory)
    assert earlier.data == keeper.old["latest"]


def test_the_status_shows_the_archive_and_its_worker(keeper):
    status = json.loads(run(keeper, "status", "--json").stdout)
    assert status["archive"]["products"] >= 5
    assert status["workers"]["archive"]["restarts"] == 0


def test_a_reader_fetches_only_within_its_rights(keeper):
    invitation = str(keeper.invite("fetcher", read="kept.a"))
    assert relay.fetch(group="kept.a", name="large", invitation=invitation).data == keeper.old["large"]
    with pytest.raises(relay.RelayError, match="No site"):
        relay.fetch(group="kept.secret", name="secret", invitation=invitation)


def test_a_reader_catches_up_from_the_archive_within_its_rights(keeper):
    invitation = str(keeper.invite("reader", read="kept.a"))
    products = relay.subscribe("*", invitation=invitation, since="all", follow=False)
    assert [(product.name, product.data) for product in products] == keeper.all


def test_a_new_site_catches_up_from_the_archive(keeper, sandbox):
    site = sandbox.site("newcomer")
    site.join(keeper.invite("newcomer", read="kept.*"), "kept.*")
    site.start()
    wait_until(lambda: site.count() == len(keeper.all) + 1, "it to catch up")
    assert held(site, "kept.a") == keeper.all
    assert held(site, "kept.secret") == list(keeper.secret.items())
    assert not site.status()["gaps"]


def test_each_product_is_archived_once_whatever_is_killed(sandbox):
    site = sandbox.site("site", queue_size="2MB", archive=ARCHIVE)
    site.start()
    contents = {}
    for turn in range(3):
        pid = wait_until(lambda: site.status()["workers"]["archive"]["pid"], "the archiver to start")
        contents |= publish(site, "kept.a", range(30 * turn, 30 * turn + 30))
        wait_until(lambda: site.status()["workers"]["archive"].get("behind") == 0, "it to catch up")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: site.status()["workers"]["archive"]["pid"] != pid, "it to end")
    site.stop(signal.SIGKILL)
    contents |= publish(site, "kept.a", ["while it was down"])
    site.start()
    wait_until(lambda: total(site) == len(contents), "all to be archived")
    site.stop()

    # With all else lost, a new queue continues after the archive.
    shutil.rmtree(site.directory / "spool", ignore_errors=True)
    for path in [site.directory / "queue", *site.directory.glob("state.db*")]:
        path.unlink()
    site.start()
    contents |= publish(site, "kept.a", ["afterwards"])
    wait_until(lambda: total(site) == len(contents), "the new queue to be archived")
    assert held(site) == list(contents.items())


def test_the_archive_is_replayed_through_rules(keeper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules").write_text('ANY\t.\tFILE\tfiled\nANY\t.\tPIPE\tsh -c "cat >piped"')
    done = run(keeper, "pqact", "replay", "kept.a", "--since", "all", "--pqact", "rules")
    assert done.returncode == 0 and b"Replayed 5 products" in done.stderr
    everything = b"".join(data for _, data in keeper.all)
    assert (tmp_path / "filed").read_bytes() == (tmp_path / "piped").read_bytes() == everything
