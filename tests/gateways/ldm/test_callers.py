"""The gateway's threads, run in the test's process so that its waits can be shortened."""

import socket
import threading
import time
from contextlib import closing, suppress

import pytest

import relay
from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import Reason, RelayError
from relay.gateways.ldm import client
from relay.gateways.ldm.callers import Callers
from relay.gateways.ldm.connection import Connection
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.protocol.receiving import Receiver, Requester, Sink
from relay.gateways.ldm.rtstats import Reporter
from relay.gateways.ldm.setup import parse
from tests.conftest import checked_sandbox
from tests.gateways.ldm.wire import LOOPBACK, OPEN, made, wanted


class Served:
    def __init__(self, site, directory):
        self.listener = socket.create_server((LOOPBACK, 0))
        self.port = self.listener.getsockname()[1]
        conf = [*OPEN, f'EXEC "rtstats -h {LOOPBACK} -P {self.port} -f FSL3 -H reporter.example"']
        (directory / "ldmd.conf").write_text("\n".join(conf))
        setup = parse({"conf": "ldmd.conf", "home": "."}, directory)
        self.reasons = []
        self.context = Context(
            site.site, setup, lambda reason, *_: self.reasons.append(reason), lambda _: True
        )
        self.callers = Callers(self.context)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                stream, address = self.listener.accept()
                self.callers.admit(stream, *address)

    def push(self, name, feed):
        info, data = made(name, feed=feed)
        with client.delivering(LOOPBACK, self.port, wanted(), patience=20) as delivery:
            return delivery.send(info, [data])

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        for caller in self.callers.present():
            caller.stop()


@pytest.fixture
def serve(tmp_path):
    started = []
    yield lambda site: started.append(Served(site, tmp_path)) or started[0]
    started[0].close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with checked_sandbox(tmp_path_factory.mktemp("callers")) as sandbox:
        site = sandbox.site("site")
        site.start()
        yield site


@pytest.fixture
def served(serve, site):
    return serve(site)


def test_a_slow_look_up_holds_up_nobody_else_and_newcomers_are_limited(served, monkeypatch):
    answered, asked = threading.Event(), []

    def look_up(address):
        asked.append(address)
        if address != LOOPBACK:
            answered.wait()
        return []

    monkeypatch.setattr("relay.gateways.ldm.callers.confirmed_names", look_up)
    with socket.create_connection((LOOPBACK, served.port), 20, ("127.0.0.2", 0)) as waiting:
        [caller] = wait_until(lambda: asked and served.callers.present(), "the first look-up")
        assert served.push("meanwhile", "FSL4")
        caller.stop()
        assert not waiting.recv(1)
        wait_until(lambda: not served.callers.present(), "both to have gone")
    with socket.create_connection((LOOPBACK, served.port)):
        wait_until(served.callers.present, "a silent caller")
        monkeypatch.setattr(limits, "LDM_NEWCOMERS", 1)
        with pytest.raises(RelayError, match="was lost"):
            served.push("one too many", "FSL4")
        wait_until(lambda: served.reasons == [Reason.FULL], "the refusal")
        answered.set()


def test_nothing_is_lost_to_a_downstream_that_reads_the_reply_late(served):
    """LDM discards the calls that it reads along with the reply to its request."""
    assert served.push("precious", "GEM")
    taken, sink, discarded = [], Sink(), []
    sink.take = lambda _, body: taken.append(body)
    with closing(Connection.dial(LOOPBACK, served.port, patience=10)) as connection:
        receiver = Receiver(connection.link, sink)
        heed = receiver.on_call
        receiver.on_call = lambda *call: heed(*call) if len(discarded) == 2 else discarded.append(call)
        Requester(connection.link, wanted("GEM"), receiver)
        connection.converse(until=lambda: taken)
    assert taken == [b"precious"]


def test_an_idle_feed_is_kept_alive_and_a_dead_downstream_is_dropped(served, monkeypatch):
    monkeypatch.setattr(limits, "LDM_KEEPALIVE", 0.01)
    monkeypatch.setattr(limits, "LDM_SILENCE", 0.5)
    pauses, sink = [], Sink()
    sink.pause = lambda: pauses.append(1)
    with closing(Connection.dial(LOOPBACK, served.port)) as connection:
        Requester(connection.link, wanted("WSI"), Receiver(connection.link, sink))
        connection.converse(until=lambda: len(pauses) >= 2)
        wait_until(lambda: served.reasons == [Reason.SILENT], "the gateway to give up")


def test_statistics_go_to_the_host_that_the_entry_names(served, monkeypatch):
    monkeypatch.setattr("relay.gateways.ldm.rtstats._READ_INTERVAL", 0.01)
    reporter = Reporter(served.context, *served.context.setup.execs.rtstats)
    assert served.push("counted", "FSL3") and served.push("not counted", "FSL4")
    reporter.start()
    with relay.subscribe("idd.exp", site=served.context.site.directory) as products:
        report = next(products)
    reporter.stop()
    reporter.join()
    assert report.name.split("/")[1:3] == ["reporter.example", "FSL3"]
    assert report.data.split()[5:7] == [b"1", b"7"]


def test_a_notice_is_not_sent_as_a_product(serve, sandbox, tmp_path):
    (tmp_path / "thin.sub").write_text("idd.*  on-demand>1KB\n")
    origin, thin = sandbox.site("origin"), sandbox.site("thin")
    thin.join(origin.invite("thin"), str(tmp_path / "thin.sub"))
    sandbox.start()
    with relay.Publisher(origin.directory) as publisher:
        publisher.publish("idd.exp", "large", bytes(5000))
        publisher.publish("idd.exp", "small", b"small")
    served = serve(thin)
    with closing(client.products(LOOPBACK, served.port, wanted(start=time.time() - 60))) as products:
        assert next(products)[1] == b"small"
    assert served.reasons == [Reason.GAP]
