"""No restricted name leaves by the web, rtstats or a gateway. Every restricted word has `canary` in it."""

import re
import signal
import threading
from base64 import b64decode
from contextlib import closing
from itertools import takewhile
from socketserver import StreamRequestHandler, TCPServer
from types import SimpleNamespace

import pytest

from relay import Publisher
from relay.demo.sandbox import wait_until
from relay.gateways.ldm import client
from relay.gateways.nntp.wire import END
from tests.conftest import checked_sandbox
from tests.gateways.ldm.wire import LOOPBACK, OPEN, Gateway, wanted
from tests.gateways.mqtt.brokers import Mosquitto, await_state
from tests.gateways.nntp.news import listening, talking
from tests.web.client import get, token_for, wait_for_web
from tests.web.test_access import EVERYTHING

ALLOWED, LAST = "idd.*", "harmless"


class NewsServer(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"200 hello\r\n")
        for line in self.rfile:
            command, argument = line.split()
            article = b"".join(iter(self.rfile.readline, END)) if command == b"TAKETHIS" else b""
            self.server.heard += line + article
            code = {b"MODE": 203, b"CHECK": 238, b"TAKETHIS": 239}[command]
            self.wfile.write(b"%d %b\r\n" % (code, argument))


def put(site, group, word, **options):
    with Publisher(site.directory, **options) as publisher:
        return publisher.publish(group, word, word.encode(), attributes={"ldm.origin": word}).id


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`gate` may not export what `source` sends, and lets only some of its own groups out."""
    with (
        checked_sandbox(tmp_path_factory.mktemp("leaks")) as sandbox,
        TCPServer((LOOPBACK, 0), NewsServer) as news,
    ):
        broker, news.heard = Mosquitto(sandbox).start(), b""
        try:
            threading.Thread(target=news.handle_request, daemon=True).start()
            source = Gateway(sandbox, "source", *OPEN)
            rtstats = f'EXEC "rtstats -h {LOOPBACK} -P {source.port}"'
            ldm = Gateway(sandbox, "gate", *OPEN, rtstats, ldm={"export": ALLOWED})
            gate, probe = ldm.site, broker.probe("#")
            gate.web = sandbox.free_address()
            gate.join(source.site.invite("gate", may_export=False))
            peer = {"address": f"{LOOPBACK}:{news.server_address[1]}", "send": "*"}
            gate.configure(
                web={"listen": gate.web, "public": ALLOWED},
                nntp={"listen": sandbox.free_address(), "read": ALLOWED, "peers": [peer]},
                mqtt={"brokers": [{"url": broker.url, "send": ALLOWED}]},
            )
            sandbox.start()
            source.listening(), ldm.listening(), wait_for_web(gate), await_state(gate, "up")
            ids = [put(source.site, group, "canary-closed") for group in ("idd.exp", "idd.exp.canary")]
            ids.append(put(gate, "canary.private", "canary-private", network="gate"))
            ldm.await_names(["canary-closed"], "idd.exp.canary")
            ldm.await_names(["canary-closed"], "idd.exp")
            put(gate, "idd.exp", LAST, network="gate")
            yield SimpleNamespace(source=source, ldm=ldm, gate=gate, ids=ids, news=news, probe=probe)
        finally:
            broker.stop(signal.SIGKILL)


def by_web(world):
    paths = [*EVERYTHING, *(f"/products/{each}" for each in world.ids), "/products?q=canar"]
    tokens = None, token_for(world.gate, "idd.*", status=True)
    answers = [get(world.gate, path, token=token) for token in tokens for path in paths]
    return b"".join(bytes(answer.headers) + answer.body for answer in answers)


def by_ldm(world):
    with closing(client.notifications(LOOPBACK, world.ldm.port, wanted())) as infos:
        notices = list(takewhile(lambda info: info.identifier != LAST.encode(), infos))
    return repr([notices, world.ldm.pull(len(notices) + 1, wanted())]).encode()


def by_rtstats(world):
    def reports():
        return b"".join(
            each.name.encode() + each.data for each in world.source.held() if "rtstats" in each.name
        )

    return wait_until(reports, "a report", interval=0.1)


def with_labels(text):
    return text + b"".join(map(b64decode, re.findall(rb"=relay-label 1 (\S+)", text)))


def by_newsreader(world):
    with talking(listening(world.gate)) as reader:
        lists = "LIST", "LIST COUNTS", "LIST NEWSGROUPS", "NEWGROUPS 19990101 000000 GMT"
        said = [reader.block(each) for each in lists]
        assert {reader.say(f"GROUP {each}")[:3] for each in ("canary.private", "idd.exp.canary")} == {"411"}
        said += [article.text for article in reader.articles("idd.exp")]
        said += [reader.block(each) for each in ("OVER 1-", "HDR Subject 1-")]
    return with_labels(b"".join(said))


def by_news_feed(world):
    wait_until(lambda: LAST.encode() in world.news.heard, "the last article")
    return with_labels(world.news.heard)


def by_mqtt(world):
    wait_until(lambda: LAST in repr(world.probe.seen()), "the last message")
    return repr(world.probe.seen()).encode()


@pytest.mark.parametrize("way_out", [by_web, by_ldm, by_rtstats, by_newsreader, by_news_feed, by_mqtt])
def test_no_restricted_word_leaves(world, way_out):
    said = way_out(world)
    assert LAST.encode() in said
    assert b"canary" not in said.lower()
    assert not [each for each in world.ids if each.encode() in said]
