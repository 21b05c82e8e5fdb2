"""Carry any bytes through news and mail for at most 2% plus 128 bytes.

Each block trades its four rare byte values for the four that cannot stand in a line. The format and
the proof of the bound are in docs/text-safe.md.
"""

import re
from binascii import hexlify, unhexlify
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain, islice

from blake3 import blake3

from relay.errors import DamagedError

__all__ = ["decode", "decode_whole", "encode", "encodings"]

VERSION = 1
BLOCK_SIZE = 256 * 1024
LINE_WIDTH = 993  # 997 with two guards and CRLF
MAX_LINE = 64 * 1024  # generous, because the text around an encoding is not ours
LABEL = b"=relay-label "  # starts the lines with which an article says what its encoding holds
MAX_LABEL = 4 * 1024 * 1024
RARITY = 128  # a rare value makes up at most one part in this many of its block

_ALL_VALUES = bytes(range(256))
_GUARD = b"|"
_JOINT = _GUARD + b"\r\n" + _GUARD
_ESCAPE = b"%"  # lets bytes formatting undo all of a block's escapes in one call
_RESERVED = b"\0\n\r" + _ESCAPE
_DIGITS = b"4567"  # any two of these, read as hex, make a letter
_RESERVED_TO_ESCAPE = bytes.maketrans(_RESERVED, _ESCAPE * len(_RESERVED))
_DIGITS_TO_RESERVED = bytes.maketrans(_DIGITS, _RESERVED)

_BEGIN = b"=relay-text %d" % VERSION
_BEGIN_LINE = re.compile(rb"=relay-text (?P<version>\d{1,9})(?: .*)?")
_BLOCK_LINE = re.compile(
    rb"=block (?P<number>\d{1,12}) (?P<size>\d{1,6}) (?P<escapes>\d{1,4})"
    rb" (?P<rare>[0-9a-f]{8}) (?P<check>[0-9a-f]{16})"
)
_END_LINE = re.compile(rb"=end (?P<blocks>\d{1,12}) (?P<check>[0-9a-f]{16})")

_GIVE_ENCODED = "Give the output of 'relay encode'"
_RESEND = "Get a fresh copy, by a route that leaves 8-bit text unchanged"
_COMPLETE = "Get the whole text, from its '=relay-text' line to its '=end' line"


def encode(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the encoding of `chunks` as runs of whole CRLF lines."""
    yield _BEGIN + b"\r\n"
    so_far = blake3()
    number = 0
    for number, block in enumerate(_blocks(chunks), start=1):
        so_far.update(block)
        yield _encode_block(number, block, so_far)
    yield _end_line(number, so_far)


def decode(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the data of every encoding in `chunks`, in order, a checked block at a time.

    Raises DamagedError at the first fault, so the data is whole only once the iterator is exhausted.
    """
    for _, blocks in encodings(chunks):
        yield from blocks


def encodings(chunks: Iterable[bytes]) -> Iterator[tuple[list[bytes], Iterator[bytes]]]:
    """Yield the label lines and the blocks of each encoding. Exhaust its blocks before taking the next."""
    lines = _Lines(chunks)
    if (label := _skip_to_encoding(lines)) is None:
        raise lines.error("the text ends with no '=relay-text' line", _GIVE_ENCODED)
    while label is not None:
        yield label, _decode_blocks(lines)
        label = _skip_to_encoding(lines)


def decode_whole(text: bytes) -> bytes:
    """Like `decode`, for a text in memory. One that is just as `encode` left it is not read line by line."""
    data = _decode_pristine(text)
    return b"".join(decode([text])) if data is None else data


def _decode_pristine(text: bytes) -> bytes | None:
    """It takes the rows from where they ought to be, and the hashes show whether they were there."""
    blocks: list[bytes] = []
    so_far, at = blake3(), len(_BEGIN) + 2
    while header := _BLOCK_LINE.match(text, at):
        size, escapes, rare = int(header["size"]), int(header["escapes"]), unhexlify(header["rare"])
        length = size + (escapes + 1) // 2
        start, at = header.end() + 2, header.end() + 2 + length + 4 * -(-length // LINE_WIDTH)
        rows = range(start + 1, at - 3, LINE_WIDTH + len(_JOINT))
        payload = b"".join([text[row : row + LINE_WIDTH] for row in rows])[:length]
        usual = int(header["number"]) == len(blocks) + 1 and size <= BLOCK_SIZE
        block = _unescape(payload[:size], hexlify(payload[size:])[:escapes], rare) if usual else None
        if not block or len(payload) != length or _check(so_far.update(block)) != header["check"]:
            return None
        blocks.append(block)
    whole = text.startswith(_BEGIN + b"\r\n") and text[at:] == _end_line(len(blocks), so_far)
    return b"".join(blocks) if whole else None


def _end_line(blocks: int, so_far: blake3) -> bytes:
    return b"=end %d %b\r\n" % (blocks, _check(so_far))


def _check(so_far: blake3) -> bytes:
    return hexlify(so_far.digest(8))


def _trade(rare: bytes) -> tuple[bytes, bytes]:
    """The byte values that a block renames, and their new names."""
    displaced = _RESERVED.translate(None, rare)
    vacated = rare.translate(None, _RESERVED)
    return rare + displaced, _RESERVED + vacated


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for piece in _pieces(chunks):
        if not pending and len(piece) == BLOCK_SIZE:
            yield piece
            continue
        pending += piece
        if len(pending) >= BLOCK_SIZE:
            yield bytes(pending[:BLOCK_SIZE])
            del pending[:BLOCK_SIZE]
    if pending:
        yield bytes(pending)


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut up large chunks, so that memory does not depend on how the caller reads."""
    for chunk in chunks:
        for start in range(0, len(chunk), BLOCK_SIZE):
            yield chunk[start : start + BLOCK_SIZE]


def _encode_block(number: int, block: bytes, so_far: blake3) -> bytes:
    # Trying values in an order drawn from the hash keeps crafted data from slowing the search.
    rare = bytes(islice(_rare_values(block, try_first=so_far.digest(64)), len(_RESERVED)))
    body = block.translate(bytes.maketrans(*_trade(rare)).translate(_RESERVED_TO_ESCAPE))
    digits = block.translate(bytes.maketrans(rare, _DIGITS), _ALL_VALUES.translate(None, rare))
    key = unhexlify(digits + _DIGITS[: len(digits) % 2])
    header = b"=block %d %d %d %b %b\r\n" % (number, len(block), len(digits), hexlify(rare), _check(so_far))
    return header + _wrap(body + key)


def _rare_values(block: bytes, try_first: bytes) -> Iterator[int]:
    """Yield each rare value once. More than half of all values are rare, whatever the block."""
    most = len(block) // RARITY
    tried = set()
    for value in chain(try_first, _ALL_VALUES):
        if value not in tried and _occurs_at_most(most, bytes([value]), block):
            yield value
        tried.add(value)


def _occurs_at_most(most: int, value: bytes, block: bytes) -> bool:
    # Unlike count, replace searches with memchr and can stop early.
    return len(block) - len(block.replace(value, b"", most + 1)) <= most


def _wrap(payload: bytes) -> bytes:
    rows = [payload[start : start + LINE_WIDTH] for start in range(0, len(payload), LINE_WIDTH)]
    return b"".join((_GUARD, _JOINT.join(rows), _GUARD, b"\r\n"))


class _Lines:
    """The lines of a stream that are not blank, less trailing white space."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.number = 0
        self._lines = self._read(chunks)

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    def take(self) -> bytes:
        if line := next(self._lines, None):
            return line
        raise self.error("the text is cut short", _COMPLETE)

    def error(self, cause: str, fix: str = _RESEND) -> DamagedError:
        return DamagedError(f"Line {max(self.number, 1)}: {cause}. {fix}.")

    def _read(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for line in _split_lines(chunks):
            self.number += 1
            if len(line) > MAX_LINE:
                raise self.error(f"the line is over {MAX_LINE} bytes", _GIVE_ENCODED)
            if line := line.rstrip():
                yield line


def _split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield lines with their endings, giving up on one as soon as it passes MAX_LINE."""
    unfinished = bytearray()
    for piece in _pieces(chunks):
        lines = BytesIO(piece).readlines()
        tail = b"" if piece.endswith(b"\n") else lines.pop()
        if lines:
            lines[0] = bytes(unfinished) + lines[0]
            unfinished.clear()
            yield from lines
        unfinished += tail
        if len(unfinished) > MAX_LINE:
            break
    if unfinished:
        yield bytes(unfinished)


def _skip_to_encoding(lines: _Lines) -> list[bytes] | None:
    """Read up to and including the next begin line, if there is one, and give the label lines before it."""
    label: list[bytes] = []
    line, label_bytes = b"", 0
    for line in lines:
        line = line.removeprefix(BOM_UTF8)
        if begin := _BEGIN_LINE.fullmatch(line):
            _require_known_version(lines, int(begin["version"]))
            return label
        if line.startswith(LABEL):
            label.append(line)
            if (label_bytes := label_bytes + len(line)) > MAX_LABEL:
                raise lines.error(f"the label is over {MAX_LABEL} bytes")
        elif label or _BLOCK_LINE.search(line) or _END_LINE.search(line):
            raise lines.error("the start of this encoding is missing, quoted or damaged", _COMPLETE)
    if label or (line and _BEGIN.startswith(line)):
        raise lines.error("the text is cut short", _COMPLETE)
    return None


def _require_known_version(lines: _Lines, version: int) -> None:
    if version != VERSION:
        cause = f"the text is in format version {version}, and this relay reads only version {VERSION}"
        raise lines.error(cause, "Upgrade relay" if version > VERSION else _RESEND)


def _decode_blocks(lines: _Lines) -> Iterator[bytes]:
    so_far = blake3()
    count = 0
    while header := _BLOCK_LINE.fullmatch(line := lines.take()):
        count += 1
        if (number := int(header["number"])) != count:
            cause = f"block {number} stands in place of block {count}, so blocks were lost, repeated or moved"
            raise lines.error(cause)
        yield _decode_block(lines, header, so_far)
    _require_end(lines, line, count, so_far)


def _decode_block(lines: _Lines, header: re.Match[bytes], so_far: blake3) -> bytes:
    first_line = lines.number
    size, escapes, rare = int(header["size"]), int(header["escapes"]), unhexlify(header["rare"])
    if not 0 < size <= BLOCK_SIZE or len(set(rare)) < len(rare):
        raise lines.error("the '=block' line is damaged")
    payload = _unwrap(lines, size + (escapes + 1) // 2)
    block = _unescape(payload[:size], hexlify(payload[size:])[:escapes], rare)
    if block is None or _check(so_far.update(block)) != header["check"]:
        raise lines.error(f"the block that runs from line {first_line} to here fails its check")
    return block


def _unwrap(lines: _Lines, length: int) -> bytes:
    full_rows, rest = divmod(length - 1, LINE_WIDTH)
    rows = []
    for width in [LINE_WIDTH] * full_rows + [rest + 1]:
        line = lines.take()
        if len(line) != width + 2 or line[0] != _GUARD[0] or line[-1] != _GUARD[0]:
            raise lines.error(f"expected {width} bytes between two '|', so text was cut, lost or changed")
        rows.append(line[1:-1])
    return b"".join(rows)


def _unescape(body: bytes, digits: bytes, rare: bytes) -> bytes | None:
    """The original block, or None if the escapes and their digits do not pair up."""
    template = body.replace(_ESCAPE, b"%c")
    if len(template) - len(body) != len(digits):
        return None
    originals, renamed = _trade(rare)
    restored = template % tuple(digits.translate(_DIGITS_TO_RESERVED))
    return restored.translate(bytes.maketrans(renamed, originals))


def _require_end(lines: _Lines, line: bytes, count: int, so_far: blake3) -> None:
    end = _END_LINE.fullmatch(line)
    if end is None:
        raise lines.error("expected a '=block' or '=end' line, so text was cut, added or changed")
    if (blocks := int(end["blocks"])) != count:
        raise lines.error(f"the encoding ends after {count} of its {blocks} blocks")
    if end["check"] != _check(so_far):
        raise lines.error("the '=end' line does not match the blocks before it")
