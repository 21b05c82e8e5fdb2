"""Ceilings on passes, on what peers send, and on what the web server is asked."""

from msgspec.structs import replace

from relay.codec.bundle import Columns
from relay.codec.frames import FrameReader, frame_start
from relay.codec.records import pack, unpack
from relay.errors import Reason, Refusal
from relay.local.directory import Site
from relay.peer import messages
from relay.queue.entries import Query
from relay.trust.network import revoke
from relay.web import tokens
from relay.web.catalogue import parse_search
from tests.peer.conftest import Mesh
from tests.promises.limits.rows import ID, bound, ceiling
from tests.trust.members import founded, invite, joined

# Trust


@ceiling("SITE_NAME_LENGTH", "name a site", far=10)
def site_name(size, _):
    assert joined(founded(), "n" * size).own.name == "n" * size


@ceiling("RIGHTS_LENGTH", "--read", far=10)
def rights(size, _):
    assert joined(founded(), read="wx," + "x" * (size - 3)).own.may_read("wx")


def taken(learn, things):
    """These tables are shared out, so where a member is refused depends on what the others have."""
    count = 0
    for each in things:
        try:
            count += bool(learn(each))
        except Refusal as refusal:
            assert refusal.reason is Reason.OVER_LIMIT and "room for 3 " in refusal.detail
    return count


@bound("KNOWN_PASSES", 3)
def passes(_):
    root = founded()
    return taken(root.learn, (joined(root).own for _ in range(6)))


@bound("REVOCATIONS", 3)
def revocations(_):
    inviter = joined(root := founded())
    count = taken(root.learn_revocation, (revoke(inviter.key, joined(inviter).own) for _ in range(6)))
    assert root.learn_revocation(revoke(root.key, inviter.own)), "The root can always revoke."
    return count


@bound("RENEWALS", 3)
def renewals(_):
    inviter = joined(root := founded())
    count = taken(root.learn_renewal, (invite(inviter).ticket.chain for _ in range(6)))
    assert root.learn_renewal(invite(root).ticket.chain), "The root can always renew."
    return count


# What peers send


@ceiling("STREAMS", "origin and group", lowered=3, far=10)
def streams(size, _):
    origin = Mesh().site("origin")
    for number in range(size):
        origin.publish(f"wx.{number}", [("a", b"x")])


def receive_frame(size, link):
    reader, start = FrameReader(link.frame_limit), frame_start(b"", size - 8)
    reader.space[: len(start)] = start
    assert not reader.filled(len(start)) and len(reader.filled(size - 8)) == 1


@ceiling("HANDSHAKE_FRAME_BYTES", "frame", far=30_000)
def frame_from_a_stranger(size, _):
    receive_frame(size, Mesh().site("hub").node.accepted("stranger"))


@ceiling("FRAME_BYTES", "frame", far=2_000)
def frame_from_a_peer(size, _):
    hub, _ = (mesh := Mesh()).site("hub"), mesh.site("leaf", peers=["hub"])
    mesh.run(0.1)
    receive_frame(size, *hub.node.context.links.values())


def carry(record):
    assert unpack(pack(record), type(record)) == record


@ceiling("BUNDLE_PRODUCTS", "length")
def bundle(size, _):
    carry(Columns("wx", [b"a"] * size, [0] * size, [0.0] * size, ID * size))


@ceiling("MESSAGE_ITEMS", "length")
def items(size, _):
    carry(messages.Revoked([b""] * size))


@ceiling("CHUNK_REQUESTS", "length")
def chunk_requests(size, _):
    carry(messages.GetChunks("wx", ID, [0] * size))


@ceiling("PRESENCE_BYTES", "length")
def presence(size, _):
    carry(messages.Heard(bytes(12), 0, 0.0, bytes(size)))


@ceiling("ADDRESSES", "length")
def addresses(size, _):
    own = Mesh().site("hub").node.directory.own.presence
    carry(replace(own, addresses=own.addresses * size))


@ceiling("BLIND_FETCH_HOPS", "<=")
def fetch_hops(size, _):
    unpack(pack(messages.Fetch(ID, Query(ID), size)), messages.Fetch)


# The web server


@ceiling("WEB_TOKENS", "tokens", lowered=3, far=10)
def web_tokens(size, directory):
    site, secrets = Site(directory), []
    try:
        secrets += (tokens.issue(site, tokens.Token("a", "*", 0, False)) for _ in range(size))
    finally:
        assert all(map(tokens.Keyring(site).find, secrets))


@ceiling("WEB_QUERY_LENGTH", "name")
def query(size, _):
    assert parse_search({"name": "n" * size}).name == b"n" * size


@ceiling("WEB_PAGE_PRODUCTS", "limit")
def page(size, _):
    assert parse_search({"limit": str(size)}).limit == size
