"""Recordings of real LDMs, replayed at each end. What this end says must be what LDM said, but for xids."""

from pathlib import Path

import pytest

from relay.errors import Reason, Refusal
from relay.gateways.ldm.access import Access
from relay.gateways.ldm.conf.reading import load_conf
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import PRIMARY, Procedure, read_class, read_info
from relay.gateways.ldm.protocol.receiving import Receiver, Requester, Sink
from relay.gateways.ldm.protocol.rpc import Link
from relay.gateways.ldm.protocol.sending import Offer, Sender
from relay.gateways.ldm.protocol.serving import Server

OWN = Path(__file__).with_name("recordings")
OWN_CONF = "ALLOW NGRID|EXP ^127\nACCEPT EXP \\.dat$ ^127"
OPEN = "ALLOW ANY ^127\nACCEPT ANY .* ^127"
TEXT_ONLY = "ALLOW IDS|DDPLUS ^127"
FIRST = (b"SAUS99 KXYZ 021200 /pMTRXYZ", b"first\n")
SECOND = (b"demo/two.txt", b"second product")
THIRD = (b"demo/three.bin", bytes(range(8)))
OWN_PRODUCTS = [(b"one", b"1"), (b"grid/two", b"twenty-two"), (b"three and more", bytes(range(64)))]

FEEDS = {
    "own-reclass": (OWN_CONF, OWN_PRODUCTS),
    "own-alternate": (OWN_CONF, OWN_PRODUCTS[::2]),
    "feedme-primary": (OPEN, [FIRST, SECOND, THIRD, (b"demo/live", b"live!"), (b"demo/empty", b"")]),
    "feedme-alternate": (OPEN, [FIRST, SECOND, THIRD]),
    "feedme-resume-sig": (OPEN, [THIRD]),
    "reclass": (TEXT_ONLY, [FIRST]),
}
PUSHES = {
    "own-hiya": (OWN_CONF, [(b"a.dat", b"pushed\n")]),
    "hiya": (OPEN, [(b"one.txt", b"pushed one\n"), (b"two.dat", b"pushed 2")]),
    "hiya-reclass": ("ACCEPT EXP txt$ ^127", [(b"one.txt", b"pushed one\n")]),
}


class Kept(Sink):
    def __init__(self):
        self.products, self.notices = [], []

    def wants(self, info):
        return info.identifier != b"demo/dup"

    def take(self, info, body):
        self.products.append((info.identifier, body))

    def notice(self, info):
        self.notices.append(info.identifier)


def records(stream):
    found = []
    while stream:
        length = 4 + (int.from_bytes(stream[:4]) & 0x7FFFFFFF)
        found.append(stream[:length])
        stream = stream[length:]
    return found


def without_xids(some):
    return [record[:4] + record[8:] for record in some]


def said(link):
    return records(b"".join(link.output))


def is_call(record):
    return record[8:12] == bytes(4)


def procedure(record):
    return int.from_bytes(record[24:28])


def arguments(record):
    return xdr.Reader(record, 44)


@pytest.fixture
def recording(request):
    def load(name):
        folder = OWN if name.startswith("own-") else request.getfixturevalue("shared") / "ldm/captures"
        return [records((folder / f"{name}.{side}.bin").read_bytes()) for side in ("client", "server")]

    return load


@pytest.fixture(params=["whole", "bytewise"])
def give(request):
    def give(link, some):
        stream = b"".join(some)
        for piece in [stream] if request.param == "whole" else [bytes([each]) for each in stream]:
            link.receive(piece)

    return give


@pytest.fixture
def serve(tmp_path):
    def serve(conf, number=1):
        (tmp_path / "ldmd.conf").write_text(conf)
        link, kept = Link(), Kept()
        access = Access(load_conf(tmp_path / "ldmd.conf"), "127.0.0.1")
        return link, Server(link, access, Receiver(link, kept), number, lambda _: False), kept

    return serve


def request_like(client, **how):
    link, kept, reader = Link(), Kept(), arguments(client[0])
    wanted = read_class(reader)
    primary = bool(how) or reader.word() == PRIMARY
    Requester(link, wanted, Receiver(link, kept), primary=primary, **how)
    return link, kept


def send_like(link, sender, calls, replies, bodies, give):
    """Send the products of some recorded calls, and answer as the recording did."""
    replies = {reply[4:8]: reply for reply in replies}
    for position, call in enumerate(calls):
        if procedure(call) == Procedure.NULL:
            sender.ping()
        elif procedure(call) != Procedure.BLKDATA:
            info = read_info(arguments(call))
            for step, _ in enumerate(sender.send(info, [bodies.get(info.identifier, b"")])):
                reply = replies[calls[position + step][4:8]]
                give(link, [reply[:4] + said(link)[-1][4:8] + reply[8:]])
                assert not sender.is_waiting


@pytest.mark.parametrize("name", FEEDS)
def test_as_the_downstream(name, recording, give):
    client, server = recording(name)
    link, kept = request_like(client)
    give(link, server)
    assert kept.products == FEEDS[name][1]
    assert without_xids(said(link)) == without_xids(client)
    assert [each for each in said(link) if not is_call(each)] == [
        each for each in client if not is_call(each)
    ]


@pytest.mark.parametrize("name", [*FEEDS, "own-notifyme", "notifyme", "own-v5", "feedme-v5"])
def test_as_the_upstream(name, recording, give, serve):
    client, server = recording(name)
    answers = [each for each in server if not is_call(each)]
    conf = FEEDS[name][0] if name in FEEDS else OPEN
    link, serving, _ = serve(conf, number=int.from_bytes(answers[-1][-4:]))
    give(link, filter(is_call, client))
    assert said(link) == answers

    link.output.clear()
    calls = list(filter(is_call, server))
    if name.endswith("v5"):  # feedme never takes a product outright, so the gateway does not try.
        calls = [each for each in calls if procedure(each) != Procedure.HEREIS]
    bodies = dict(OWN_PRODUCTS + FEEDS["feedme-primary"][1])
    send_like(link, Sender(link, serving.order.manner), calls, client, bodies, give)
    assert without_xids(said(link)) == without_xids(calls)


@pytest.mark.parametrize("name", ["own-notifyme", "notifyme"])
def test_as_notifyme(name, recording, give):
    client, server = recording(name)
    link, kept = request_like(client, notices=True)
    give(link, server)
    expected = [b"one", b"three and more"] if name.startswith("own") else [FIRST[0], SECOND[0], THIRD[0]]
    assert kept.notices == expected
    assert without_xids(said(link)) == without_xids([client[0], client[-1]])


def test_the_signature_outlasts_a_reclass_at_either_end(recording, give, serve):
    client, server = recording("reclass-with-sig")
    signature = bytes.fromhex("eb260e9ae827821beceeed4104f0ad89")
    link, _ = request_like(client)
    give(link, server[:1])
    assert read_class(arguments(said(link)[1])) == read_class(arguments(client[1]))._replace(after=signature)

    link, serving, _ = serve(TEXT_ONLY, number=1199)
    give(link, client[:2])
    assert said(link) == server[:2]
    assert serving.order.wanted.after == signature


@pytest.mark.parametrize("name", [*PUSHES, "rtstats"])
def test_as_the_receiver_of_a_hiya(name, recording, give, serve):
    client, server = recording(name)
    link, _, kept = serve(PUSHES[name][0] if name in PUSHES else OPEN)
    give(link, client)
    assert said(link) == server
    assert kept.products == PUSHES[name][1] if name in PUSHES else len(kept.products) == 3


@pytest.mark.parametrize("name", PUSHES)
def test_as_ldmsend(name, recording, give):
    client, server = recording(name)
    link = Link()
    offer = Offer(link, read_class(arguments(client[0])))
    give(link, server[:1])
    send_like(link, offer.sender, client[1:], server, dict(PUSHES[name][1]), give)
    assert without_xids(said(link)) == without_xids(client)
    assert offer.accepts(read_info(arguments(client[1])))


@pytest.mark.parametrize("name", ["ldmping", "is-alive"])
def test_short_questions(name, recording, give, serve):
    client, server = recording(name)
    link, _, _ = serve(OPEN)
    give(link, client)
    assert said(link) == server
    assert link.is_finished == (name == "is-alive")


@pytest.mark.parametrize(
    ("name", "conf", "reason"),
    [
        ("denied-host", "ALLOW ANY ^10", Reason.STRANGER),
        ("denied-feed", TEXT_ONLY, Reason.NO_RIGHT),
        ("hiya-denied", TEXT_ONLY, Reason.NO_RIGHT),
    ],
)
def test_refusals_at_both_ends(name, conf, reason, recording, give, serve):
    client, server = recording(name)
    link, serving, _ = serve(conf)
    with pytest.raises(Refusal) as refusal:
        serving.greet()
        give(link, client)
    assert (said(link), refusal.value.reason) == (server, reason)

    if name == "hiya-denied":
        Offer(link := Link(), read_class(arguments(client[0])))
    else:
        link, _ = request_like(client)
    with pytest.raises(Refusal, match="Ask for an A"):
        give(link, server)
