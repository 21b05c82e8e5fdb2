"""Bounds on what rules, listeners and gateways keep."""

import socket
import time
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import IPv4Address
from types import SimpleNamespace
from unittest.mock import Mock, patch

import trio
from starlette.responses import Response
from trio.testing import open_stream_to_socket_listener

from relay import limits
from relay.demo.sandbox import wait_until
from relay.errors import Reason
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.recent import Recent
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.gateways.ldm.statistics import Statistics
from relay.gateways.mqtt.copies import Copies
from relay.gateways.nntp import setup as nntp_setup
from relay.gateways.nntp.listener import Listener
from relay.gateways.nntp.session import Session
from relay.insight import statistics as insight
from relay.peer.driver import Driver
from relay.pqact.ruleset import RuleSet
from relay.subscriptions.feedtypes import parse_feedtype
from relay.subscriptions.patterns import Pattern, Patterns, parse_patterns
from relay.trust.certificates import listener_context
from relay.web.holdings import Holdings
from relay.web.server import Server
from tests.gateways.ldm.test_callers import Served
from tests.gateways.nntp.test_protocol import peer
from tests.insight.test_statistics import entry
from tests.peer.conftest import Mesh
from tests.pqact.acting import finish, made, running, written
from tests.pqact.language import product
from tests.promises.limits.rows import NAMES, bound
from tests.promises.limits.small_site import new_site, publish

# Rules


def fire(names, groups):
    rules = RuleSet.parse("".join(f"ANY\t^{name}$\tNOOP\n" for name in NAMES))
    assert all(rules.firings_of(map(product, names, groups, strict=True)))
    return rules


@bound("CACHED_GROUPS", 5)
def cached_groups(_):
    rules, patterns = fire(NAMES, NAMES), Patterns([Pattern("*", True)])
    decided = [len(patterns._decided) for name in NAMES if name in patterns]
    return max(rules._selected.cache_info().currsize, *decided)


@bound("PQACT_SHORTLISTS", 5)
def shortlists(_):
    return fire(NAMES, NAMES)._shortlist.cache_info().currsize


def act(directory, rules, measure):
    with running(directory, rules) as engine:
        finish(engine, *(made(name, b"x") for name in NAMES))
        engine.sync()
        return measure(engine)


@bound("STATUS_RULES", 5)
def rules_in_the_status(directory):
    rules = "".join(f"ANY\t{name}\tNOOP\n" for name in NAMES)
    status = act(directory, rules, lambda engine: engine.status())
    assert status["rule_count"] == len(NAMES)
    return len(status["rules"])


@bound("UNMATCHED_NAMES", 5)
def unmatched(directory):
    status = act(directory, "ANY\tnothing\tNOOP", lambda engine: engine.status())
    assert status["unmatched"] == len(NAMES)
    return len(status["last_unmatched"])


@bound("CHECKED_DIRECTORIES", 5)
def checked_directories(directory):
    most = act(directory, "ANY\t(.*)\tFILE\t\\1/x", lambda engine: len(engine._files.places._checked))
    assert len(written(directory / "data")) == len(NAMES)
    return most


def products_gathered(directory):
    most = 0
    with running(directory, "ANY\t(.*)\tFILE\t\\1") as engine:
        for name in NAMES:
            engine.take([made(name, bytes(100))])
            most = max(most, len(engine._ids))
        finish(engine)
    assert len(written(directory / "data")) == len(NAMES)
    return most


bound("ACTION_BATCH_PRODUCTS", 5)(products_gathered)


@bound("ACTION_BATCH_BYTES", 500)
def bytes_gathered(directory):
    return 100 * products_gathered(directory)


@bound("BUSY_DESTINATIONS", 2)
def busy_destinations(directory):
    with running(directory, "ANY\t(.*)\tEXEC\ttouch \\1") as engine:
        engine.take([made(name) for name in NAMES[:5]])
        engine.sync()
        most = len(engine._dispatcher.lanes)
        finish(engine)
    assert len(written(directory / "data")) == 5
    return most


@bound("FAILURES", 3)
def failures(directory):
    (directory / "data/out").mkdir(parents=True)
    with patch.object(limits, "RETRY_PAUSES", ()), running(directory, "ANY\t.\tFILE\tout") as engine:
        finish(engine, *map(made, NAMES[:6]))
        engine.backlog.trim_failures()
        return len(list(engine.backlog.failures()))


@bound("FAILURE_BYTES", 2_000)
def failed_bytes(directory):
    return 500 * failures(directory)  # Each counts for at least this.


# Listeners


def crowd(serve, present):
    """How many of some callers from one address are let in. The others are turned away, and reported."""
    reasons = []

    async def run():
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                server, handler = serve(lambda reason, *_: reasons.append(reason), nursery)
                [listener] = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
                callers = [await open_stream_to_socket_listener(listener) for _ in range(5)]
                while present(server) + reasons.count(Reason.FULL) < len(callers):  # noqa: ASYNC110
                    await trio.sleep(0.001)
                most = present(server)
                for caller in callers:
                    caller.socket.close()
                nursery.cancel_scope.cancel()
        return most

    return trio.run(run)


@bound("NNTP_READERS", 2)
@bound("NNTP_ADDRESS_CONNECTIONS", 2)
def newsreaders(directory):
    def serve(report, _):
        def with_the_limit(reason, detail, _):
            assert detail.endswith("may have 2")
            report(reason)

        setup = nntp_setup.parse({"newsreaders": "*"}, directory)
        listener = Listener(setup, Mock(), Mock(), Mock(), with_the_limit)

        async def handle(stream):
            (plain := socket.socket(fileno=stream.socket.detach())).setblocking(False)
            await listener.serve(plain, "127.0.0.1")

        return listener, handle

    return crowd(serve, lambda listener: len(listener.connections))


@bound("WEB_CONNECTIONS", 2)
@bound("WEB_CONNECTIONS_PER_ADDRESS", 2)
def browsers(_):
    def serve(report, nursery):
        server = Server(Response(), report, nursery)
        return server, server._attend

    with patch.object(IPv4Address, "is_loopback", False):
        return crowd(serve, lambda server: len(server._lobby))


@bound("HANDSHAKES", 2)
def strangers(_):
    """The oldest makes way, unreported."""
    hub = Mesh().site("hub")

    def serve(report, nursery):
        driver = Driver(nursery, Mock(read=time.time, steps=[]))

        async def attend(stream):
            await driver.serve({}, listener_context(hub.key), stream)
            report(Reason.FULL)

        return driver, attend

    return crowd(serve, lambda driver: len(driver._strangers))


@bound("LDM_CLIENTS", 2)
def ldm_callers(directory):
    with (
        closing(Served(SimpleNamespace(site=new_site(directory)), directory)) as served,
        ExitStack() as stack,
    ):
        for _ in range(5):
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
        wait_until(lambda: len(served.callers._callers) + served.reasons.count(Reason.FULL) == 5, "all five")
        return len(served.callers._callers)


@bound("NNTP_PASSWORD_TRIES", 1)
def password_tries(_):
    host = Mock(peers=[peer(password="right")])
    answers = Session(host, Mock()).receive(b"AUTHINFO USER a\r\nAUTHINFO PASS b\r\n" * len(NAMES))
    return sum(answer.startswith(b"481") for answer in answers)


# Workers and gateways


def samples(measure):
    (statistics := insight.Statistics(0.0)).count([insight.Passing.of(entry("wx", 0.0, sizes=[1] * 20), 0.0)])
    [group] = statistics.groups.values()
    return measure(group.samples)


@bound("STATISTICS_SAMPLES", 1)
def sample_names(_):
    return samples(len)


@bound("STATISTICS_NAME_BYTES", 3)
def sample_length(_):
    return samples(lambda names: max(map(len, names)))


@bound("WEB_REMEMBERED_IDS", 5)
def listed_ids(directory):
    holdings = Holdings(directory)
    for name in NAMES:
        holdings.remember(name.encode(), 0, 0)
    return len(holdings._places)


@bound("LDM_RECENT_SIGNATURES", 5, slack=5)
def signatures(_):
    recent = Recent()
    for name in NAMES:
        recent.add(name)
    assert all(name in recent for name in NAMES[-5:])
    return sum(name in recent for name in NAMES)


@bound("LDM_STATISTICS_BINS", 5)
def statistics_bins(_):
    statistics = Statistics()
    for name in NAMES:
        statistics.add(Info(0, bytes(16), name.encode(), 1, 0, b"", 0), 0)
    return len(list(statistics.reports("here", 0)))


@bound("LDM_GROUPS", 5, slack=1)
def sorted_groups(_):
    sorter, radar = Sorter(load_table()), parse_feedtype("NEXRAD2")
    return len({sorter.group(radar, b"L2-BZIP2/K%03d/20240301060700/1/1/S/V06/0" % n) for n in range(20)})


@bound("LDM_GROUP_WORD", 2)
def sorted_word(_):
    group = Sorter(load_table()).group(parse_feedtype("NEXRAD2"), b"L2-BZIP2/KTLX/20240301060700/1/1/S/V06/0")
    return len(group.rpartition(".")[2])


@bound("MQTT_KNOWN", 5)
def known_copies(directory):
    publish(site := new_site(directory), (("wx", name, b"x") for name in NAMES))
    copies = Copies(site, parse_patterns("*"))
    with closing(copies.cursor):
        copies.catch_up()
    return max(len(copies._created), len(copies._last_ids))
