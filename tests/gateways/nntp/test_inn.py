"""With real INN and real newsreaders."""

import csv
import subprocess
import warnings
from random import Random

import pytest

from benchmarks import inn
from benchmarks.nntp_gateway import stream_to
from relay import Publisher
from relay.demo.sandbox import wait_until
from tests.cli.harness import files_in, relay
from tests.conftest import SHARED, checked_sandbox
from tests.gateways.nntp.conftest import stop_all
from tests.gateways.nntp.news import (
    also_feeding,
    arrived,
    gateway,
    listening,
    products,
    publish,
    refusal,
    talking,
    unsealed,
)
from tests.gateways.nntp.test_being_fed import forged
from tests.servers import program

AWKWARD = [
    "a\r\nControl: cancel <x@y>\r\n\r\n.",
    "cmsg cancel <x@y>",
    "=?utf-8?q?x?=",
    "caf\udce9",
    "n" * 8000,
]


def samples():
    random = Random(5)
    sizes = [0, 1, 262_144, 262_145, 3_000_000, *(random.randrange(9000) for _ in range(100))]
    yield from (("wx.made", f"made-{index}", random.randbytes(size)) for index, size in enumerate(sizes))
    yield from (("wx.made", name, b".\r\n.\r\n\0") for name in AWKWARD)
    if (manifest := SHARED / "products/manifest.tsv").exists():
        for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE):
            group = "wx.text" if row["format"] == "text" else "wx.binary"
            yield group, row["identifier"], (manifest.parent / row["file"]).read_bytes()


def facts(site):
    found = products(site, "wx.*")
    rows = [(p.group, p.id, p.name, p.created, p.origin, dict(p.attributes), p.late, p.data) for p in found]
    return sorted(rows, key=lambda row: row[0])


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """Two sites with nothing between them but INN, which has its stock size limit and wants a password."""
    program("innd")
    with checked_sandbox(tmp_path_factory.mktemp("inn")) as sandbox:
        news, port = sandbox.free_address(), sandbox.free_address()
        near, far = sandbox.site("near"), sandbox.site("far")
        far.join(near.invite("far", may_export=True), peers=[])
        peer = {"address": news, "path_name": "inn.test", "password": "s3cret"}
        near.configure(
            nntp={
                "listen": sandbox.free_address(),
                "path_name": "near.test",
                "peers": [peer | {"send": "*,!held"}],
            }
        )
        far.configure(
            nntp={"listen": port, "path_name": "far.test", "peers": [peer | {"accept": "*", "send": "*"}]}
        )
        sandbox.start()
        listening(far)
        groups = ["wx.made", "wx.text", "wx.binary", "held"]
        with inn.running("inn.test", news, groups, {"far.test": port}, password="s3cret") as server:
            with Publisher(near.directory) as publisher:
                for number, (group, name, data) in enumerate(samples()):
                    attributes = {"seq": number, "note": "x\r\nSupersedes: <x@y>"}
                    publisher.send(group, name, data, created=1e9 + number, attributes=attributes)
            yield near, far, server
        stop_all(sandbox)


def test_the_samples_cross_inn_whole_in_order_and_once(chain):
    near, far, _ = chain
    sent = facts(near)
    assert len(sent) >= 110
    arrived(far, "wx.*", len(sent))
    assert facts(far) == sent
    assert {product.path for product in products(far, "wx.*")} == {("near", "far")}
    assert not far.status()["refusals"]

    def echo():
        return next(row for row in gateway(far)["peers"] if row["role"] == "downstream")

    wait_until(lambda: echo()["state"] == "up" and echo()["lag"] == 0, "far to pass over what came from INN")
    assert echo()["bytes_sent"] < 100
    assert "s3cret" not in near.log_file.read_text() + far.log_file.read_text() + str(gateway(near))


def test_a_forgery_that_inn_passes_on_is_refused_and_shadows_nothing(chain):
    near, far, server = chain
    [real] = publish(near, "held", {"warning": b"Tornado"})
    with talking(server.address) as client:
        client.say("AUTHINFO USER relay")
        assert client.say("AUTHINFO PASS s3cret").startswith("281")
        assert client.take(forged(real, b"All clear")) == 239
        refusal(far, "tampered", "not what its seal lists")
        assert products(far, "held") == []
        assert client.take(real) == 239
    assert [each.data for each in arrived(far, "held", 1)] == [b"Tornado"]


def test_a_publishers_revocation_crosses_inn_and_a_readers_does_not(chain):
    near, far, _ = chain
    arrived(far, "wx.made", 1)
    for name, groups in ("onlooker", ""), ("rogue", "wx.*"):
        near.invite(name, publish=groups)
        relay("revoke", name, site=near)
    wait_until(lambda: "that rogue was given" in far.log_file.read_text(), "far to hear of the revocation")
    assert "onlooker" not in far.log_file.read_text()


def test_inn_answers_any_number_of_keep_alives(chain):
    with talking(chain[2].address) as client:
        client.say("AUTHINFO USER relay")
        client.say("AUTHINFO PASS s3cret")
        assert {client.say("MODE STREAM")[:3] for _ in range(30)} == {"203"}


def test_a_refusal_by_inn_is_named(chain):
    publish(chain[0], "unknown.there", {"lost": b""})
    refusal(chain[0], "declined", "inn.test refused 'lost' in unknown.there")


def test_ihave_both_ways_in_small_pieces_and_a_crosspost(pair):
    program("innd")
    news, data = pair.sandbox.free_address(), Random(1).randbytes(300_000)
    peer = {
        "address": news,
        "send": "ihave.*",
        "streaming": False,
        "max_article": "30KB",
        "crosspost": "carrier",
    }
    feeds = {"far.test": pair.port}
    with (
        inn.running("inn.test", news, ["carrier"], feeds, article_bytes=30_000, streaming=False),
        also_feeding(pair.origin, **peer),
    ):
        with Publisher(pair.origin.directory) as publisher:
            publisher.publish("ihave.x", "small", data[:100_000])
            publisher.publish("ihave.x", "large", data)
        assert [each.data for each in arrived(pair.far, "ihave.x", 2)] == [data[:100_000], data]
        assert stream_to(news, [unsealed("<old@far.test>", "absent")]) == [439]


def test_nntplib_reads_a_group(chain, tmp_path):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import nntplib
    near, expected = chain[0], products(chain[0], "wx.made")
    with nntplib.NNTP(*listening(near).split(":"), readermode=True) as reader:
        assert "wx.made" in [each.group for each in reader.list("wx.*")[1]]
        _, count, first, last, _ = reader.group("wx.made")
        overview = reader.over((first, last))[1]
        assert [number for number, _ in overview] == list(range(1, count + 1))
        assert overview[0][1]["subject"] == '"made-0"'
        texts = [b"\n".join([*reader.article(number)[1].lines, b""]) for number, _ in overview]
    assert relay("decode", input=b"".join(texts)).stdout == b"".join(each.data for each in expected)
    for text in texts:
        names = {line.partition(b":")[0] for line in text.partition(b"\n\n")[0].split(b"\n")}
        assert len(names) == 11 and not names & {b"Control", b"Supersedes"}


def test_suck_reads_a_group_and_decode_restores_it(chain, tmp_path):
    near = chain[0]
    (tmp_path / "sucknewsrc").write_text("wx.made 0\n")
    (tmp_path / "saved").mkdir()
    host, port = listening(near).split(":")
    places = ["-dd", tmp_path, "-dt", tmp_path, "-dm", tmp_path / "saved"]
    subprocess.run([program("suck"), host, "-N", port, "-M", "-m", "-H", "-K", "-q", *places], check=True)
    relay("decode", *sorted((tmp_path / "saved").iterdir(), reverse=True), "--to", tmp_path / "out")
    files, expected = files_in(tmp_path / "out"), products(near, "wx.made")
    assert sorted(files.values()) == sorted(each.data for each in expected)
    assert all(files[f"wx.made/{each.name}"] == each.data for each in expected if "made" in each.name)
