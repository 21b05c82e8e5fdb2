"""What a product is, and how it gets its id."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from blake3 import blake3
from msgspec import Struct
from msgspec.structs import asdict

from relay import limits
from relay.errors import RelayError

ID_BYTES = 16
GROUP_SYNTAX = r"[a-z0-9_+-]+(?:\.[a-z0-9_+-]+)*"
SITES_GROUP = "relay.sites"
"""Each site notes here who comes and goes. Only a pattern that starts with `relay.` selects it."""

type Buffer = bytes | bytearray | memoryview
type Attributes = Mapping[str, str | int]


class Product(Struct, frozen=True, eq=False):
    """One product, as a subscriber sees it."""

    id: str
    group: str
    name: str
    size: int
    created: float
    """When it was made, in Unix seconds by its origin's clock."""
    received: float
    origin: str
    path: tuple[str, ...]
    """The sites that it came through, starting with the origin."""
    attributes: Attributes
    late: bool
    """A later product of its origin and group was delivered first."""
    on_demand: bool
    """Only its notice is here. Get the bytes with `relay.fetch`."""
    _content: Callable[[], Iterable[Buffer]]

    @property
    def data(self) -> bytes:
        return b"".join(self._content())

    def chunks(self) -> Iterator[Buffer]:
        """The bytes in pieces, so that a large product need not fit in memory."""
        return iter(self._content())

    def as_dict(self) -> dict[str, Any]:
        """All but the bytes, as `relay ls --json` prints it."""
        fields = asdict(self)
        del fields["_content"]
        return fields

    def __repr__(self) -> str:
        return f"<Product {self.id} {self.group} {self.name!r}, {self.size} bytes>"


def parse_group(text: str) -> str:
    group = text.strip().lower()
    if len(group) > limits.GROUP_LENGTH or not re.fullmatch(GROUP_SYNTAX, group):
        raise RelayError(
            f"{text[:250]!r} is not a group. Join words of letters, digits, - _ and + with dots, like "
            f"wx.radar.ktlx, in at most {limits.GROUP_LENGTH} characters."
        )
    return group


def parse_id(text: str) -> bytes:
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * ID_BYTES}}}", text.strip()):
        raise RelayError(f"{text!r} is not a product id. Copy all {2 * ID_BYTES} digits from `relay ls`.")
    return bytes.fromhex(text)


# Names travel as bytes, so that a file name that is not UTF-8 arrives as it left.
def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode_name(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _digest(kind: bytes, group: bytes, name: bytes, content: Buffer) -> bytes:
    # The content goes first: BLAKE3 is fastest on input that starts at a block boundary.
    hasher = blake3(content)
    hasher.update(b"%b%b%5d%3d%b" % (name, group, len(name), len(group), kind))
    return hasher.digest(ID_BYTES)


content_digest: Callable[[bytes, bytes, Buffer], bytes] = partial(_digest, b"c")
"""Takes a group, a name and the content."""


def large_digest(group: bytes, name: bytes, chunk_hashes: bytes, size: int) -> bytes:
    return _digest(b"l", group, name, chunk_hashes + size.to_bytes(8, "little"))


def keyed_id(group: bytes, key: bytes) -> bytes:
    return _digest(b"k", group, b"", key)


def repeat_id(group: bytes, digest: bytes, previous_id: bytes) -> bytes:
    """The id of content that returns to its name after other content."""
    return _digest(b"r", group, digest, previous_id)


def chunks_of(data: Buffer) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[start : start + limits.CHUNK_BYTES] for start in range(0, len(view), limits.CHUNK_BYTES))


def chunk_hash(chunk: Buffer) -> bytes:
    return blake3(chunk).digest(ID_BYTES)
