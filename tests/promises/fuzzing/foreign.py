"""Reading what LDMs, news servers and MQTT brokers send."""

import base64
import gzip
import json
import sqlite3
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from sqlite_utils import Database

from relay.codec.records import pack
from relay.gateways.ldm import headers
from relay.gateways.ldm.access import Access
from relay.gateways.ldm.conf.reading import load_conf
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import Code, Info, Procedure, ProductClass, Spec, read_info
from relay.gateways.ldm.protocol.receiving import Receiver, Requester, Sink
from relay.gateways.ldm.protocol.rpc import Link
from relay.gateways.ldm.protocol.serving import Server
from relay.gateways.ldm.sorting import Sorter, load_table
from relay.gateways.mqtt import marks, state, topics
from relay.gateways.mqtt.setup import Sparkplug
from relay.gateways.mqtt.sparkplug.host import Host
from relay.gateways.mqtt.sparkplug.payloads import Payload
from relay.gateways.mqtt.sparkplug.plant import Plant
from relay.gateways.mqtt.wis2 import notifications
from relay.gateways.nntp import articles, letters, unsealed
from relay.gateways.nntp import setup as nntp
from relay.gateways.nntp.offering import Offering
from relay.gateways.nntp.reading import Reading
from relay.gateways.nntp.session import Arrival, Session
from relay.product import decode_name, encode_name, parse_group
from relay.subscriptions.feedtypes import ANY, EXP
from relay.subscriptions.patterns import parse_patterns
from tests.promises.fuzzing.samples import NOW, ROOT, small_bundle


def _ignore(*_):
    pass


# LDM

_INFO = Info(NOW, b"s" * 16, b"src.test", EXP, 7, b"SAUS70 KWBC 021200 /pMETAR", 9)
_CLASS = ProductClass((Spec(ANY, "^(a|b)+$"), Spec(EXP)), after=_INFO.signature)


def _said(*replies, calls=()):
    link = Link()
    for result in replies:
        link.reply(1, result)
    for call in calls:
        link.call(*call)
    return b"".join(link.output)


_FEED = [
    (Procedure.HEREIS, _INFO.pack(), b"some data"),
    (Procedure.COMINGSOON, _INFO.pack() + xdr.words(_INFO.size)),
    (Procedure.BLKDATA, _INFO.signature + xdr.words(0, _INFO.size), b"some data"),
    (Procedure.NOTIFICATION, _INFO.pack()),
    (Procedure.NULL,),
]
LDM_CALLS = [
    _said(calls=[(Procedure.HIYA, _CLASS.pack()), *_FEED]),
    _said(calls=[(Procedure.FEEDME, _CLASS.pack() + xdr.words(0))]),
    _said(calls=[(Procedure.IS_ALIVE, xdr.words(1))]),
]
LDM_REPLIES = [_said(xdr.words(Code.RECLASS) + _CLASS.pack(), xdr.words(Code.OK, 1), calls=_FEED)]
LDM_HEADERS = [_INFO.pack()]


@cache
def _ldm_site():
    with TemporaryDirectory() as directory:
        (path := Path(directory, "ldmd.conf")).write_text("ALLOW EXP ^127\nACCEPT ANY .* ^127\n")
        return Access(load_conf(path), "127.0.0.1"), Sorter(load_table())


class _Checked(Sink):
    def take(self, info, body):
        assert len(body) == info.size


def _however_it_is_cut(stream, begin):
    outputs = []
    for step in len(stream) + 1, 1 + len(stream) // 23:
        begin(link := Link(), Receiver(link, _Checked()))
        for at in range(0, len(stream), step):
            link.receive(stream[at : at + step])
        outputs.append(b"".join(link.output))
    assert outputs[0] == outputs[1]


def ldm_calls(stream):
    _however_it_is_cut(stream, lambda link, receiver: Server(link, _ldm_site()[0], receiver, 1, bool))


def ldm_replies(stream):
    _however_it_is_cut(stream, lambda link, receiver: Requester(link, _CLASS, receiver))


def ldm_header(packed):
    info = read_info(xdr.Reader(packed))
    assert read_info(xdr.Reader(info.pack())).pack()[8:] == info.pack()[8:]
    group = _ldm_site()[1].group(info.feedtype, info.identifier)
    assert parse_group(group) == group
    pack(dict(headers.attributes_of(info, b"up.test")))


# NNTP

_BUNDLE = small_bundle()
_LABEL = letters.label_of(_BUNDLE, letters.short_hash(_BUNDLE.seal), range(1))
_LABEL.sealing = letters.Sealing(list(ROOT.chain), _BUNDLE.seal, [1])
_LETTER = letters.Letter(_LABEL, pack(_LABEL), bytes(_BUNDLE.body(0)))
_PIECES = letters.cut(_LETTER, 1000)
_PEER = nntp.parse(
    {
        "path_name": "here.test",
        "peers": [{"address": "news.test", "send": "*", "trust": "*", "password": "pw"}],
    },
    Path(),
).peers[0]
_HEAD = (
    b"Path: a.test!b.test!not-for-mail\r\nNewsgroups: wx.text,\r\n wx.other\r\nRelay-Path: 0a0b\r\n"
    b"Subject: =?utf-8?q?caf=C3=A9?= =?latin-1?b?6Q==?=\r\nDate: Sat, 2 Jan 2021 08:00:00 +0100\r\n\r\n"
)

NNTP_COMMANDS = [
    b"CAPABILITIES\r\nAUTHINFO USER relay\r\nAUTHINFO PASS pw\r\nMODE STREAM\r\nCHECK <a@b>\r\n"
    b"TAKETHIS <a@b>\r\nA: b\r\n\r\n..x\r\n.\r\nIHAVE <c@d>\r\nA: b\r\n.\r\nQUIT\r\n",
    b"MODE READER\r\nLIST ACTIVE wx.*,!wx.[a-c]\r\nNEWGROUPS 20270102 080000 GMT\r\nGROUP wx.text\r\n"
    b"LISTGROUP wx.text 1-\r\nOVER 1-9\r\nHDR Subject <a@b>\r\nARTICLE 1\r\nNEXT\r\nLAST\r\nHELP\r\n",
]
NNTP_ANSWERS = [b"200 hello\r\n381 more\r\n281 in\r\n203 go\r\n238 <a@b>\r\n431 <a@b>\r\n239 <a@b>\r\n"]
ARTICLES = [_HEAD + body for body in (b"plain text\r\n", *map(articles.body_of, (_LETTER, _PIECES[0])))]
LABELS = [_LETTER.packed]
SLICES = [b"".join(each.data for each in _PIECES)]


def _steps(stream, step):
    group = SimpleNamespace(name="wx.text", low=1, high=9, created=NOW)
    library = SimpleNamespace(
        groups=lambda _: [group], between=lambda *_: iter(()), find=_ignore, before=_ignore
    )
    host = SimpleNamespace(peers=[_PEER], is_full=False, is_known=_ignore, read=Reading(library, bool).answer)
    session = Session(host, _ignore)
    for at in range(0, len(stream), step):
        for each in session.receive(stream[at : at + step]):
            answer = each.text if isinstance(each, Arrival) else each
            yield answer if isinstance(answer, bytes) else b"".join(answer)[:3]


def nntp_commands(stream):
    assert list(_steps(stream, len(stream) + 1)) == list(_steps(stream, 1 + len(stream) // 23))


def nntp_answers(stream):
    offering = Offering(_PEER, _ignore)
    offering.unoffered += [SimpleNamespace(message_id=b"<a@b>", head=bytes, body=bytes)] * 2
    for line in stream.splitlines(keepends=True):
        offering.receive(line, NOW)
        offering.take(NOW)


def article(raw):
    read = articles.parse_article(raw)
    articles.shared_headers(read.path, ["wx.text"], NOW, read.stamps)
    if letter := articles.letter_in(read.body):
        assert articles.letter_in(articles.body_of(letter)) == letter
        return
    adopter = object.__new__(unsealed.Adopter)
    adopter._inlet = SimpleNamespace(
        publish=lambda _, name, *rest, attributes, **more: pack([name, attributes])
    )
    adopter.publish(Arrival(_PEER, b"<a@b>", True, raw), read, parse_patterns("*"))


def label(packed):
    read = letters.unpack_label(packed)
    assert letters.tag_and_mark(letters.message_id(read, packed)) == (read.tag, letters.short_hash(packed))
    if isinstance(read, letters.Label):
        assert articles.subject_of(read, 1, 2).decode("ascii").isprintable()
        letters.check_against_seal(read, _BUNDLE)
    letters.opened(packed, _LETTER.data)


def slices(whole):
    letters.join(_PIECES[0].label, [whole])


# MQTT

_METRICS = [
    {"name": b"bdSeq", "type": 4, "as_long": 1},
    {
        "name": b"t",
        "alias": 1,
        "type": 9,
        "as_float": 21.3,
        "properties": {"keys": [b"u"], "values": [{"as_int": 1}]},
    },
    {"name": b"a", "type": 30, "historical": True, "timestamp": 5, "as_bytes": bytes(8)},
    {"name": b"b", "type": 32, "as_bytes": b"\3\0\0\0\xa0"},
    {"name": b"d", "as_table": {"columns": [b"c"], "types": [1], "rows": [{"cells": [{"as_int": 255}]}]}},
    {"name": b"m", "type": 19, "as_template": {"members": [{"name": b"s", "as_text": b"on"}]}},
]
SPARKPLUG = [Payload(timestamp=9, seq=0, metrics=_METRICS).SerializeToString()]
WIS2 = [
    json.dumps(
        {
            "properties": {
                "data_id": "a/b",
                "pubtime": "2027-01-02T08:00:00Z",
                "integrity": {"method": "sha512", "value": "AA=="},
                "content": {
                    "encoding": "gzip",
                    "value": base64.b64encode(gzip.compress(b"x", mtime=0)).decode(),
                },
            },
            "links": [{"href": "https://cache.test/a", "rel": "canonical", "length": 1}],
        }
    ).encode()
]
MARKS = [
    json.dumps({"id": "0" * 32, "created": NOW, "via": "abc", "attributes": {"a": 1, "b": "c"}}).encode()
]
TOPICS = [b"relay/wx/Radar%2Bx/a%2Fb%FF"]


@cache
def _plant_tables():
    state.create_tables(Database(connection := sqlite3.connect(":memory:")))
    connection.commit()
    return SimpleNamespace(sql=connection)


def sparkplug(payload):
    tables = _plant_tables()
    tables.sql.rollback()
    host = Host(Sparkplug("plant", (), rebirth=True), Plant(tables), _ignore)
    for kind in "NBIRTH", "NDATA", "NDEATH":
        for arrival in host.arrivals(f"spBv1.0/site/{kind}/node", payload, NOW):
            json.loads(arrival.data)
    host.plant.save()
    assert (
        Plant(tables).nodes["site/node"].devices[""].metrics == host.plant.device("site/node", "")[1].metrics
    )


def wis2(payload):
    if (read := notifications.read(payload)) and read.properties.content:
        assert len(read.properties.content.decoded(1000)) <= max(len(payload), 1001)


def mark(text):
    if read := marks.mark_in(marks.MarkProperty(text[: 2**16 - 1]).pack()):
        pack(read)


def topic(text):
    name = decode_name(text)
    assert topics.place_of("relay", topics.topic_of("relay", "wx.a+b", name)) == ("wx.a+b", name)
    if place := topics.place_of("relay", text.decode(errors="backslashreplace")):
        topics.check_place(*place)
        assert parse_group(place[0]) == place[0]
        encode_name(place[1])
