"""Frames on a byte stream: two lengths, a CBOR head, and a body that lies outside the CBOR."""

import struct

from relay.errors import Reason, Refusal

_LENGTHS = struct.Struct("<II")
_STAGING_BYTES = 16 * 1024  # One TLS record.
_FIRST_STAGING_BYTES = 1024  # Most of a relay's connections are from readers, which say little.


def frame_start(head: bytes, body_length: int) -> bytes:
    """What goes on the stream ahead of the body."""
    return _LENGTHS.pack(len(head), body_length) + head


class FrameReader:
    """Cuts a stream into frames. Receive into `space`, then say how much was `filled`.

    A long frame is received straight into a buffer of its own, so bodies are not copied.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._staging = memoryview(bytearray(_FIRST_STAGING_BYTES))
        self._buffer = self._staging
        self._used = 0
        self.space = self._staging

    def filled(self, count: int) -> list[tuple[memoryview, memoryview]]:
        """The heads and bodies of the frames that are now whole."""
        self._used += count
        frames = []
        if self._buffer is self._staging:
            frames = self._cut_staged()
        elif self._used == len(self._buffer):
            frames.append(_split(self._buffer))
            self._buffer, self._used = self._staging, 0
        self.space = self._buffer[self._used :]
        return frames

    def _cut_staged(self) -> list[tuple[memoryview, memoryview]]:
        frames = []
        rest = self._staging[: self._used]
        if len(rest) == len(self._staging) < _STAGING_BYTES:
            self._buffer = self._staging = memoryview(bytearray(_STAGING_BYTES))
        while len(rest) >= _LENGTHS.size:
            length = _LENGTHS.size + sum(_LENGTHS.unpack_from(rest))
            if length > self.limit:
                raise Refusal(Reason.OVER_LIMIT, f"a frame of {length} bytes; the limit is {self.limit}")
            if length > len(rest):
                if length > _STAGING_BYTES:
                    self._buffer = memoryview(bytearray(length))
                break
            frames.append(_split(memoryview(bytes(rest[:length]))))
            rest = rest[length:]
        self._used = len(rest)
        self._buffer[: self._used] = rest
        return frames


def _split(frame: memoryview) -> tuple[memoryview, memoryview]:
    head_end = _LENGTHS.size + _LENGTHS.unpack_from(frame)[0]
    return frame[_LENGTHS.size : head_end], frame[head_end:]
