"""The few XDR types that LDM uses."""

import struct

from relay.errors import Reason, Refusal
from relay.product import Buffer

WORD = struct.Struct(">I")
PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")
"""By length modulo four."""

_TIME = struct.Struct(">ii")
_LAST_SECOND = 2**31 - 1


def words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def string(text: bytes) -> bytes:
    return WORD.pack(len(text)) + text + PADDING[len(text) & 3]


def timestamp(moment: float) -> bytes:
    seconds, microseconds = divmod(round(moment * 1e6), 1_000_000)
    return _TIME.pack(max(-1, min(seconds, _LAST_SECOND)), microseconds)


def malformed(what: str) -> Refusal:
    return Refusal(Reason.MALFORMED, f"it sent {what}")


class Reader:
    __slots__ = ("at", "data")

    def __init__(self, data: Buffer, at: int = 0) -> None:
        self.data = data
        self.at = at

    def word(self) -> int:
        return int.from_bytes(self.take(4))

    def timestamp(self) -> float:
        seconds, microseconds = _TIME.unpack(self.take(_TIME.size))
        return float(seconds + microseconds / 1e6)

    def string(self, longest: int) -> bytes:
        if (length := self.word()) > longest:
            raise malformed(f"a string of {length:,} bytes where {longest} is the most")
        return bytes(self.take(length + -length % 4)[:length])

    def take(self, length: int) -> Buffer:
        start, self.at = self.at, self.at + length
        if self.at > len(self.data):
            raise malformed("a message that is cut short")
        return self.data[start : self.at]

    def rest(self) -> Buffer:
        return self.data[self.at :]
