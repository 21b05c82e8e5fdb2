"""Names stay text, and stay apart, by every way in and out of a site whose own path is as awkward."""

import os
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import pytest

from relay import Publisher
from relay.archive.archive import Archive
from relay.demo.sandbox import wait_until
from relay.errors import RelayError
from relay.gateways.ldm import client
from relay.gateways.mqtt import topics
from relay.gateways.nntp import articles
from relay.product import decode_name, encode_name
from relay.queue.entries import Query
from relay.reports import Tally
from relay.site.config import parse_config
from tests.cli import inline
from tests.cli.harness import files_in, held, relay
from tests.conftest import checked_sandbox
from tests.gateways.ldm.wire import LOOPBACK, wanted
from tests.gateways.mqtt.brokers import Mosquitto, bridge, publish
from tests.gateways.nntp.news import listening, talking
from tests.web.client import get, get_json, wait_for_web, web_site

AWKWARD = "-my d\xe9j\xe0 %41?#'\"$x[1]\\\n\x1b[2J\udce9"
FILE_NAMES = [
    *("two words", "two_words", " two words ", "two\nwords", "two\twords", "two\r\nwords", "two%x0awords"),
    *("caf\xe9", "cafe\u0301", "caf\udce9", "caf\udce8", "caf\\xe9", "caf\\udce9", "CAF\xc9"),
    *("-rf", "--help", "_..", "__/up", "_", "a%00b", "x" * 254 + "a", "x" * 254 + "b"),
    *("\x1b[2J\x9b\u202e", "$(touch made);`touch made`", "<b>\"'&amp;", "%s{0}\\1 *"),
]
NAMES = [*FILE_NAMES, "..", "../up", "/top", "", "a\0b", "\xe9" * 4000 + "a", "\xe9" * 4000 + "b"]
CONTENTS = {name: b"product %d" % number for number, name in enumerate(NAMES)}
RULES = """ANY\t(.*)\tFILE\t-overwrite\tfiled/\\1
ANY\t^([^/]{1,30})$\tPIPE\t-close\tsh -c "cat >piped-\\1"
"""


def assert_plain(output):
    assert all(line.isprintable() for line in output.decode().split("\n"))


def write_files(directory):
    for name in FILE_NAMES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(CONTENTS[name])
    return {name: CONTENTS[name] for name in FILE_NAMES}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    (directory := tmp_path_factory.mktemp("names") / AWKWARD).mkdir()
    with checked_sandbox(directory) as sandbox:
        site, ldm = web_site(sandbox, "site", queue_size="16MB"), sandbox.free_address()
        (site.directory / "rules.conf").write_text(RULES)
        (site.directory / "ldmd.conf").write_text(
            'ALLOW ANY ^127\nEXEC "pqact -d data -f NGRID rules.conf"\n'
        )
        site.configure(
            archive={"max_age": "1d"},
            ldm={"listen": ldm, "home": ".", "export": "*", "hostname": "site.test"},
            nntp={"listen": sandbox.free_address(), "path_name": "site.test"},
        )
        site.start()
        wait_until(lambda: "Listening for LDMs" in site.log_file.read_text(), "the LDM gateway")
        wait_until(lambda: "refusals" in site.status()["workers"]["actions"], "the rules")
        with Publisher(site.directory) as publisher:
            ids = {name: publisher.publish("idd.ngrid", name, data).id for name, data in CONTENTS.items()}
        yield SimpleNamespace(site=site, sandbox=sandbox, ids=ids, ldm_port=int(ldm.rpartition(":")[2]))
        site.stop()
    assert_plain(site.log_file.read_bytes())
    assert os.listdir(directory.parent) == [AWKWARD]


@pytest.mark.parametrize("command", [["insert"], ["watch", "--once"]], ids=" ".join)
def test_files_are_published_under_their_own_names(place, command):
    written = write_files(folder := place.sandbox.directory / command[0])
    done = relay(*command, "-g", command[0], folder, site=place.site)
    assert_plain(done.stdout + done.stderr)
    assert {name: data for _, name, data in held(place.site, command[0])} == written


def test_ls_cat_and_trace(place):
    listing = inline.relay("ls", "idd.ngrid", site=place.site).stdout
    assert_plain(listing)
    assert listing.count(b"\n") == len(NAMES)
    assert [each["name"] for each in inline.rows("ls", "idd.ngrid", site=place.site)] == NAMES
    for name, data in CONTENTS.items():
        assert inline.relay("cat", "-g", "idd.ngrid", "-n", name, site=place.site).stdout == data
        assert [each["name"] for each in inline.rows("trace", place.ids[name], site=place.site)] == [name]
    for part in "words", "caf\udce9", "\x1b":
        assert_plain(inline.relay("trace", part, site=place.site).stdout)


@pytest.mark.parametrize(
    "command",
    ["status", "groups", "check", "doctor", "pqact status", "pqact failures", "web token me --status"],
)
def test_what_other_commands_print(place, command):
    done = inline.relay(*command.split(), site=place.site, ok=None)
    assert_plain(done.stdout + done.said.encode())
    assert done.returncode == 0 or command == "doctor", done.said


def test_a_reader_gives_each_name_a_file(place):
    (invitation := place.sandbox.directory / "invitation").write_text(str(place.site.invite("reader")))
    folder = place.sandbox.directory / "read"
    done = relay("read", invitation, "idd.ngrid", "--since", "all", "--once", "--to", folder)
    assert_plain(done.stdout + done.stderr)
    found = files_in(folder / "idd.ngrid")
    assert sorted(found.values()) == sorted(CONTENTS.values())
    assert all(found[name] == CONTENTS[name] for name in FILE_NAMES if not name.startswith(("_", "a%")))


def test_rules_give_each_name_a_file(place):
    data = place.site.directory / "data"
    piped = [CONTENTS[name] for name in NAMES if 0 < len(encode_name(name)) <= 30 and "/" not in name]
    expected = sorted([*CONTENTS.values(), *piped])
    wait_until(lambda: sorted(files_in(data).values()) == expected, "the rules to write every product")
    assert all(path.startswith(("filed/", "piped-")) for path in files_in(data))


def test_the_web(place):
    wait_for_web(place.site)
    assert [
        each["name"] for each in get_json(place.site, "/products?order=oldest&group=idd.ngrid")["products"]
    ] == NAMES
    for name, data in CONTENTS.items():
        assert get(place.site, f"/products/{place.ids[name]}").body == data
    assert get(place.site, "/metrics").status == 200


def test_ldm(place):
    with closing(client.products(LOOPBACK, place.ldm_port, wanted("NGRID"), patience=30)) as products:
        found = {decode_name(info.identifier): body for info, body in islice(products, len(NAMES))}
    assert list(found.values()) == list(CONTENTS.values())
    assert all(found[name] == CONTENTS[name] for name in FILE_NAMES if name != "a%00b")


def test_news(place):
    with talking(listening(place.site)) as reader:
        found = [articles.parse_article(each.text) for each in reader.articles("idd.ngrid")]
    for each in found:
        assert_plain(each.head.strip().replace(b"\r\n", b"\n"))
        assert each.headers.keys() == found[0].headers.keys()
    letters = [articles.letter_in(each.body) for each in found]
    assert {decode_name(each.label.name): each.data for each in letters} == CONTENTS


def test_the_archive(place):
    def archived():
        with closing(Archive(place.site.directory, Tally().report)) as archive:
            return all(archive.positions_for(Query(b"", "idd.ngrid", encode_name(name))) for name in NAMES)

    wait_until(archived, "the archive to find every name")


def test_mqtt(place, sandbox):
    broker = Mosquitto(sandbox)
    try:
        probe = broker.start().probe("relay/sent/#")
        bridge(place.site, {"url": broker.url, "send": "sent"})
        publish(place.site, "sent", CONTENTS.items())
        found = {topics.place_of("relay", topic): data for topic, data in probe.expect(len(NAMES))}
    finally:
        broker.stop()
    assert found == {("sent", name): data for name, data in CONTENTS.items()}


def test_a_mistake_is_told_with_the_path_of_its_file(place):
    clean = (config := place.site.site.config_file).read_text()
    config.write_text(f"lisen = 1\n{clean}")
    try:
        with pytest.raises(RelayError, match=r"udce9/site/relay\.toml:1: .* Did you mean listen\?$"):
            place.site.reload()
    finally:
        config.write_text(clean)


def test_a_colon_in_the_path_of_a_site_is_refused_where_it_would_split_path(tmp_path):
    (directory := tmp_path / "a:b").mkdir()
    (directory / "ldmd.conf").write_text('EXEC "decode"\n')
    with pytest.raises(RelayError, match="cannot hold a colon"):
        parse_config("[ldm]", directory / "relay.toml")
