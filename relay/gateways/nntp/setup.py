"""Which news servers are fed and heard, and what newsreaders see: the `[nntp]` table."""

import re
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path

from relay import limits
from relay.errors import RelayError
from relay.product import parse_group
from relay.settings import Fields, Mistake, Table, parsed, read_table, size_with_unit
from relay.subscriptions.patterns import Patterns, parse_patterns, parse_selection
from relay.words import format_size, parse_address, parse_duration

NEWS_PORT = 119
DEFAULT_LISTEN = "127.0.0.1:1119"

EXAMPLES = {
    "listen": f'"{DEFAULT_LISTEN}"',
    "path_name": '"relay.example.edu"',
    "read": '"wx.*,!wx.radar.*"',
    "publish": '"wx.*"',
    "newsreaders": '"wx.text.*"',
    "reorder_wait": '"5s"',
    "peers": '[{ address = "news.example.edu", send = "wx.*" }]',
    "address": '"news.example.edu:119"',
    "send": '"wx.*"',
    "accept": '"wx.*"',
    "trust": '"campus.notices"',
    "connects_from": '["192.0.2.0/24"]',
    "crosspost": '"wx.relay"',
    "user": '"relay"',
    "password": '"a long secret"',
    "max_article": '"1MB"',
    "streaming": "false",
}

type Origin = str | IPv4Network | IPv6Network
"""A host name, or a range of addresses."""


@dataclass(frozen=True)
class Peer:
    name: str
    """What it calls itself in Path."""
    address: tuple[str, int]
    connects_from: tuple[Origin, ...]
    send: Patterns
    accept: Patterns
    trust: Patterns
    """Where its unsealed articles are published in this site's name."""
    crosspost: str
    """A group that it carries, so that it takes articles in groups that it does not."""
    max_article: int
    streaming: bool
    user: str
    password: str = field(repr=False)

    @property
    def feeds_us(self) -> bool:
        return bool(self.accept.text or self.trust.text)


@dataclass(frozen=True)
class Setup:
    listen: tuple[str, int] | None
    path_name: str | None
    read: Patterns
    publish: Patterns
    newsreaders: Patterns
    """What is shown to newsreaders that are not on this machine."""
    reorder_wait: float
    peers: tuple[Peer, ...]


class _PeerFields(Fields):
    address: str
    path_name: str | None = None
    connects_from: list[str] | str = []
    send: str = ""
    accept: str = ""
    trust: str = ""
    crosspost: str = ""
    max_article: str | int = "1MB"
    streaming: bool = True
    user: str = "relay"
    password: str = ""


class _Fields(Fields):
    listen: str = DEFAULT_LISTEN
    path_name: str | None = None
    read: str = "*"
    publish: str = "*"
    newsreaders: str = ""
    reorder_wait: str | float = "5s"
    peers: list[_PeerFields] = []


def parse(table: Table, directory: Path) -> Setup:
    fields = read_table(table, _Fields, EXAMPLES)
    listen = None if fields.listen.strip().lower() == "none" else parsed("listen", _address, fields.listen)
    peers: dict[str, Peer] = {}
    for index, each in enumerate(fields.peers):
        within = ("peers", index)
        peer = _peer(each, within)
        if peers.setdefault(peer.name, peer) is not peer:
            raise Mistake(
                "address", f"Two peers are called {peer.name}. Give each its own path_name.", within
            )
        if not listen and peer.feeds_us:
            raise Mistake(
                "listen", f"{peer.name} cannot feed a gateway that does not listen. Give an address."
            )
    return Setup(
        listen,
        None if fields.path_name is None else parsed("path_name", _path_name, fields.path_name),
        parsed("read", _groups, fields.read),
        parsed("publish", _groups, fields.publish),
        parsed("newsreaders", _groups, fields.newsreaders),
        parsed("reorder_wait", _wait, fields.reorder_wait),
        tuple(peers.values()),
    )


def _peer(fields: _PeerFields, within: tuple[str, int]) -> Peer:
    read = partial(parsed, within=within)
    address = parsed("address", _address, fields.address, within)
    if not (fields.send + fields.accept + fields.trust).strip():
        raise Mistake(
            "address", 'This peer does nothing. Add send = "wx.*", accept = "wx.*" or both.', within
        )
    origins = [fields.connects_from] if isinstance(fields.connects_from, str) else fields.connects_from
    return Peer(
        read("path_name", _path_name, fields.path_name or address[0].replace(":", "-").strip("-")),
        address,
        tuple(read("connects_from", _origin, each) for each in origins or [address[0]]),
        read("send", _groups, fields.send),
        read("accept", _groups, fields.accept),
        read("trust", _groups, fields.trust),
        fields.crosspost and read("crosspost", parse_group, fields.crosspost),
        read("max_article", _article_size, fields.max_article),
        fields.streaming,
        read("user", _word, fields.user),
        fields.password and read("password", _word, fields.password),
    )


def _address(text: str) -> tuple[str, int]:
    text = text.strip()
    try:
        return parse_address(text if re.search(r":\d+$", text) else f"{text}:{NEWS_PORT}")
    except RelayError:
        raise RelayError(
            f"{text!r} is not an address. Write it like news.example.edu:119 or [::1]:119."
        ) from None


def _origin(text: str) -> Origin:
    try:
        return ip_network(text.strip(), strict=False)
    except ValueError:
        if re.fullmatch(r"[a-z0-9.-]*[a-z][a-z0-9.-]*", host := text.strip().lower()):
            return host
    raise RelayError(f"{text!r} is not a host or a range. Write it like news.example.edu or 192.0.2.0/24.")


def _groups(text: str) -> Patterns:
    return parse_selection(text) if (groups := parse_patterns(text)).text else groups


def _path_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,199}", name := text.strip().lower()):
        raise RelayError(f"{text!r} cannot stand in a Path. Use letters, digits and . _ -, like a host name.")
    return name


def _article_size(text: str) -> int:
    if 0 < (size := size_with_unit(text)) < limits.NNTP_SMALLEST_ARTICLE:
        raise RelayError(f"Articles need at least {format_size(limits.NNTP_SMALLEST_ARTICLE)}. Give more.")
    return size or limits.NNTP_ARTICLE_BYTES


def _wait(text: str) -> float:
    if (seconds := parse_duration(text)) > limits.NNTP_REORDER_WAIT:
        raise RelayError(f"{text!r} would hold products up. Give at most {limits.NNTP_REORDER_WAIT:.0f}s.")
    return seconds


def _word(text: str) -> str:
    if not text.isprintable() or not 0 < len(text.encode()) <= 400 or text != text.strip():
        raise RelayError("Use up to 400 printable characters, with no space at either end.")
    return text
