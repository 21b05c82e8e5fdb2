"""Letters as news articles, and back. The format is in docs/gateways.md."""

import re
import time
from binascii import Error as Base64Error
from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import cached_property, lru_cache

from relay import limits
from relay.codec import textsafe
from relay.errors import DamagedError, Reason, Refusal
from relay.gateways.nntp import letters
from relay.gateways.nntp.letters import Label, Letter, Piece

VERSION = 1
SENDER = b"relay <relay@relay.invalid>"
PATH_TAIL = "not-for-mail"

_LABEL_WIDTH = 720  # 960 in base64
_SUBJECT_BYTES = 200
_PATH_LENGTH = 700
_HEADER_ROOM = 5_000  # For ours, and for what servers add to Path and Xref.
_UNSAFE_IN_SUBJECT = re.compile(rb'[^ -~]|["%]|=(?=\?|block|end)')
_FIELD = re.compile(rb"^([!-9;-~]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_PATH_NAME = re.compile(r"(?<![^!\s])[a-z0-9][a-z0-9._:-]*(?![^!\s])")


@dataclass
class Article:
    head: bytes
    body: bytes

    @cached_property
    def headers(self) -> dict[bytes, bytes]:
        """By name in lower case. Most articles are judged without them."""
        return {name.lower(): value.rstrip() for name, value in _FIELD.findall(self.head)}

    def text(self, name: bytes) -> str:
        return " ".join(self.headers.get(name, b"").decode(errors="replace").split())

    @property
    def path(self) -> str:
        return short_path(self.text(b"path"))

    @property
    def stamps(self) -> bytes:
        """The relay sites that it came through before it became an article."""
        try:
            return bytes.fromhex(self.text(b"relay-path"))[: 16 * limits.PATH_HOPS]
        except ValueError:
            return b""


def parse_article(raw: bytes) -> Article:
    if not (blank := _BLANK_LINE.search(raw, 0, limits.NNTP_HEADER_BYTES)):
        if len(raw) >= limits.NNTP_HEADER_BYTES:
            raise Refusal(Reason.OVER_LIMIT, f"its headers are over {limits.NNTP_HEADER_BYTES} bytes")
        return Article(raw, b"")
    return Article(raw[: blank.start()], raw[blank.end() :])


@lru_cache(256)
def short_path(path: str) -> str:
    """The sites in a Path, nearest first, and no more of them than a header has room for."""
    names = "!".join(_PATH_NAME.findall(path.lower())).removesuffix(PATH_TAIL).rstrip("!")
    return names if len(names) <= _PATH_LENGTH else names[:_PATH_LENGTH].rpartition("!")[0]


def letter_in(body: bytes) -> Letter | None:
    """None if the body has no label."""
    if not body.startswith(textsafe.LABEL):
        return None
    start = body.find(b"\n=relay-text ") + 1
    try:
        return letters.opened(read_label(body[:start].splitlines()), textsafe.decode_whole(body[start:]))
    except DamagedError as error:
        raise Refusal(Reason.TAMPERED, f"its text is damaged: {str(error).rpartition('. ')[0]}") from None


def read_label(lines: Sequence[bytes]) -> bytes:
    try:
        _, versions, texts = zip(*filter(None, map(bytes.split, lines)), strict=True)
        if int(versions[0]) > VERSION:
            raise Refusal(Reason.VERSION, "it was written by a newer relay; upgrade this one")
        return a2b_base64(b"".join(texts), strict_mode=True)
    except ValueError, Base64Error:
        raise Refusal(Reason.MALFORMED, "its label is damaged") from None


def body_of(letter: Letter) -> bytes:
    """No line of it starts with a dot, so it goes on the wire as it is."""
    packed = letter.packed
    lines = [
        b"%b%d %b\r\n" % (textsafe.LABEL, VERSION, b2a_base64(packed[at : at + _LABEL_WIDTH], newline=False))
        for at in range(0, len(packed), _LABEL_WIDTH)
    ]
    return b"".join([*lines, *textsafe.encode([bytes(letter.data)])])


def room_for_data(article_bytes: int, label_bytes: int) -> int:
    """How much surely fits in an article beside a label."""
    return int((article_bytes - _HEADER_ROOM - 1.36 * label_bytes - 200) / 1.02)


def subject_of(label: Label, part: int, parts: int) -> bytes:
    """The name is quoted and escaped, so that no server or newsreader takes it for anything but text."""
    name = _UNSAFE_IN_SUBJECT.sub(lambda each: b"%%%02X" % each[0][0], label.name[:_SUBJECT_BYTES])
    subject = b'"%b"' % name[:_SUBJECT_BYTES] if label.hashes else b"A seal without its products"
    return subject if parts == 1 else b"%b (%d/%d)" % (subject, part, parts)


def subject_of_piece(subject: bytes, piece: Piece) -> bytes:
    return b"%b [%d/%d]" % (subject, piece.number + 1, piece.count)


@lru_cache(64)
def date_of(seconds: int) -> bytes:
    return format_datetime(datetime.fromtimestamp(seconds, UTC)).encode()


def shared_headers(path: str, groups: Sequence[str], received: float, stamps: bytes) -> bytes:
    """Servers judge age by Injection-Date, so a product is taken however long ago it was created."""
    return (
        b"Path: %b!%b\r\nFrom: %b\r\nNewsgroups: %b\r\nInjection-Date: %b\r\n%b"
        b"MIME-Version: 1.0\r\nContent-Type: text/plain; charset=ISO-8859-1\r\n"
        b"Content-Transfer-Encoding: 8bit\r\n"
    ) % (
        path.encode(),
        PATH_TAIL.encode(),
        SENDER,
        ",".join(groups).encode(),
        date_of(int(min(received, time.time()))),
        b"Relay-Path: %b\r\n" % stamps.hex().encode() if stamps else b"",
    )
