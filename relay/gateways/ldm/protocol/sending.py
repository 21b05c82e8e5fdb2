"""The end of a connection that sends products, and its offer of them."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import (
    PRIMARY,
    Code,
    Info,
    Procedure,
    ProductClass,
    Selection,
    read_class,
)
from relay.gateways.ldm.protocol.receiving import code_of
from relay.gateways.ldm.protocol.rpc import Link, Reply
from relay.product import Buffer, decode_name

_HEREIS = int(Procedure.HEREIS)


class Manner(Enum):
    OUTRIGHT = auto()
    OFFERED = auto()
    NOTICES = auto()


class Sender:
    """Makes the calls that bring products. While it `is_waiting`, the link must be given what arrives."""

    def __init__(self, link: Link, manner: Manner = Manner.OUTRIGHT) -> None:
        self.manner = manner
        self.unanswered_null: int | None = None
        self._link = link
        self._awaited: int | None = None
        self._code = 0
        link.on_reply = self._on_reply

    @property
    def is_waiting(self) -> bool:
        return self._awaited is not None

    def ping(self) -> None:
        self.unanswered_null = self._link.call(Procedure.NULL)

    def send_whole(self, info: Info, data: Buffer) -> None:
        """A quicker `send`, for a product that is in memory and is to go outright."""
        self._link.call(_HEREIS, info.pack(), data)

    def send(self, info: Info, chunks: Iterable[Buffer]) -> Iterator[None]:
        """Yields whenever the output should be sent, and any reply be waited for, before it goes on."""
        if self.manner is Manner.NOTICES:
            self._link.call(Procedure.NOTIFICATION, info.pack())
        elif self.manner is Manner.OUTRIGHT or (not info.size and self._link.version == 6):
            # LDM declines the offer of an empty product as invalid, but takes one outright.
            yield from self._stream(Procedure.HEREIS, info.pack(), info, chunks)
        else:
            block = info.size if self._link.version == 6 else limits.LDM_BLOCK_BYTES
            self._awaited = self._link.call(Procedure.COMINGSOON, info.pack() + xdr.words(block))
            yield
            if self._code == Code.OK and self._link.version == 6:
                start = info.signature + xdr.words(0, info.size)
                yield from self._stream(Procedure.BLKDATA, start, info, chunks)
            elif self._code == Code.OK:
                yield from self._send_blocks(info, chunks)

    def _stream(self, procedure: int, start: bytes, info: Info, chunks: Iterable[Buffer]) -> Iterator[None]:
        sent = 0
        for chunk in _exactly(info, chunks):
            is_first, sent = not sent, sent + len(chunk)
            ends = sent == info.size
            if is_first:
                self._link.call(procedure, start, chunk, ends=ends)
            else:
                self._link.extend(b"".join((chunk, xdr.PADDING[sent & 3])) if ends else chunk, ends=ends)
            if not ends:
                yield

    def _send_blocks(self, info: Info, chunks: Iterable[Buffer]) -> Iterator[None]:
        step = limits.LDM_BLOCK_BYTES
        blocks = (
            chunk[at : at + step]
            for chunk in _exactly(info, chunks)
            for at in range(0, len(chunk) or 1, step)
        )
        for number, block in enumerate(blocks):
            start = info.signature + xdr.words(number, len(block))
            self._awaited = self._link.call(Procedure.BLKDATA, start, block)
            yield
            if self._code != Code.OK:
                return

    def _on_reply(self, reply: Reply) -> None:
        """notifyme answers each notice with an error, so a reply that is not awaited means nothing."""
        if reply.xid == self.unanswered_null:
            self.unanswered_null = None
        elif reply.xid == self._awaited:
            self._awaited, self._code = None, code_of(reply, "it refused a product")


def _exactly(info: Info, chunks: Iterable[Buffer]) -> Iterator[Buffer]:
    """The chunks that are not empty, or one that is. The last is withheld if the size is wrong."""
    size, held = 0, memoryview(b"")
    for chunk in filter(None, chunks):
        if (size := size + len(chunk)) > info.size:
            break
        if held:
            yield held
        held = memoryview(chunk)
    if size != info.size:
        raise RelayError(f"{decode_name(info.identifier)!r} changed size while it was read. Send it again.")
    yield held


class Offer:
    """Says HIYA. Once there is a `sender`, `accepts` tells which products the other side will take."""

    def __init__(self, link: Link, offered: ProductClass) -> None:
        self.sender: Sender | None = None
        self._link = link
        self._accepted = offered
        self._selection = Selection(offered.specs)
        link.call(Procedure.HIYA, offered.pack())
        link.on_reply = self._on_reply

    def accepts(self, info: Info) -> bool:
        in_time = self._accepted.start <= info.created <= self._accepted.end
        return in_time and self._selection.matches(info.feedtype, info.identifier)

    def _on_reply(self, reply: Reply) -> None:
        refusal = f"it does not accept {self._accepted} from this host. Ask for an ACCEPT line there"
        code = code_of(reply, refusal)
        if code == Code.RECLASS:
            self._accepted = read_class(reply.result)
            self._selection = Selection.of_peer(self._accepted.specs)
        elif code != Code.OK:
            raise Refusal(Reason.NO_RIGHT, refusal)
        self.sender = Sender(self._link, manner_for(reply.result.word()))


def manner_for(max_hereis: int) -> Manner:
    """LDM takes the size as a flag."""
    return Manner.OUTRIGHT if max_hereis > PRIMARY // 2 else Manner.OFFERED
