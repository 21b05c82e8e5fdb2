"""The logic without I/O: framing, headers, what is refused, and what is asked for."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay.errors import Refusal, RelayError
from relay.gateways.ldm.access import Access
from relay.gateways.ldm.asking import specs_for
from relay.gateways.ldm.callers import confirmed_names
from relay.gateways.ldm.conf.reading import load_conf
from relay.gateways.ldm.headers import identifier_for
from relay.gateways.ldm.marks import Mark, load_marks, save_marks
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import (
    Code,
    Info,
    Procedure,
    ProductClass,
    Selection,
    Spec,
    read_info,
)
from relay.gateways.ldm.protocol.receiving import Receiver, Requester, Sink
from relay.gateways.ldm.protocol.rpc import Link, Status
from relay.gateways.ldm.protocol.sending import Manner, Sender
from relay.gateways.ldm.protocol.serving import Server
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.gateways.ldm.statistics import VERSION, Statistics
from relay.gateways.ldm.switching import Score
from relay.reports import Tally
from relay.subscriptions.feedtypes import ANY, EXP, parse_feedtype
from relay.subscriptions.patterns import parse_patterns
from tests.gateways.ldm.wire import made, wanted, whole

WORDS = st.integers(0, 2**32 - 1)


class Kept(Sink):
    def __init__(self):
        self.products = []

    def take(self, info, body):
        self.products.append((info, whole(body)))


def receiving():
    link, kept = Link(), Kept()
    link.on_call = Receiver(link, kept).on_call
    return link, kept


def drained(link):
    output, link.output = b"".join(link.output), []
    return output


def raw_class(*specs):
    """Without the checks that `ProductClass.pack` makes."""
    patterns = (xdr.words(feedtype) + xdr.string(pattern) for feedtype, pattern in specs)
    return xdr.words(0, 0, 2**31 - 1, 0, len(specs)) + b"".join(patterns)


@pytest.fixture(scope="module")
def access(tmp_path_factory):
    path = tmp_path_factory.mktemp("conf") / "ldmd.conf"
    path.write_text("ALLOW EXP ^127 ^ok secret\nALLOW NGRID ^127\nACCEPT EXP .* ^127\n")
    return Access(load_conf(path), "127.0.0.1")


def ask(access, procedure, arguments, version=6):
    """The server, and the status and first word of its reply."""
    client, link, replies = Link(version), Link(), []
    server = Server(link, access, Receiver(link, Sink()), 7, lambda number: number == 7)
    client.on_reply = lambda reply: replies.append((reply.status, int.from_bytes(reply.result.rest()[:4])))
    client.call(procedure, arguments)
    with suppress(Refusal):
        link.receive(drained(client))
    client.receive(drained(link))
    return server, replies[0]


@given(
    st.integers(0, 2**31 - 1),
    st.integers(0, 999_999),
    st.tuples(
        st.binary(min_size=16, max_size=16),
        st.binary(max_size=64),
        WORDS,
        WORDS,
        st.binary(max_size=255),
        WORDS,
    ),
)
def test_a_header_survives_to_the_microsecond(seconds, microseconds, fields):
    packed = xdr.words(seconds, microseconds) + Info(0.0, *fields).pack()[8:]
    info = read_info(xdr.Reader(packed))
    assert info == Info(info.created, *fields)
    assert info.pack() == packed


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from([Manner.OUTRIGHT, Manner.OFFERED]))
def test_products_arrive_however_they_are_chunked_and_the_stream_is_cut(random, manner):
    sizes = random.choices([0, 1, 2, 3, 4, 16_300, 16_384, 262_143, 262_144, 262_145, 600_001], k=4)
    products = [made(f"product {number}", random.randbytes(size)) for number, size in enumerate(sizes)]
    (downstream, kept), upstream = receiving(), Link()
    sender = Sender(upstream, manner)

    def pieces(data, count):
        cuts = sorted(
            random.choice([random.randint(0, len(data)), random.randint(0, 9)]) for _ in range(count)
        )
        return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]

    def carry():
        for piece in pieces(drained(upstream), 6):
            downstream.receive(piece)
        upstream.receive(drained(downstream))

    for info, data in products:
        for _ in sender.send(info, pieces(data, random.randint(0, 3))):
            carry()
    carry()
    assert [(info.pack(), data) for info, data in kept.products] == [
        (info.pack(), data) for info, data in products
    ]


@pytest.mark.parametrize("data", [b"short", b"much too long for it"])
def test_a_product_must_have_the_size_in_its_header(data):
    info, _ = made("name", b"twelve bytes")
    with pytest.raises(RelayError, match="changed size"):
        list(Sender(upstream := Link()).send(info, [data]))
    assert not upstream.output


def test_a_short_product_is_not_taken():
    (downstream, kept), upstream = receiving(), Link()
    upstream.call(Procedure.HEREIS, made("name", b"twelve bytes")[0].pack(), b"short")
    with pytest.raises(Refusal, match="size in its header"):
        downstream.receive(drained(upstream))
    assert not kept.products


def test_a_long_message_is_refused_before_it_is_all_there():
    link = Link()
    link.call(Procedure.FEEDME, bytes(20_000), ends=False)
    with pytest.raises(Refusal, match="is no product"):
        Link().receive(drained(link))


@pytest.mark.parametrize("pattern", ["(", "*a", ".*?a", "(?i)a", "a{", "a\0(", "a" * 256])
def test_a_pattern_that_would_end_an_ldm_is_never_sent(pattern):
    with pytest.raises(RelayError):
        wanted("EXP", pattern).pack()

    downstream, upstream = Link(), Link()
    Requester(downstream, wanted(), Receiver(downstream, Sink()))
    drained(downstream)
    upstream.reply(1, xdr.words(Code.RECLASS) + raw_class((EXP, pattern.encode())))
    with pytest.raises(Refusal):
        downstream.receive(drained(upstream))
    assert not downstream.output


def test_a_reclass_may_repeat_a_slow_pattern_of_our_own():
    downstream, upstream = Link(), Link()
    requester = Requester(downstream, wanted("ANY", r"\<word"), Receiver(downstream, Sink()))
    upstream.reply(1, xdr.words(Code.RECLASS) + raw_class((EXP, rb"\<word")))
    downstream.receive(drained(upstream))
    assert requester.asked.specs == (Spec(EXP, r"\<word"),)


@pytest.mark.parametrize("pattern", [b"(", rb"(a*)*\1b", rb"\<a", b"(a{999}){999}"])
def test_a_pattern_that_cannot_be_matched_exactly_and_quickly_is_refused(access, pattern):
    server, reply = ask(access, Procedure.NOTIFYME, raw_class((EXP, pattern)))
    assert (server.order, reply) == (None, (Status.SUCCESS, Code.BADPATTERN))


@pytest.mark.parametrize(
    ("procedure", "arguments", "version", "reply"),
    [
        (Procedure.NOTIFYME, raw_class(*[(EXP, b"a")] * 33), 6, (Status.GARBAGE_ARGUMENTS, 0)),
        (Procedure.NOTIFYME, raw_class((EXP, b"a" * 256)), 6, (Status.GARBAGE_ARGUMENTS, 0)),
        (Procedure.NULL, b"", 7, (Status.PROGRAM_MISMATCH, 5)),
        (99, b"", 6, (Status.PROCEDURE_UNAVAILABLE, 0)),
        (Procedure.HEREIS, made("", b"", created=1.0)[0].pack(), 6, (Status.DENIED, 1)),
        (Procedure.IS_ALIVE, xdr.words(7), 6, (Status.SUCCESS, 1)),
    ],
)
def test_odd_calls_get_the_answer_that_fits(access, procedure, arguments, version, reply):
    assert ask(access, procedure, arguments, version)[1] == reply


def test_each_spec_has_its_own_allow_entry(access):
    grid = parse_feedtype("NGRID")
    order = ask(access, Procedure.NOTIFYME, raw_class((EXP, b"1$"), (grid, b"2$")))[0].order
    names = [b"ok 1", b"ok 2", b"other 1", b"ok secret 1", b"secret 2"]
    assert [name for name in names if order.admits(EXP, name)] == [b"ok 1"]
    assert [name for name in names if order.admits(grid, name)] == [b"ok 2", b"secret 2"]


@pytest.mark.parametrize(("forward", "names"), [("192.0.2.1", ["ldm.example.edu"]), ("192.0.2.2", [])])
def test_a_name_counts_only_if_it_leads_back(monkeypatch, forward, names):
    monkeypatch.setattr("socket.getnameinfo", lambda *_: ("ldm.example.edu", "0"))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(2, 1, 6, "", (forward, 0))])
    assert confirmed_names("192.0.2.1") == names


@given(st.binary(max_size=600), st.binary(min_size=1, max_size=3))
def test_any_name_becomes_an_identifier_of_its_own(name, more):
    identifier = identifier_for(name)
    assert len(identifier) <= 255 and b"\0" not in identifier
    assert identifier == name or len(name) > 255 or b"\0" in name or b"00" in name
    assert identifier_for(b"x" * 300 + name + b"y" * 99) != identifier_for(
        b"x" * 300 + name + more + b"y" * 99
    )


@pytest.mark.parametrize(
    ("primary", "new", "duplicates", "seconds", "rivals_are_down", "switches"),
    [
        (True, 1, 9, 59, False, False),
        (True, 1, 9, 61, False, True),
        (True, 9, 1, 61, False, False),
        (True, 0, 0, 61, False, False),
        (False, 9, 1, 61, False, True),
        (False, 1, 9, 61, False, False),
        (False, 1, 9, 1, True, True),
        (False, 0, 9, 1, True, False),
    ],
)
def test_switching(primary, new, duplicates, seconds, rivals_are_down, switches):
    score = Score(0.0)
    score.new, score.duplicates = new, duplicates
    assert (
        score.should_switch(seconds, primary=primary, rivals=1, rivals_are_down=rivals_are_down) == switches
    )


def test_marks_are_kept_and_strange_files_left_alone(tmp_path):
    path, marks = tmp_path / "marks", {"a": Mark(5.0, bytes(16)), "b": Mark(6.0)}
    save_marks(path, marks)
    assert load_marks(path) == marks
    path.write_text('{"version": 2}')
    with pytest.raises(RelayError, match="newer relay"):
        load_marks(path)
    for text in ("", "[]", '{"version": 1, "marks": {"a": [1, "00"]}}'):
        path.write_text(text)
        tally = Tally()
        assert load_marks(path, tally.report) == {}
        assert (list(tally.counts), (tmp_path / "damaged-marks").read_text()) == (["damaged"], text)


def test_statistics_are_those_of_ldm(shared):
    link, kept = receiving()
    link.receive((shared / "ldm/captures/rtstats.client.bin").read_bytes())
    statistics = Statistics()
    for _, line in reversed(kept.products):
        _, _, _, feed, origin, _, size, latency, *_ = line.decode().split()
        created = 1798873249.25
        statistics.add(
            Info(created, b"", origin.encode(), parse_feedtype(feed), 0, b"", int(size)),
            created + float(latency),
        )
    reports = list(statistics.reports("up.example", 0.0))
    for (info, line), (their_info, their_line) in zip(reports, kept.products, strict=True):
        assert line == their_line.replace(b"6.15.0".rjust(20), VERSION.encode().rjust(20))
        assert info.identifier == their_info.identifier.replace(b"6.15.0", VERSION.encode())
        assert (info.origin, info.feedtype, info.sequence) == (b"up.example", EXP, their_info.sequence)


def test_statistics_add_up_and_only_changes_are_sent():
    statistics = Statistics()
    for created, latency in ((3600.0, 2.0), (3725.0, 10.0), (3730.0, 0.5), (7200.0, 1.0)):
        statistics.add(Info(created, b"", b"odd origin/x", EXP, 0, b"", 100), created + latency)
    assert [line.split()[4:10] for _, line in statistics.reports("here", 0.0)] == [
        [b"odd_origin_x", b"1", b"100", b"1", b"1.00", b"1@0000"],
        [b"odd_origin_x", b"3", b"300", b"0.5", b"4.17", b"10@0205"],
    ]
    statistics.note_sent()
    statistics.add(Info(7201.0, b"", b"odd origin/x", EXP, 0, b"", 100), 7202.0)
    assert [line.split()[5] for _, line in statistics.reports("here", 0.0)] == [b"2"]


def test_patterns_become_a_narrow_request():
    def asked(text):
        return str(ProductClass(specs_for(parse_patterns(text), load_table())))

    assert specs_for(parse_patterns("*"), load_table()) == (Spec(ANY),)
    assert asked("idd.nexrad2.ktlx,idd.exp") == "NEXRAD2 ([Kk][Tt][Ll][Xx]), EXP .*"
    with pytest.raises(RelayError, match="nothing in"):
        asked("wx.*")


@pytest.mark.parametrize(
    "text",
    [
        "idd.ids+ddplus.warnings,idd.nexrad3.tlx.*",
        "idd.*.warnings,idd.ngrid.gfs,idd.*.other",
        "idd.nexrad?.*,!idd.nexrad3.*.n0b",
        "*.n0b,idd.satellite.g1?.abi,idd.hds.*",
        "idd.ids+ddplus.s*,idd.conduit.gfs,idd.nexrad2.k[a-m]*",
    ],
)
def test_the_request_brings_all_that_the_patterns_select(shared, text):
    groups, rules = parse_patterns(text), load_table()
    specs, sorter = specs_for(groups, rules), Sorter(rules)
    assert sum(spec.feedtype for spec in specs) == ProductClass(specs).feedtype
    selection, selected = Selection.of_peer(specs), 0
    for line in (shared / "ldm/identifiers.jsonl").read_text().splitlines():
        header = json.loads(line)
        feedtype, identifier = parse_feedtype(header["feedtype"]), header["name"].encode()
        if sorter.group(feedtype, identifier) in groups:
            selected += 1
            assert selection.matches(feedtype, identifier)
    assert selected
