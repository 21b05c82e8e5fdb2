"""Getting one notification's data, from the feed's hosts only, and checking it."""

import hashlib
import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.mqtt.wis2.notifications import Notification
from relay.gateways.mqtt.wis2.setup import WEB_PORTS, Feed
from relay.words import format_address, format_size

_REDIRECTS = (301, 302, 303, 307, 308)
_TOO_SLOW = "the download took too long"


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)


def target_of(url: str, feed: Feed) -> Target:
    """What is checked here is what is dialled. No message repeats the link, which may hold a token."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").rstrip("."), parts.port or WEB_PORTS[parts.scheme]
        host.encode("idna")
    except ValueError, KeyError:
        raise Refusal(Reason.MALFORMED, "its link is not an http or https address") from None
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    target = Target(parts.scheme, host, port, quote(path, safe="%/?&=:;,@!$'()*+[]"))
    if not any(each.admits(parts.scheme, host, port) for each in feed.hosts):
        raise Refusal(
            Reason.STRANGER, f"it leads to {target.address[:300]}. If that is right, add it to hosts"
        )
    return target


def check_size(size: int, feed: Feed) -> None:
    if size > feed.max_bytes:
        raise Refusal(Reason.TOO_BIG, f"its data is over max_size, {format_size(feed.max_bytes)}. Raise that")


class Fetch:
    def __init__(self, feed: Feed, notification: Notification) -> None:
        assert notification.link
        self._feed = feed
        self._link = notification.link
        self._properties = notification.properties
        self._socket: socket.socket | None = None
        self._aborted = False

    def abort(self) -> None:
        """Any thread may call this."""
        self._aborted = True
        if opened := self._socket:
            with suppress(OSError):
                socket.socket.shutdown(opened, socket.SHUT_RDWR)

    def write_to(self, file: BinaryIO) -> None:
        if content := self._properties.content:
            with suppress(Refusal):  # The link may still be good.
                return self._copy(
                    [content.decoded(limits.WIS2_UNPACKED_BYTES)], file, limits.WIS2_UNPACKED_BYTES
                )
            file.seek(0)
            file.truncate()
        try:
            return self._copy(self._download(), file, self._feed.max_bytes)
        except (OSError, HTTPException, ValueError) as error:
            if self._aborted or isinstance(error, TimeoutError):
                raise Refusal(Reason.GAP, _TOO_SLOW) from None
            cause = error.strerror if isinstance(error, OSError) else None
            raise Refusal(Reason.GAP, f"the download failed: {cause or type(error).__name__}") from None

    def _copy(self, chunks: Iterable[bytes], file: BinaryIO, most: int) -> None:
        integrity = self._properties.integrity
        hasher = hashlib.new(integrity.algorithm if integrity else "sha256")
        for chunk in chunks:
            check_size(size := file.tell() + len(chunk), self._feed)
            if size > most:
                raise Refusal(Reason.TOO_BIG, "its inline content is too long")
            hasher.update(chunk)
            file.write(chunk)
        if integrity and not integrity.accepts(hasher.digest()):
            raise Refusal(Reason.DAMAGED, f"its data fails the {integrity.method} check")
        if not integrity and self._link.length not in (None, file.tell()):
            raise Refusal(Reason.DAMAGED, f"its data has {file.tell()} bytes, not {self._link.length}")
        file.flush()

    def _download(self) -> Iterator[bytes]:
        url = self._link.href
        for _ in range(limits.WIS2_REDIRECTS + 1):
            target = target_of(url, self._feed)
            with closing(self._connection(target)) as connection:
                connection.request("GET", target.path, headers={"User-Agent": "relay"})
                self._socket = connection.sock
                with connection.getresponse() as response:
                    if response.status not in _REDIRECTS:
                        return (yield from self._body(target, response))
                    url = urljoin(url, response.getheader("Location", ""))
            if target.scheme == "https" != urlsplit(url).scheme:
                raise Refusal(Reason.STRANGER, f"{target.address} redirects to a link without TLS")
        raise Refusal(Reason.OVER_LIMIT, f"its link has more than {limits.WIS2_REDIRECTS} redirects")

    def _connection(self, target: Target) -> HTTPConnection:
        self._check_not_aborted()
        if target.scheme == "http":
            return HTTPConnection(target.host, target.port, timeout=limits.WIS2_SILENCE)
        context = _tls_context(self._feed.ca_file)
        return HTTPSConnection(target.host, target.port, timeout=limits.WIS2_SILENCE, context=context)

    def _body(self, target: Target, response: HTTPResponse) -> Iterator[bytes]:
        if response.status != 200:
            raise Refusal(Reason.GAP, f"{target.address} answered with status {response.status}")
        check_size(response.length or 0, self._feed)
        while chunk := response.read(limits.CHUNK_BYTES):
            yield chunk
        self._check_not_aborted()
        if response.length:
            raise Refusal(Reason.GAP, f"{target.address} hung up before the end")

    def _check_not_aborted(self) -> None:
        if self._aborted:
            raise Refusal(Reason.GAP, _TOO_SLOW)


@cache
def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
