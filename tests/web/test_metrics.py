import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from relay.demo.sandbox import wait_until
from relay.insight.snapshot import Archive, Group, Peer, Pool, PoolMember
from relay.web import metrics
from tests.servers import program
from tests.web import supplied
from tests.web.client import get, put

ROOT = Path(__file__).parents[2]
AWKWARD = 'a"} 1\nforged{b="\\\udcff'


def promtool(*arguments, text=b""):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def samples(text):
    return [sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples]


def every_metric():
    snapshot = supplied.snapshot(AWKWARD, AWKWARD)
    snapshot.archive = Archive(1, 1, 1.0, 1.0)
    snapshot.peers *= 2
    snapshot.pool = Pool([PoolMember(name=AWKWARD, address="", state="up", downstreams=0)])
    return metrics.render(snapshot, supplied.groups(AWKWARD))


def test_promtool_accepts_the_metrics(local):
    for text in get(local, "/metrics").body, every_metric():
        promtool("check", "metrics", text=text)
        series = [(sample.name, str(sample.labels)) for sample in samples(text)]
        assert len(series) == len(set(series)) > 20
        assert all(name.startswith("relay_") for name, _ in series)


def test_the_alerts_fire_when_they_should():
    promtool("check", "rules", ROOT / "etc/alerts.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_the_alerts_and_the_manual_name_real_metrics():
    real = {sample.name for sample in samples(every_metric())}
    assert set(re.findall(r"relay_\w+", (ROOT / "etc/alerts.yml").read_text())) <= real
    manual = (ROOT / "docs/manual/web.md").read_text()
    assert set(re.findall(r"relay_\w+", manual)) == real


def test_a_product_is_counted(local):
    put(local, "counted.feed.a", "one", bytes(300))
    put(local, "counted.feed.b", "two", bytes(400))
    wait_until(lambda: 'relay_feed_bytes_total{feed="counted.feed"} 700' in get(local, "/metrics").text, "it")


def test_the_number_of_series_is_bounded():
    def count(many):
        snapshot = supplied.snapshot("")
        for role in "site", "reader":
            snapshot.peers += [Peer(name=f"{n}", address="h:1", state="up", role=role) for n in range(many)]
        return len(samples(metrics.render(snapshot, [Group(name=f"a.{n}.b") for n in range(many)])))

    assert count(10) < count(300) == count(3000)
