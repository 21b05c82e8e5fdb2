"""Bounds on what the daemon, its workers and its web server have under way."""

import json
import math
import os
import threading
from contextlib import closing
from unittest.mock import MagicMock, Mock, patch

import trio
from starlette.exceptions import HTTPException
from trio.testing import MemoryReceiveStream, wait_all_tasks_blocked

from relay import limits
from relay.gateways.ldm import programs
from relay.local.worker import status_line
from relay.pqact.disposal import Disposal
from relay.queue.entries import Query
from relay.queue.log import Log
from relay.ranges import Ranges
from relay.reports import Tally
from relay.site import leading, workers
from relay.site.recorder import Recorder
from relay.site.status import Observer
from relay.site.watching.scanning import Scanner
from relay.subscriptions.patterns import parse_patterns
from relay.web import catalogue
from relay.web.access import Caller
from relay.web.app import App
from relay.web.holdings import Holdings
from tests.peer.conftest import Mesh
from tests.pqact.acting import GATE, finish, made, running, written
from tests.promises.limits.rows import ID, NAMES, bound
from tests.promises.limits.small_site import new_site, publish
from tests.queue.harness import Bench

# Rules


def fed_to_a_slow_decoder(directory, measure):
    (directory / "decoder").write_text(f"{GATE}; cat > out")
    most = 0
    with running(directory, f"ANY\t.\tPIPE\tsh {directory}/decoder") as engine:
        for name in NAMES:
            engine.take([made(name, name.encode())])
            engine.act()
            most = max(most, measure(engine._dispatcher))
        (directory / "data/open").touch()
        finish(engine)
    assert written(directory / "data")["out"].decode() == "".join(NAMES)
    return most


@bound("ACTION_MEMORY", 8 * limits.KIB)
def jobs_only_in_memory(directory):
    return limits.KIB * fed_to_a_slow_decoder(directory, lambda dispatcher: len(list(dispatcher.unsaved())))


@bound("PIPE_PRODUCTS", 5)
def products_in_a_pipe(directory):
    def measure(dispatcher):
        return sum(len(lane._feeder.taken) for lane in dispatcher.lanes.values() if lane._feeder)

    return fed_to_a_slow_decoder(directory, measure)


@bound("PQACT_DISPOSAL_FILES", 3)
def replaced_files(_):
    pipes, most = [os.pipe2(os.O_NONBLOCK) for _ in NAMES], 0
    with closing(Disposal()) as disposal:
        for _, end in pipes:
            disposal.add(end)
            most = max(most, len(disposal._descriptors))
    for end, _ in pipes:
        assert os.read(end, 1) == b""
        os.close(end)
    return most


@bound("POOL_UNSETTLED_PRODUCTS", 5)
def taken_by_a_leader(directory):
    with (
        closing(Bench(directory / "site")) as bench,
        running(directory, "") as engine,
        patch.object(leading, "_Trail"),
        patch.object(leading._Term, "_call"),
        patch.object(limits, "POOL_BEAT", math.inf),
    ):
        term, most = leading._Term(Mock(stopping=False), Mock(), engine), 0
        for number in range(1, 21):
            bundle = bench.entry(("name", b"x"), first=number).bundle
            term.ledger.take(b"tag", bundle, Ranges.span(number, number + 1))
            term.keep_up()
            most = max(most, term.ledger.taken_count)
        term._settle()
        assert term.ledger.finished[b"tag"].covers(1, 21)
        return most


@bound("WATCH_SORTED", 5)
def files_put_in_order(directory):
    for name in NAMES:
        (directory / name).touch()
    ledger, is_new = Mock(**{"get.return_value": None, "count.return_value": 0}), Mock()
    scan = filter(None, Scanner(f"{directory}/", "", ledger, Mock(), is_new, Mock()).scan(""))
    first, most = next(scan), is_new.call_count
    assert sorted([first, *scan]) == sorted(NAMES)
    return most


# The status and the log


def longest_logged(module, copy):
    """A long line is cut, and the next is whole."""
    stream = MemoryReceiveStream()
    stream.put_data(b"#" * 1_000 + b"\nnext\n")
    stream.put_eof()
    with patch.object(module, "log") as log:
        trio.run(copy, stream, trio.CancelScope())
    long, following = (call.args[-1] for call in log.mock_calls)
    assert following == "next"
    return len(long)


@bound("WORKER_LINE_BYTES", 100)
def line_of_a_worker(_):
    return longest_logged(workers, workers._Supervisor(Mock(), Mock(), 0)._copy_log)


@bound("LDM_PROGRAM_LINE_BYTES", 100)
def line_of_a_program(directory):
    return longest_logged(programs, programs._Program(("program",), directory, {})._copy_to_log)


@bound("WORKER_STATUS_BYTES", 200)
def status_of_a_worker(_):
    peers = [{"name": name} for name in NAMES]
    shown = json.loads(line := status_line({"peers": peers, "problems": ["one"]}, Tally()))
    assert shown["problems"] == ["one"] and (shown["peers"] == peers or shown["cut_short"])
    return len(line)


def snapshot(directory, node, gateway_peers=()):
    own, gateway = node.context.network.own, {"pid": 1, "problem": None, "peers": gateway_peers}
    with closing(Bench(directory / "queue")) as bench, patch("relay.site.status.judge"):
        intake = Mock(queue=bench.queue, recorder=Recorder(bench.directory, bench.queue))
        intake.credentials.active = [own]
        supervised = Mock(snapshot=lambda: {"nntp": gateway})
        nodes = {own.network: node}
        return Observer(new_site(directory), Mock(), intake, nodes, supervised, Mock(), Tally()).snapshot()


@bound("STATUS_GAPS", 5)
def gaps_shown(directory):
    node = Mesh().site("hub").node
    for size, name in enumerate(NAMES, 1):
        node.context.sink.stream((ID, name)).give_up(Ranges.span(1, size + 1), 0)
    gaps = snapshot(directory, node).gaps
    assert gaps[0].count == len(NAMES), "The largest are shown."
    return len(gaps)


@bound("STATUS_PEERS", 5)
def peers_shown(directory):
    rows = [{"name": name, "role": "upstream", "state": "up"} for name in NAMES]
    peers = snapshot(directory, Mesh().site("hub").node, [*rows, rows[0] | {"state": "down"}]).peers
    assert peers[0].state == "down", "Those in trouble are shown."
    return len(peers)


# The web server

ANYONE = Caller(None, (parse_patterns("*"),), True, bool)


@bound("WEB_PAGE_BYTES", 1_000, slack=300)
def page_of_a_search(directory):
    publish(site := new_site(directory), (("wx", name, b"x") for name in NAMES))
    holdings, search = Holdings(site.directory), catalogue.parse_search({"order": "oldest"})
    with patch.object(limits, "WEB_SEARCH_TIME", math.inf):
        pages = [trio.run(catalogue.find_page, holdings, search, ANYONE)]
        while pages[-1].more:
            pages.append(
                trio.run(catalogue.find_page, holdings, search._replace(cursor=pages[-1].cursor), ANYONE)
            )
    assert [each["name"] for page in pages for each in page.products] == NAMES
    return catalogue._ROW_BYTES * max(len(page.products) for page in pages)


def at_once(job, measure, release):
    async def run():
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(job)
            await wait_all_tasks_blocked()
            most = measure()
            release()
        return most

    return trio.run(run)


@bound("WEB_LOOKUPS", 2)
def scans_of_the_history(directory):
    holdings, gate = Holdings(new_site(directory).directory), threading.Event()
    with patch.object(Log, "positions_of", lambda *_: iter(gate.wait, True)):
        return at_once(
            lambda: holdings.find(Query(ID), ANYONE), lambda: holdings._lookups.borrowed_tokens, gate.set
        )


@bound("WEB_SEARCHES", 2)
def searches(directory):
    app, gate, refusals = App(new_site(directory), MagicMock(), bool, Mock()), trio.Event(), []

    async def find_page(*_):
        await gate.wait()
        return catalogue.Page([], catalogue.Place(0), False)

    async def search():
        try:
            await app._catalogue(Mock(query_params={}))
        except HTTPException as refusal:
            refusals.append(refusal.status_code)

    with patch.object(catalogue, "find_page", find_page):
        most = at_once(search, lambda: gate.statistics().tasks_waiting, gate.set)
    assert refusals == [429] * (4 - most)
    return most
