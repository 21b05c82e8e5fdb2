"""The trail: a bounded note of each bundle that came or went, which `relay trace` searches.

It is a few files of blocks, the oldest of which is deleted to make room. There is no index to keep up: the
notes are small enough for a million products to be searched as plain bytes in a tenth of a second.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from xxhash import xxh32_intdigest

from relay import limits
from relay.files import write_at
from relay.queue.entries import Entry

DIRECTORY = "trail.v1"
KEY_BYTES = 8
"""So much of a bundle's signature tells it from all others."""

DUPLICATE_INSERT = "duplicate"

_MARKER_BYTES = 8
_HEADER = struct.Struct(f"<{_MARKER_BYTES}sII")


class Arrival(Struct, array_like=True, omit_defaults=True, gc=False):
    time: float
    group: str
    names: list[bytes]
    ids: bytes
    via: Sequence[str]
    key: bytes = b""
    position: int | None = None
    """Of its record in the queue. None if it was turned away."""
    absent: Sequence[int] = ()
    listed: Sequence[int] = ()
    lacking: Sequence[int] = ()
    refusal: str = ""

    @classmethod
    def of(cls, entry: Entry, position: int, received: float) -> Arrival:
        bundle = entry.bundle
        columns, key = bundle.columns, bundle.seal[:KEY_BYTES]
        arrival = cls(received, bundle.group, columns.names, columns.all_ids, entry.via, key, position)
        if bundle.absent:
            arrival.absent, arrival.listed, arrival.lacking = list(bundle.absent), entry.listed, entry.lacking
        return arrival


class Departure(Struct, array_like=True, omit_defaults=True, gc=False):
    key: bytes
    time: float
    peer: str
    absent: Sequence[int] = ()


class Trail[Note: (Arrival, Departure)]:
    """One process writes, and any may search."""

    def __init__(self, site_directory: Path, kind: type[Note]) -> None:
        self.unwritten: list[Note] = []
        self._directory = site_directory / DIRECTORY / f"{kind.__name__.lower()}s"
        self._decode: Callable[[bytes], list[Note]] = msgspec.msgpack.Decoder(list[kind]).decode  # type: ignore[valid-type]
        self._descriptor: int | None = None
        self._marker = b""
        self._size = 0

    def _segments(self) -> list[Path]:
        return sorted(self._directory.glob("[0-9]" * 12))

    def write(self, ceiling: int) -> None:
        """Notes that cannot be written are dropped."""
        notes, self.unwritten = self.unwritten, []
        if not notes:
            return
        if self._descriptor is None or self._size >= limits.TRAIL_SEGMENT_BYTES:
            self._begin_segment(ceiling)
        assert self._descriptor is not None
        block = msgspec.msgpack.encode(notes)
        header = _HEADER.pack(self._marker, len(block), xxh32_intdigest(block))
        write_at(self._descriptor, self._size, header, block)
        self._size += len(header) + len(block)

    def _begin_segment(self, ceiling: int) -> None:
        self.close()
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        segments, room = self._segments(), ceiling - limits.TRAIL_SEGMENT_BYTES
        for segment in reversed(segments):
            if (room := room - max(segment.stat().st_size, limits.TRAIL_SEGMENT_BYTES // 64)) < 0:
                segment.unlink()
        path = self._directory / f"{int(segments[-1].name) + 1 if segments else 0:012}"
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        # Were the marker known, a product's name could pass for a block.
        self._marker, self._size = os.urandom(_MARKER_BYTES), 0

    def search(self, needle: Callable[[], bytes]) -> Iterator[list[Note]]:
        """The blocks whose bytes hold the needle, newest first. The caller may narrow it meanwhile."""
        for segment in reversed(self._segments()):
            with suppress(FileNotFoundError):
                content = segment.read_bytes()
                end, marker = len(content), content[:_MARKER_BYTES]
                while end > 0 and (found := content.rfind(needle(), 0, end)) >= 0:
                    end = content.rfind(marker, 0, found + _MARKER_BYTES)
                    yield self._block(content, end)

    def _block(self, content: bytes, start: int) -> list[Note]:
        if len(content) < start + _HEADER.size:
            return []
        _, length, checksum = _HEADER.unpack_from(content, start)
        block = content[start + _HEADER.size : start + _HEADER.size + length]
        return self._decode(block) if block and xxh32_intdigest(block) == checksum else []

    def begins(self) -> float | None:
        """The time of the oldest note."""
        for segment in self._segments():
            with suppress(FileNotFoundError):
                if notes := self._block(segment.read_bytes(), 0):
                    return notes[0].time
        return None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
