"""Each kind of stored file is harmed at a real site, while it is stopped and while it runs."""

import re
import signal
import subprocess
import time
from random import Random
from urllib.request import urlopen

import pytest

from relay.demo.sandbox import RELAY, wait_until
from relay.errors import RelayError
from relay.site.credentials import load_credentials
from tests.promises.harm import HARMS, PATIENCE, SIZES, Pair, flip

EVERY_HARM = " ".join(HARMS)
# Each kind's files, and the harms that must be reported. The rest may touch nothing that is ever read.
KINDS = {
    "ring": ("queue", EVERY_HARM),
    "history": ("history-*", "truncate delete"),
    "state": ("state.db", "zero_first_sector truncate delete"),
    "spool": ("spool/lagging/*", EVERY_HARM),
    "partitions": ("archive/*.v1", "truncate delete"),
    "index": ("archive/index.db", ""),
    "backlog": ("actions/actions.db", "delete"),
    "articles": ("nntp/[ns]*.db", "delete"),
    "cursors": ("cursors/worker.*", "delete"),
    "trail": ("trail.v1/*/*", ""),
    "statistics": ("statistics.v1", ""),
}


def fill_every_store(pair):
    """Afterwards the newest are in the ring, and older ones in the spool and the archive."""
    pair.read(resume="slow")
    kept = pair.publish(pair.hub, "wx.kept", SIZES) | pair.publish(pair.victim, "wx.kept", SIZES)
    pair.settle()
    passing = pair.publish(pair.hub, "wx.passing", 4 * SIZES)
    pair.settle()
    passing |= pair.publish(pair.victim, "wx.passing", SIZES)
    pair.settle()
    pair.wait_for_workers()
    return kept, passing


def keep_running(site):
    """As systemd would. Only a mapped file that is cut short under the daemon may end it, and only once."""
    if site.process.poll() is not None:
        assert site.process.returncode == -signal.SIGBUS
        site.start()


@pytest.mark.long
@pytest.mark.parametrize("when", ["stopped", "running"])
@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_reported_and_made_good(sandbox, seed, kind, when, record_property):
    pair = Pair.with_services(
        sandbox, seed, **{"nntp": {"listen": sandbox.free_address()}} if kind == "articles" else {}
    )
    victim, (pattern, always_reported) = pair.victim, KINDS[kind]
    for name, harm in HARMS.items():
        kept, passing = fill_every_store(pair)
        wait_until(lambda: any(victim.directory.glob(pattern)) or kind == "statistics", pattern, PATIENCE)
        if when == "stopped" or kind == "statistics":
            victim.stop()
        paths, log_start = sorted(victim.directory.glob(pattern)), victim.log_file.stat().st_size
        assert paths
        for path in paths:
            harm(path, pair.random)
        if not victim.process:
            victim.start()
        else:
            time.sleep(1)
            keep_running(victim)
            victim.wait_until_running()
        pair.wait_to_read(kept | passing, resume="slow")
        if when == "stopped" and name in always_reported:
            pair.wait_for_report("damaged", log_start)
        pair.wait_for_rules(pair.publish(pair.hub, "wx.passing", SIZES))
        pair.wait_to_read(kept)
        wait_until(lambda: all(each["pid"] for each in victim.status()["workers"].values()), "the workers")
        reports = re.findall("damaged: ", victim.log_file.read_text()[log_start:])
        record_property(name, f"{len(reports)} reports")
    victim.stop()
    victim.start()
    pair.wait_for_rules(pair.publish(victim, "wx.kept", SIZES))


def test_damaged_products_are_fetched_again_for_those_who_missed_them(sandbox, seed):
    pair = Pair(sandbox, seed, web={"listen": (web := sandbox.free_address())})
    pair.read(resume="slow")
    names = pair.publish(pair.hub, "wx.theirs", SIZES) | pair.publish(pair.victim, "wx.own", SIZES)
    pair.settle()
    assert set(pair.read(resume="prompt")) == names
    queue = pair.victim.directory / "queue"
    stored = queue.read_bytes()
    for data in pair.products.values():
        flip(queue, stored.index(data[:100]) + 50, pair.random)
    pair.wait_to_read(names, resume="slow")
    assert not pair.read(resume="prompt")
    assert sorted(pair.read()) == sorted(names)
    pair.wait_for_report("damaged")

    def is_in_the_metrics():
        with urlopen(f"http://{web}/metrics") as answer:
            return f'refusals_total{{reason="damaged"}} {len(names)}'.encode() in answer.read()

    wait_until(lambda: pair.victim.status()["workers"]["web"].get("url"), "the web server", PATIENCE)
    wait_until(is_in_the_metrics, "the metrics", PATIENCE, 0.2)

    second = subprocess.run(
        [*RELAY, "daemon", "--site", pair.victim.directory], capture_output=True, text=True
    )
    assert second.returncode and "already running" in second.stderr
    assert pair.victim.linked()


@pytest.mark.parametrize("name", ["site.key", "passes"])
def test_damaged_credentials_are_refused(sandbox, seed, effort, name):
    hub, site, random = sandbox.site("hub"), sandbox.site("site"), Random(seed)
    site.join(hub.invite("site"))
    site.invite("guest")
    path, sound = site.directory / name, load_credentials(site.site)
    original = path.read_bytes()
    for harm in effort(20, 1000) * [
        lambda *_: flip(path, random.randrange(len(original)), random),
        *HARMS.values(),
    ]:
        path.write_bytes(original)
        harm(path, random)
        try:
            loaded = load_credentials(site.site)
        except RelayError as error:
            assert str(site.directory) in str(error)
        else:
            assert loaded.key.seed == sound.key.seed
            assert [each.chain for each in loaded.passes + loaded.invited] == [
                each.chain for each in sound.passes + sound.invited
            ]
