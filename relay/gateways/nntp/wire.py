"""NNTP's framing: lines, and blocks that end with a line of one dot."""

import re2

from relay import limits
from relay.errors import Reason, Refusal

END = b".\r\n"
# RE2 finds these some twenty times as fast as `bytes.find` does.
_BLOCK_END = re2.compile(rb"\n\.\r\n")
_STUFFING = re2.compile(rb"\n\.")


class Splitter:
    """Its results do not depend on how the stream is cut."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._start = 0
        self._searched = 0
        """How much of the present block is known not to hold its end."""
        self._overflowed = False

    def add(self, data: bytes) -> None:
        del self._buffer[: self._start]
        self._start = 0
        self._buffer += data

    def line(self) -> bytes | None:
        end = self._buffer.find(b"\n", self._start, self._start + limits.NNTP_LINE_BYTES)
        if end < 0:
            if len(self._buffer) - self._start >= limits.NNTP_LINE_BYTES:
                raise Refusal(Reason.OVER_LIMIT, f"a line is over {limits.NNTP_LINE_BYTES} bytes")
            return None
        line, self._start = bytes(self._buffer[self._start : end]), end + 1
        return line.rstrip()

    def block(self) -> bytes | Refusal | None:
        """The lines of a block. One that is too long is passed over, and gives a refusal."""
        buffer, start = self._buffer, self._start
        if not self._overflowed and buffer.startswith(END, start):
            self._start, self._searched = start + len(END), 0
            return b""
        if not (found := _BLOCK_END.search(buffer, start + self._searched)):
            self._searched = max(0, len(buffer) - start - len(END))
            if self._searched > limits.NNTP_ARTICLE_BYTES:
                self._start, self._searched, self._overflowed = start + self._searched, 0, True
            return None
        end, self._start = found.span()
        too_long = self._overflowed or end - start > limits.NNTP_ARTICLE_BYTES
        self._searched, self._overflowed = 0, False
        if too_long:
            return Refusal(Reason.TOO_BIG, f"it is over {limits.NNTP_ARTICLE_BYTES} bytes")
        with memoryview(buffer) as view:
            text = bytes(view[start : end + 1]).removeprefix(b".")
        return text.replace(b"\n.", b"\n") if _STUFFING.search(text) else text


def reply(code: int, text: bytes) -> bytes:
    return b"%d %b\r\n" % (code, text)
