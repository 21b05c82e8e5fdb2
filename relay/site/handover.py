"""The way in for bundles that some site sealed and a gateway brought. It joins that of a peer's bundles."""

from collections.abc import Mapping, Sequence
from itertools import islice

from blake3 import blake3

from relay import limits
from relay.codec.bundle import Bundle
from relay.codec.records import unpack
from relay.errors import Reason, Refusal
from relay.local import control
from relay.peer.context import Context, disk_refusal
from relay.peer.node import Node
from relay.peer.parcel import Parcel
from relay.product import Buffer
from relay.trust.keys import STAMP_BYTES, message_of
from relay.trust.network import Revocation
from relay.words import format_time

_CHUNKS_PER_TURN = 64
_REVOCATIONS_PER_TURN = 64
_REMEMBERED_SEALS = 20_000


class Handover:
    """One gateway's requests, in order. Each gets a reply, which may be sent once the queue is synced."""

    def __init__(self, nodes: Mapping[bytes, Node]) -> None:
        self._nodes = nodes
        self._last: tuple[Node, Parcel] | None = None
        self._genuine: set[bytes] = set()
        """Hashes of seals that were verified lately. Each is shown at least twice."""

    def take(self, request: control.FromGateway, body: Buffer) -> control.Reply:
        try:
            match request:
                case control.SealedChunk():
                    return self._put_chunk(request.number, body)
                case control.PassOf():
                    return control.Done(chain_of(self._nodes, request))
                case control.Revocations():
                    return self._revocations(request.network, request.first)
                case control.Revoke():
                    return self._revoke(request.signed)
            self._last = None
            node = self._node_for(request.chain)
            self._last = node, self._verified(node, request, body)
            return _hand_in(*self._last, request.patience)
        except (Refusal, OSError) as error:
            refusal = error if isinstance(error, Refusal) else disk_refusal(error)
            return control.Refused(refusal.reason, refusal.detail)

    def _revocations(self, network: bytes, first: int) -> control.Done:
        known = self._nodes[network].context.network.revocations.values() if network in self._nodes else ()
        return control.Done(list(islice(known, first, first + _REVOCATIONS_PER_TURN)))

    def _revoke(self, signed: bytes) -> control.Done:
        self._node_for(unpack(message_of(signed), Revocation).chain).standing.revoke([signed])
        return control.Done()

    def _node_for(self, chain: Sequence[bytes]) -> Node:
        # The root is compared first, so that strangers' passes are never parsed or cached.
        for node in self._nodes.values():
            if chain and chain[0] == node.context.network.own.chain[0]:
                return node
        raise Refusal(Reason.STRANGER, "it is sealed in a network that this site has not joined")

    def _put_chunk(self, number: int, chunk: Buffer) -> control.Done:
        if not self._last or number >= (columns := self._last[1].bundle.columns).chunk_count:
            raise Refusal(Reason.MALFORMED, "a chunk came without its product")
        columns.check_chunk(number, chunk)
        self._last[0].context.sink.put_chunk(columns, number, chunk)
        return control.Done()

    def _verified(self, node: Node, request: control.Sealed, body: Buffer) -> Parcel:
        context, bundle = node.context, Bundle(request.seal, body, request.absent)
        network, key = context.network, blake3(context.network.id + bundle.seal).digest()
        context.learn(network.read(tuple(request.chain)))
        shown = (
            Bundle(bundle.seal, b"", range(bundle.count), bundle.header)
            if request.patience is None
            else bundle
        )
        if key in self._genuine:
            shown.check_bodies()
            network.check_standing(network.origin_of(bundle), context.clock.wall)
        else:
            network.verify(shown, context.clock.wall)
            if len(self._genuine) >= _REMEMBERED_SEALS:
                self._genuine.clear()
            self._genuine.add(key)
        return _parcel(context, bundle, request.path)


def _parcel(context: Context, bundle: Bundle, path: bytes) -> Parcel:
    if bundle.header.sealed < context.clock.wall - limits.STREAM_MEMORY / 2:
        # Its stream may have been forgotten here, so that a replay would pass for new.
        raise Refusal(Reason.TOO_OLD, f"it was sealed long ago, at {format_time(bundle.header.sealed)}")
    if not (terms := context.terms(bundle.group)):
        raise Refusal(Reason.NO_RIGHT, f"this site does not want {bundle.group}, or may not read it")
    origin = context.network.origin_of(bundle)
    fits = len(path) % STAMP_BYTES == 0 and len(path) <= STAMP_BYTES * limits.PATH_HOPS
    path = path if fits and path.startswith(origin.stamp) else origin.stamp
    return Parcel(context, bundle, origin, path, None, terms)


def _hand_in(node: Node, parcel: Parcel, patience: float | None) -> control.Fate:
    receiver, bundle, fate = node.receiver, parcel.bundle, _fate(node, parcel)
    if patience is None or fate.stored or fate.waiting or fate.chunks:
        return fate
    is_early = 0 < fate.following < bundle.start
    if is_early and patience > 0 and receiver.waiting_bytes > limits.WAITING_BYTES:
        return fate
    if (
        assembly := receiver.assembler.assemblies.get(bundle.columns.digests)
        if parcel.needs_chunks()
        else None
    ):
        assembly.held |= assembly.all  # It was pulling them from peers, and has not seen them come.
    parcel.patient_until = node.context.clock.now + min(patience, limits.PROMISE_WAIT)
    receiver.take(parcel)
    return _fate(node, parcel)


def _fate(node: Node, parcel: Parcel) -> control.Fate:
    bundle, sink = parcel.bundle, node.context.sink
    stream, inflow = sink.streams.get(parcel.key), node.receiver.inflows.get(parcel.key)
    following = stream.next if stream else 0
    if stream and stream.seen.covers(bundle.first, bundle.end):
        return control.Fate(True, True, False, [], following)
    if stream and following >= bundle.end and all(bundle.first + i in stream.seen for i in bundle.present):
        return control.Fate(True, False, False, [], following)
    if inflow and inflow.waiting.holds(bundle):
        return control.Fate(False, False, True, [], following)
    held = set(sink.chunks_held(bundle.columns)) if bundle.large else set()
    wanted = range(bundle.columns.chunk_count if parcel.needs_chunks() else 0)
    lacking = islice((number for number in wanted if number not in held), _CHUNKS_PER_TURN)
    return control.Fate(False, False, False, list(lacking), following)


def chain_of(nodes: Mapping[bytes, Node], request: control.PassOf) -> tuple[bytes, ...] | None:
    network = nodes[request.network].context.network if request.network in nodes else None
    member = network.passes.get(request.id) if network else None
    return network.freshest(member).chain if network and member and not network.is_revoked(member) else None
