"""Ceilings on what the gateways are sent."""

from contextlib import closing
from io import BytesIO
from unittest.mock import Mock, patch

from relay import limits
from relay.codec.records import pack
from relay.errors import Refusal
from relay.gateways.ldm.protocol import messages as ldm
from relay.gateways.ldm.protocol import rpc, xdr
from relay.gateways.ldm.protocol.receiving import Requester
from relay.gateways.mqtt.sparkplug import payloads
from relay.gateways.mqtt.sparkplug.plant import Metric, Plant, Reading
from relay.gateways.mqtt.state import State
from relay.gateways.mqtt.wis2 import notifications
from relay.gateways.mqtt.wis2.downloads import Downloads
from relay.gateways.mqtt.wis2.fetching import Fetch
from relay.gateways.nntp import letters
from relay.gateways.nntp.articles import parse_article
from relay.gateways.nntp.unsealed import Adopter
from relay.gateways.nntp.wire import END, Splitter
from relay.product import chunk_hash, content_digest
from relay.subscriptions.feedtypes import EXP
from relay.subscriptions.patterns import parse_patterns
from tests.gateways.mqtt import web
from tests.promises.limits.rows import ID, ceiling
from tests.promises.limits.typed_input import wis2_broker

# LDM


def receive_header(origin=b"", identifier=b""):
    fields = xdr.timestamp(0), ID, xdr.string(origin), xdr.words(EXP, 0), xdr.string(identifier), xdr.words(0)
    info = ldm.read_info(xdr.Reader(b"".join(fields)))
    assert (info.origin, info.identifier) == (origin, identifier)


@ceiling("LDM_IDENTIFIER_BYTES", "identifier")
def ldm_identifier(size, _):
    receive_header(identifier=b"i" * size)


@ceiling("LDM_ORIGIN_BYTES", "origin")
def ldm_origin(size, _):
    receive_header(origin=b"o" * size)


@ceiling("LDM_PRODUCT_BYTES", "product")
def ldm_product(size, _):
    assert ldm.read_info(xdr.Reader(ldm.Info(0, ID, b"", EXP, 0, b"", size).pack())).size == size


def receive_class(patterns):
    specs = b"".join(xdr.words(EXP) + xdr.string(each) for each in patterns)
    assert len(ldm.read_class(xdr.Reader(bytes(16) + xdr.words(len(patterns)) + specs)).specs) == len(
        patterns
    )


@ceiling("LDM_PATTERN_BYTES", "string")
def ldm_pattern(size, _):
    receive_class([b"p" * size])


@ceiling("LDM_SPECS", "patterns")
def ldm_specs(size, _):
    receive_class([b"p"] * size)


@ceiling("LDM_MESSAGE_BYTES", "message", far=1_000)
def ldm_message(size, _):
    """It comes in fragments, of which the last is empty."""
    link, call = rpc.Link(), xdr.words(1, 0, 2, rpc.PROGRAM, 6, 0, 0, 0, 0, 0).ljust(size, b"\0")
    link.receive(xdr.words(size) + call + xdr.words(1 << 31))
    assert link.output


@ceiling("LDM_RECLASSES", "RECLASS")
def ldm_reclasses(size, _):
    downstream, upstream, wanted = rpc.Link(), rpc.Link(), ldm.ProductClass((ldm.Spec(EXP),))
    Requester(downstream, wanted, None)
    for call in range(1, size):
        upstream.reply(call, xdr.words(ldm.Code.RECLASS) + wanted.pack())
    downstream.receive(b"".join(upstream.output))


# NNTP


@ceiling("NNTP_LINE_BYTES", "line")
def nntp_line(size, _):
    (splitter := Splitter()).add(b"a" * (size - 1) + b"\n")
    assert splitter.line() == b"a" * (size - 1)


@ceiling("NNTP_ARTICLE_BYTES", "too-big", lowered=100_000, far=1_000)
def nntp_article(size, _):
    """The size leaves out its last newline. The stream goes on after it."""
    splitter = Splitter()
    for start in range(0, size, limits.MIB):
        splitter.add(b"a" * min(limits.MIB, size - start))
        assert splitter.block() is None
    splitter.add(b"\n" + END + b"QUIT\r\n")
    article = splitter.block()
    assert splitter.line() == b"QUIT"
    if isinstance(article, Refusal):
        raise article
    assert len(article) == size + 1


@ceiling("NNTP_HEADER_BYTES", "headers")
def nntp_headers(size, _):
    assert parse_article(b"A: ".ljust(size - 4, b"b") + b"\r\n\r\nbody").body == b"body"


@ceiling("NNTP_CROSSPOSTS", "groups")
def nntp_crossposts(size, _):
    groups, everything = ",".join(f"g{number}" for number in range(size)), parse_patterns("*")
    article = parse_article(f"Newsgroups: {groups}\r\n\r\nbody".encode())
    arrival = Mock(message_id=b"<a@b>", **{"peer.trust": everything, "peer.name": "peer"})
    with patch("relay.gateways.nntp.unsealed._Inlet") as inlet:
        Adopter(Mock()).publish(arrival, article, everything)
    assert inlet.return_value.publish.call_count == size


@ceiling("NNTP_PIECES", "pieces")
def nntp_pieces(size, _):
    piece = letters.Piece("wx", ID, bytes(12), chunk_hash(b"x") * size, 0)
    assert letters.opened(pack(piece), b"x").label.count == size


@ceiling("NNTP_LETTER_BYTES", "pieces", lowered=1_000)
def nntp_letter(size, _):
    def letter(data):
        label = letters.Label(
            "wx", ID, bytes(12), b"", 0.0, len(data), 0, None, content_digest(b"wx", b"", data)
        )
        return letters.Letter(label, pack(label), data)

    whole = letter(bytes(size - 4 - len(letter(bytes(500)).packed)))
    pieces = letters.cut(whole, size // 4)
    assert letters.join(pieces[0].label, (each.data for each in pieces)) == whole


# MQTT


@ceiling("WIS2_INCOMING_BYTES", "notification")
def notification(size, _):
    assert notifications.read(web.notification("a", b"x", "").encode().ljust(size))


@ceiling("WIS2_PENDING", "downloads", lowered=3)
def pending_downloads(size, directory):
    with closing(State(directory / "state.db")) as state:
        downloads = Downloads(None, wis2_broker(directory), state, print, print)
        for number in range(size):
            downloads.take("a", web.notification(str(number), b"x", "http://127.0.0.1/").encode())
        assert downloads.pending == size


@ceiling("WIS2_REDIRECTS", "redirects")
def redirects(size, directory):
    with web.serving() as server:
        server.answers["/"] = ["/"] * size + [b"x"]
        notice = notifications.read(web.notification("a", b"x", server.url).encode())
        Fetch(wis2_broker(directory, server.address).feeds[0], notice).write_to(file := BytesIO())
    assert file.getvalue() == b"x"


@ceiling("SPARKPLUG_ARRAY_BYTES", "UInt8Array", lowered=1_000)
def array(size, _):
    assert payloads._array(bytes(size), "UInt8Array") == [0] * size


@ceiling("SPARKPLUG_DEVICES", "devices", lowered=3)
def devices(size, directory):
    with closing(State(directory / "state.db")) as state:
        plant = Plant(state)
        for number in range(size):
            plant.device("node", str(number))


@ceiling("SPARKPLUG_METRICS", "metrics", lowered=3)
def metrics(size, directory):
    with closing(State(directory / "state.db")) as state:
        plant = Plant(state)
        for number in range(size):
            plant.set_metric(*plant.device("node", ""), str(number), Metric(Reading(1, "Int8", False), 0))
