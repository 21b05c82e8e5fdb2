"""One end of an ONC RPC connection to LDM's program. Either end may make calls."""

import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from relay import limits
from relay.gateways.ldm.protocol import xdr
from relay.product import Buffer

PROGRAM = 300029

_LAST_FRAGMENT = 1 << 31
_CALL, _REPLY = 0, 1
_RPC_VERSION = 2
_DENIAL = (1, 1, 5)  # Denied, for authentication that is too weak: LDM's only way to refuse.
_CREDENTIAL_BYTES = 400
_CALL_HEADER = struct.Struct(">10I")
_MARKED_CALL_HEADER = struct.Struct(">7I16x")


class Status(IntEnum):
    SUCCESS = 0
    PROGRAM_UNAVAILABLE = 1
    PROGRAM_MISMATCH = 2
    PROCEDURE_UNAVAILABLE = 3
    GARBAGE_ARGUMENTS = 4
    SYSTEM_ERROR = 5
    DENIED = -1


class Reply(NamedTuple):
    xid: int
    status: int
    result: xdr.Reader


type Sequel = Callable[[Buffer, bool], None]
"""Takes the next part of a long call, and whether it is the last."""

type Callee = Callable[[int, int, int, xdr.Reader, bool], Sequel | None]
"""Takes a call's xid, version, procedure and arguments, and whether those are whole."""


class Records:
    """Cuts a stream into records. A long one comes in parts, of which the first holds all of its headers."""

    def __init__(self) -> None:
        self._mark = b""
        self._left = 0
        self._is_last_fragment = False
        self._start: bytearray | None = bytearray()
        """What there is of the first part. None once that has been given out."""

    def cut(self, data: Buffer) -> Iterator[tuple[Buffer, bool]]:
        """Each part, which may be a view of `data`, and whether it ends its record."""
        view, at, end = memoryview(data), 0, len(data)
        while at < end:
            if not self._left:
                if self._mark or at + 4 > end:
                    more = view[at : at + 4 - len(self._mark)]
                    self._mark, at = self._mark + more, at + len(more)
                    if len(self._mark) < 4:
                        return
                    mark, self._mark = int.from_bytes(self._mark), b""
                else:
                    (mark,), at = xdr.WORD.unpack_from(view, at), at + 4
                self._is_last_fragment, self._left = mark >= _LAST_FRAGMENT, mark & ~_LAST_FRAGMENT
            part: Buffer = view[at : at + self._left]
            at += len(part)
            self._left -= len(part)
            ends = self._is_last_fragment and not self._left
            if ends and not self._start and self._start is not None:
                yield part, True
                continue
            if self._start is not None:
                if self._start or len(part) <= limits.LDM_MESSAGE_BYTES:
                    self._start += part
                    part = self._start
                if not ends and len(part) <= limits.LDM_MESSAGE_BYTES:
                    continue
            self._start = bytearray() if ends else None
            yield part, ends


class Link:
    """Give it what is received, and send what gathers in `output`. A peer's fault raises Refusal."""

    def __init__(self, version: int = 6) -> None:
        self.version = version
        """Of the calls that this end makes."""
        self.output: list[Buffer] = []
        self.is_finished = False
        """This end has no more to say, and the connection is to be closed once `output` is sent."""
        self.on_call: Callee = self.decline
        self.on_reply: Callable[[Reply], None] = lambda _: None
        self._records = Records()
        self._sequel: Sequel | None = None
        self._xid = 0

    def receive(self, data: Buffer) -> None:
        for part, ends in self._records.cut(data):
            if self.is_finished:
                return
            if sequel := self._sequel:
                self._sequel = None if ends else sequel
                sequel(part, ends)
            else:
                self._sequel = self._begin(part, ends)
                if not (ends or self._sequel):
                    raise xdr.malformed(
                        f"a message of over {limits.LDM_MESSAGE_BYTES:,} bytes that is no product"
                    )

    def _begin(self, record: Buffer, whole: bool) -> Sequel | None:
        if len(record) < _CALL_HEADER.size or record[7] == _REPLY:
            self.on_reply(_read_reply(xdr.Reader(record)))
            return None
        xid, kind, rpc, program, version, procedure, _, credential, _, verifier = _CALL_HEADER.unpack_from(
            record
        )
        if kind != _CALL or rpc != _RPC_VERSION:
            raise _not_rpc()
        arguments = xdr.Reader(record, _CALL_HEADER.size)
        if credential or verifier:
            arguments.at = 24
            _skip_credential(arguments)
            _skip_credential(arguments)
        if program == PROGRAM:
            return self.on_call(xid, version, procedure, arguments, whole)
        self.reply(xid, status=Status.PROGRAM_UNAVAILABLE)
        return None

    def call(self, procedure: int, arguments: bytes = b"", data: Buffer = b"", *, ends: bool = True) -> int:
        """Returns its xid. `data` follows the arguments and is padded, unless `extend` is to go on."""
        xid = self._xid = (self._xid + 1) & 0xFFFFFFFF
        padding = xdr.PADDING[len(data) & 3] if ends else b""
        mark = _CALL_HEADER.size + len(arguments) + len(data) + len(padding) + ends * _LAST_FRAGMENT
        header = _MARKED_CALL_HEADER.pack(mark, xid, _CALL, _RPC_VERSION, PROGRAM, self.version, procedure)
        self.output += header + arguments, data, padding
        return xid

    def extend(self, data: Buffer, *, ends: bool = False) -> None:
        """Add a fragment to the last call. LDM takes an empty one for an error."""
        assert data
        self.output += xdr.WORD.pack(len(data) + ends * _LAST_FRAGMENT), data

    def reply(self, xid: int, result: bytes = b"", *, status: Status = Status.SUCCESS) -> None:
        self._send(xdr.words(xid, _REPLY, 0, 0, 0, status) + result)

    def deny(self, xid: int) -> None:
        self._send(xdr.words(xid, _REPLY, *_DENIAL))
        self.is_finished = True

    def decline(self, xid: int, *_: object) -> None:
        self.reply(xid, status=Status.PROCEDURE_UNAVAILABLE)

    def _send(self, record: bytes) -> None:
        self.output.append(xdr.WORD.pack(len(record) + _LAST_FRAGMENT) + record)


def _read_reply(reader: xdr.Reader) -> Reply:
    xid, kind, denied = reader.word(), reader.word(), reader.word()
    if kind != _REPLY:
        raise _not_rpc()
    if denied:
        return Reply(xid, Status.DENIED, reader)
    _skip_credential(reader)
    return Reply(xid, reader.word(), reader)


def _skip_credential(reader: xdr.Reader) -> None:
    reader.word()
    reader.string(_CREDENTIAL_BYTES)


def _not_rpc() -> Exception:
    return xdr.malformed("something that is not LDM's protocol")
