"""A product's bytes, whole or in part, a chunk at a time."""

import re
from collections.abc import AsyncIterator, Iterator
from itertools import chain

from msgspec.structs import replace
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from relay import limits
from relay.codec.bundle import id_at
from relay.product import Buffer
from relay.queue.log import Found, Log

_RANGE = re.compile(r"bytes\s*=\s*(\d{0,30})\s*-\s*(\d{0,30})", re.IGNORECASE | re.ASCII)
_NEVER_A_PAGE = {
    "Content-Type": "application/octet-stream",
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "sandbox; default-src 'none'",
}


def download(request: Request, log: Log, found: Found) -> Response:
    columns = found.entry.bundle.columns
    size = columns.sizes[found.place]
    # Not the id: where a publisher chose that, two sites may hold different bytes under it.
    tag = f'"{id_at(columns.digests, found.place).hex()}"'
    headers = _NEVER_A_PAGE | {"ETag": tag, "Accept-Ranges": "bytes", "Cache-Control": "private, no-cache"}
    if (held := request.headers.get("if-none-match", "")) == "*" or tag in held:
        return Response(None, 304, headers)
    part = wanted_part(request.headers, size, tag)
    span, status = part or range(size), 206 if part else 200
    headers["Content-Length"] = str(len(span))
    if part:
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    if request.method == "HEAD":
        return Response(None, status, headers)
    pieces = _pieces(log, found, span)
    first = next(pieces, b"")  # While a failure can still be told by the status.
    if len(first) == len(span):
        return Response(bytes(first), status, headers)
    return StreamingResponse(_in_this_thread(chain([first], pieces)), status, headers)


def wanted_part(headers: Headers, size: int, tag: str) -> range | None:
    """None for the whole, which is also the answer to several ranges and to a malformed one."""
    match = _RANGE.fullmatch(headers.get("range", ""))
    if not match or not any(match.groups()) or headers.get("if-range", tag) != tag:
        return None
    first, last = (int(each) if each else None for each in match.groups())
    if first is None:
        part = range(max(0, size - (last or 0)), size)
    elif last is not None and last < first:
        return None
    else:
        part = range(first, size if last is None else min(last + 1, size))
    if not part:
        raise HTTPException(416, f"The product has {size} bytes.", {"Content-Range": f"bytes */{size}"})
    return part


def _pieces(log: Log, found: Found, span: range) -> Iterator[Buffer]:
    record, entry, place = found
    skipped, offset = divmod(span.start, limits.CHUNK_BYTES)
    entry, left = replace(entry, chunks=entry.chunks[skipped:]), len(span)
    for chunk in next(log.products(record, entry, [place])).chunks():
        piece = chunk[offset : offset + left]
        yield piece
        offset, left = 0, left - len(piece)
        if not left:
            return


async def _in_this_thread(pieces: Iterator[Buffer]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield bytes(piece)
