"""The end of a connection that is sent products, and its request for them."""

import io
from typing import BinaryIO

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.ldm.protocol import xdr
from relay.gateways.ldm.protocol.messages import (
    ALTERNATE,
    PRIMARY,
    SIGNATURE_BYTES,
    Code,
    Info,
    Procedure,
    ProductClass,
    Selection,
    read_class,
    read_info,
)
from relay.gateways.ldm.protocol.rpc import Link, Reply, Sequel, Status
from relay.product import Buffer

type Body = bytes | BinaryIO
"""A product of over `limits.CHUNK_BYTES` is a file, which whoever is given it must close."""

_HEREIS = int(Procedure.HEREIS)
_FLUSH = Info(0.0, bytes(SIGNATURE_BYTES), b"", 0, 0, b"", 0)  # Some LDMs send this in place of a NULL call.


class Sink:
    """Where products go."""

    def wants(self, info: Info) -> bool:
        return True

    def take(self, info: Info, body: Body) -> None:
        """A product that it wanted has arrived whole."""

    def notice(self, info: Info) -> None:
        pass

    def pause(self) -> None:
        """The sender has sent all that it has for now. It is answered when this returns."""

    def open_body(self, size: int) -> BinaryIO:
        return io.BytesIO()


class _Arrival:
    """A product that comes in pieces. With no file, they are only counted."""

    def __init__(self, info: Info, file: BinaryIO | None) -> None:
        self.info = info
        self.file = file
        self.missing = info.size


class Receiver:
    """Answers the calls that bring products."""

    def __init__(self, link: Link, sink: Sink) -> None:
        self._link = link
        self._sink = sink
        self._arrival: _Arrival | None = None
        self._call_bytes = 0
        """How much data the call in progress has yet to bring."""
        self._slack = 0

    def on_call(
        self, xid: int, version: int, procedure: int, arguments: xdr.Reader, whole: bool
    ) -> Sequel | None:
        if procedure == _HEREIS:
            return self._here_is(read_info(arguments), arguments.rest(), whole)
        if procedure == Procedure.BLKDATA:
            return self._block(arguments, whole)
        if procedure == Procedure.COMINGSOON:
            info = read_info(arguments)
            wanted = self._sink.wants(info)
            self._expect(info, wanted)
            self._link.reply(xid, xdr.words(Code.OK if wanted else Code.DONT_SEND))
        elif procedure == Procedure.NOTIFICATION:
            self._sink.notice(read_info(arguments))
        elif procedure == Procedure.NULL:
            self._sink.pause()
            self._link.reply(xid)
        else:
            self._link.decline(xid)
        return None

    def close(self) -> None:
        if self._arrival and self._arrival.file:
            self._arrival.file.close()
        self._arrival = None

    def _here_is(self, info: Info, data: Buffer, whole: bool) -> Sequel | None:
        size = info.size
        if not size and info == _FLUSH:
            self._sink.pause()
        elif whole and size <= len(data) <= limits.CHUNK_BYTES:
            if self._sink.wants(info):
                self._sink.take(info, bytes(data[:size]))
        else:
            self._expect(info, self._sink.wants(info))
            return self._begin_data(size, data, whole)
        return None

    def _block(self, arguments: xdr.Reader, whole: bool) -> Sequel | None:
        signature, _, length = arguments.take(SIGNATURE_BYTES), arguments.word(), arguments.word()
        if not self._arrival or signature != self._arrival.info.signature or length > self._arrival.missing:
            raise xdr.malformed("data that it had not offered")
        return self._begin_data(length, arguments.rest(), whole)

    def _expect(self, info: Info, wanted: bool) -> None:
        self.close()
        self._arrival = _Arrival(info, self._sink.open_body(info.size) if wanted else None)

    def _begin_data(self, length: int, data: Buffer, whole: bool) -> Sequel | None:
        self._call_bytes, self._slack = length, -length % 4
        self._add_data(data, whole)
        return None if whole else self._add_data

    def _add_data(self, part: Buffer, ends: bool) -> None:
        arrival, data = self._arrival, part[: self._call_bytes]
        assert arrival
        self._call_bytes -= len(data)
        self._slack -= len(part) - len(data)
        if self._slack < 0 or (ends and self._call_bytes):
            raise xdr.malformed("a product that does not have the size in its header")
        arrival.missing -= len(data)
        if file := arrival.file:
            file.write(data)
        if ends and not arrival.missing:
            self._arrival = None
            if file:
                self._sink.take(arrival.info, _body(file, arrival.info.size))


def _body(file: BinaryIO, size: int) -> Body:
    file.seek(0)
    if size > limits.CHUNK_BYTES:
        return file
    with file:
        return file.read()


class Requester:
    """Asks an upstream for products, or for their headers, and then turns the link over to a receiver."""

    def __init__(
        self,
        link: Link,
        wanted: ProductClass,
        receiver: Receiver,
        *,
        primary: bool = True,
        notices: bool = False,
    ) -> None:
        self.asked = wanted
        """What the upstream has narrowed the request to."""
        self.is_granted = False
        self._link = link
        self._receiver = receiver
        self._procedure = Procedure.NOTIFYME if notices else Procedure.FEEDME
        self._mode = b"" if notices else xdr.words(PRIMARY if primary else ALTERNATE)
        self._tries = 0
        self._ask()
        link.on_reply = self._on_reply

    def _ask(self) -> None:
        self._tries += 1
        if self._tries > limits.LDM_RECLASSES:
            raise xdr.malformed(f"one RECLASS after another, {limits.LDM_RECLASSES} times")
        self._link.call(self._procedure, self.asked.pack() + self._mode)

    def _on_reply(self, reply: Reply) -> None:
        code = code_of(reply, f"it does not allow this host {self.asked}. Ask for an ALLOW line there")
        if code == Code.OK:
            self.is_granted = True
            self._link.on_call, self._link.on_reply = self._receiver.on_call, lambda _: None
            return
        if code != Code.RECLASS:
            raise Refusal(Reason.MALFORMED, f"it cannot use the pattern in {self.asked}. Simplify it")
        offered = read_class(reply.result)
        if not offered.specs:
            detail = f"it has nothing of {self.asked} that it is not already sending to this address"
            raise Refusal(Reason.REDUNDANT, detail)
        own = {spec.pattern for spec in self.asked.specs}
        Selection.of_peer(tuple(spec for spec in offered.specs if spec.pattern not in own))
        # LDM leaves the signature out of its offer, and would start again from the beginning.
        self.asked = offered._replace(after=self.asked.after)
        self._ask()


def code_of(reply: Reply, if_denied: str) -> int:
    """The code with which a reply begins. Raises Refusal if the call was not carried out."""
    if reply.status == Status.DENIED:
        raise Refusal(Reason.NO_RIGHT, if_denied)
    if reply.status in (Status.PROGRAM_UNAVAILABLE, Status.PROGRAM_MISMATCH):
        raise Refusal(Reason.VERSION, "it does not speak version 6 of LDM's protocol")
    if reply.status != Status.SUCCESS:
        raise Refusal(Reason.BROKEN_PROMISE, f"it failed with RPC status {reply.status}. See its log")
    return reply.result.word()
