"""The bytes that an action writes for a product, in pieces, exactly as LDM writes them."""

import re
import struct
from collections.abc import Iterator

from relay.pqact.dates import creation_second
from relay.pqact.jobs import Failure
from relay.pqact.rules import Options
from relay.product import Buffer, Product, encode_name
from relay.subscriptions.feedtypes import feedtype_of, origin_of, sequence_of, signature_of

_CONTROLS = bytes([*range(10), *range(11, 32), 127])
_LINE_END = b"\r\r\n"
_SHORTEST_BULLETIN = 21
_FRAME_START = re.compile(rb"\x01\r\r\n\d{3} \r\r\n")
_FRAME_END_BYTES = 4
_HEADING = re.compile(
    rb"[A-Za-z]{4}\d\d [A-Za-z][A-Za-z0-9]{3} \d{6}(?: [A-Z]{3})? *"
    rb"(?:\r\r\n(?:[A-Za-z0-9]{6}\r\r\n)?|[\r\n](?=\n))?"
)
_METADATA = struct.Struct("=I16sIQiII")
_LENGTH = struct.Struct("=I")
_SPIPE_START, _SPIPE_END = 0x1DFCCF1A, b"\x03\x1e"


def filtered(product: Product, options: Options) -> Iterator[Buffer]:
    """For FILE, STDIOFILE and PIPE."""
    if options.metadata:
        return _described(product, options)
    return _data(product, options) if options.strip or options.removewmo else product.chunks()


def _data(product: Product, options: Options) -> Iterator[Buffer]:
    pieces = _without_heading(product) if options.removewmo else product.chunks()
    return (bytes(piece).translate(None, _CONTROLS) for piece in pieces) if options.strip else pieces


def _without_heading(product: Product) -> Iterator[Buffer]:
    pieces = product.chunks()
    first = bytes(next(pieces, b""))
    start, end = 0, product.size
    if product.size >= _SHORTEST_BULLETIN:
        if frame := _FRAME_START.match(first):
            start, end = frame.end(), end - _FRAME_END_BYTES
        line_end = first.find(_LINE_END, start)
        heading = _HEADING.search(first, start, end)
        if heading and not 0 <= line_end < heading.start():
            start = heading.end()
    yield first[start:end]
    end -= len(first)
    for piece in pieces:
        yield piece[: max(end, 0)]
        end -= len(piece)


def _described(product: Product, options: Options) -> Iterator[Buffer]:
    altered = options.strip or options.removewmo
    size = sum(map(len, _data(product, options))) if altered else product.size
    name, origin = encode_name(product.name), encode_name(origin_of(product))
    texts = b"".join([_LENGTH.pack(len(name)), name, _LENGTH.pack(len(origin)), origin])
    length = _METADATA.size + len(texts)
    header = (signature_of(product), _size(size), *_created(product), feedtype_of(product))
    yield _METADATA.pack(length, *header, sequence_of(product)) + texts
    if not options.nodata:
        yield from _data(product, options)


def framed(product: Product) -> Iterator[Buffer]:
    """For SPIPE."""
    name = encode_name(product.name)
    yield struct.pack(f"=QQ{len(name)}sQ", _SPIPE_START, len(name), name, product.size + len(_SPIPE_END))
    yield from product.chunks()
    yield _SPIPE_END


def xdr(product: Product) -> Iterator[Buffer]:
    """For XPIPE."""
    seconds, microseconds = _created(product)
    yield b"".join(
        [
            struct.pack(">II16s", seconds & 0xFFFFFFFF, microseconds, signature_of(product)),
            _xdr_string(origin_of(product)),
            struct.pack(">II", feedtype_of(product), sequence_of(product)),
            _xdr_string(product.name),
            struct.pack(">I", _size(product.size)),
        ]
    )
    yield from product.chunks()
    yield bytes(-product.size % 4)


def _xdr_string(text: str) -> bytes:
    encoded = encode_name(text)
    return struct.pack(">I", len(encoded)) + encoded + bytes(-len(encoded) % 4)


def _created(product: Product) -> tuple[int, int]:
    second = creation_second(product.created)
    return second, min(round(product.created % 1 * 1e6), 999_999) if second else 0


def _size(size: int) -> int:
    if size >= 2**32:
        raise Failure("LDM's header cannot describe a product of 4 GiB. Use FILE or PIPE without -metadata.")
    return size
