"""Reading relay's own formats. What is signed or summed gets that afresh, as it would from a bad member."""

import base64
import zlib

from blake3 import blake3

from relay import limits
from relay.codec import textsafe
from relay.codec.bundle import SIGNATURE_BYTES, Bundle
from relay.codec.frames import FrameReader, frame_start
from relay.codec.records import pack, unpack
from relay.errors import DamagedError
from relay.peer.messages import EXPECTED, Frame
from relay.peer.presence import Presence, Summary, read_member
from relay.queue import records
from relay.queue.entries import Entry
from relay.trust.invitations import load_invitation
from relay.trust.keys import Purpose, message_of
from relay.trust.network import Network, revoke
from relay.trust.passes import Pass
from tests.promises.fuzzing import samples
from tests.promises.fuzzing.samples import INVITATION, MEMBER, MEMBER_KEY, NOW, ROOT, ROOT_KEY

_MARKER = b"marker.."
_BUNDLES = samples.small_bundle(), samples.large_bundle()

FRAMES = [frame_start(b"head", 4) + b"body" + frame_start(b"", 0), frame_start(b"h", 17_000) + bytes(17_000)]
MESSAGES = sorted(pack(samples.record_of(kind)) for kind in set().union(*EXPECTED.values()))
BUNDLES = [frame_start(message_of(each.seal), len(each.bodies)) + each.bodies for each in _BUNDLES]
RECORDS = [2 * (records.encode_start(_MARKER, 9, b"meta", b"body", 1, 2, 3, NOW, NOW) + b"body")]
GRANTS = [pack(samples.GRANT)]
TICKETS = [pack((INVITATION.ticket.chain, INVITATION.key.seed, INVITATION.addresses))]
REVOCATIONS = [message_of(revoke(ROOT_KEY, MEMBER))]
PRESENCES = [
    pack(Presence(MEMBER.chain, 7, ["[::1]:7388"], "wx.*", 0.5, False, [], samples.record_of(Summary)))
]
ENCODINGS = [b"".join(textsafe.encode([data])) for data in (b"", b"\0\r\n%.", bytes(range(256)) * 5)]


def _frames(stream, step):
    reader, found, at = FrameReader(limits.HANDSHAKE_FRAME_BYTES), [], 0
    while piece := stream[at : at + min(step, len(reader.space))]:
        reader.space[: len(piece)] = piece
        found += reader.filled(len(piece))
        at += len(piece)
    assert at == len(stream)
    return [(bytes(head), bytes(body)) for head, body in found]


def frames(stream):
    found = _frames(stream, len(stream))
    assert found == _frames(stream, 1 + len(stream) // 23)
    assert stream.startswith(b"".join(frame_start(head, len(body)) + body for head, body in found))


def message(head):
    packed = pack(Frame.decode(head, b"").message)
    assert pack(Frame.decode(packed, b"").message) == packed


def bundle(stream):
    for header, bodies in _frames(stream, len(stream)):
        read = Bundle(ROOT_KEY.sign(Purpose.SEAL, ROOT.network, header), bodies)
        assert unpack(pack(read.header), type(read.header)) == read.header
        entry = Entry(read, ROOT.network, ROOT.site, ROOT.stamp, ["root"])
        stored = Entry.load(records.Record(*[0] * 9, entry.dump(), bodies))
        assert stored.bundle.seal[SIGNATURE_BYTES:] == header
        assert len(list(stored.products(stored.shown, NOW, read.body))) == read.count
        Network(ROOT_KEY, ROOT).verify(read, NOW)


def stored_records(file):
    def read(offset, length):
        return file[offset : offset + length]

    for offset, found in records.scan(read, 0, _MARKER):
        if whole := records.decode(read, offset, with_body=True):
            again = b"".join(records.encode_again(read(offset, len(_MARKER)), whole))
            assert again == read(offset, found.length)


def grant(packed):
    ticket = Pass((*ROOT.chain, ROOT_KEY.sign(Purpose.PASS, ROOT.network, packed)))
    ticket.may_read("wx.text"), ticket.may_publish("wx.text", "wx")
    Network(ROOT_KEY, ROOT).learn_renewal(ticket.chain)


def invitation(packed):
    read = load_invitation("relay1-" + base64.urlsafe_b64encode(zlib.compress(packed)).decode())
    assert str(load_invitation(str(read))) == str(read)
    read.accept(MEMBER_KEY)


def revocation(packed):
    Network(ROOT_KEY, ROOT).learn_revocation(ROOT_KEY.sign(Purpose.REVOCATION, ROOT.network, packed))


def presence(packed):
    read_member(MEMBER_KEY.sign(Purpose.PRESENCE, ROOT.network, packed))


def text_safe(text):
    assert textsafe.decode_whole(b"".join(textsafe.encode([text]))) == text
    whole = textsafe.decode_whole(text)
    try:
        assert b"".join(textsafe.decode([text[:50], text[50:]])) == whole
    except DamagedError:
        # `decode_whole` may overlook damage between rows, if the data is still what was hashed.
        assert text.split()[-1].decode() == blake3(whole).hexdigest(8)
