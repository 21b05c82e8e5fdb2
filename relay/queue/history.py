"""A bounded memory of recent keys: a cyclic log on disk, with hash chains through it.

Each row points to the previous row of its bucket, and only the newest row of each bucket is kept in
memory. The file is written in order, the oldest keys leave first, and after a crash the log is cut back
to its last checkpoint by nothing more than its count.
"""

import mmap
import os
import struct
from array import array
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from blake3 import blake3

from relay import limits
from relay.files import write_at
from relay.product import ID_BYTES
from relay.queue.records import read_at

_KEY_WORDS = 3  # Two for the key, and the link to the previous row.
_BATCH_ROWS = 16_384
_KEY = struct.Struct("=QQ")
_LOW_BITS = 2**30 - 1  # They tell apart all rows that are remembered, in half the memory of a whole number.


class HistoryFile:
    """The rows, for reading. They are numbered from 1."""

    def __init__(self, path: Path, capacity: int, value_bytes: int, *, writable: bool = False) -> None:
        self._capacity = capacity
        # Rows that a power cut takes back have overwritten older ones, so those must already be forgotten.
        self.slack = capacity // 8
        self._rows = capacity + self.slack
        self._width = _KEY_WORDS + value_bytes // 8
        self._row_bytes = 8 * self._width
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o600)

    @property
    def is_whole(self) -> bool:
        """Whether its file has been neither deleted nor cut short."""
        status = os.fstat(self._descriptor)
        return status.st_nlink > 0 and status.st_size == self._rows * self._row_bytes

    def scan(self, key: bytes, count: int) -> Iterator[bytes]:
        """The values of rows that may have a key, in any scope, newest first."""
        for number, rows in reversed(list(self._batches(max(1, count + 1 - self._capacity), count + 1))):
            block = self._block(number, rows)
            at = len(block)
            while (at := block.rfind(key[:8], 0, at)) >= 0:
                if at % self._row_bytes == 0:
                    yield block[at + 8 * _KEY_WORDS : at + self._row_bytes]

    def _batches(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Runs of rows that lie together in the file: the first number of each, and its length."""
        while start < end:
            rows = min(end - start, self._rows - start % self._rows, _BATCH_ROWS)
            yield start, rows
            start += rows

    def _block(self, number: int, rows: int) -> bytes:
        return read_at(self._descriptor, number % self._rows * self._row_bytes, rows * self._row_bytes)

    def close(self) -> None:
        os.close(self._descriptor)


class History(HistoryFile):
    """Keys are 16 random-looking bytes, joined into one string. A scope keeps sets of them apart."""

    def __init__(self, path: Path, capacity: int, value_bytes: int, secret: bytes, count: int) -> None:
        super().__init__(path, capacity, value_bytes, writable=True)
        self.has_forgotten = count > 0 and not self.is_whole
        os.ftruncate(self._descriptor, self._rows * self._row_bytes)
        self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self.count = count
        self._secret = secret
        self._value, self._row = struct.Struct(f"{value_bytes}s"), struct.Struct(f"=QQQ{value_bytes}s")
        self._table = memoryview(self._map).cast("Q")
        self._mask = (1 << (capacity // 4).bit_length()) - 1
        buckets = mmap.mmap(-1, 4 * (self._mask + 1), flags=mmap.MAP_PRIVATE)
        buckets.madvise(mmap.MADV_HUGEPAGE)
        self._newest = memoryview(buckets).cast("I")
        self._reserved = min(count + 1, self._rows)
        newest, mask = self._newest, self._mask
        for first, rows in self._batches(max(1, count + 1 - capacity), count + 1):
            for number, low in enumerate(array("Q", self._block(first, rows))[:: self._width], first):
                newest[low & mask] = number & _LOW_BITS

    def find(self, scope: bytes, keys: bytes) -> dict[int, bytes]:
        """The newest value of each key that is remembered, by its index among the keys."""
        found = {}
        table, newest, mask, rows, width = self._table, self._newest, self._mask, self._rows, self._width
        count, forgotten = self.count, max(0, self.count - self._capacity)
        for index, (low, high) in enumerate(_KEY.iter_unpack(keys)):
            number, probes = count - (count - newest[low & mask] & _LOW_BITS), limits.HISTORY_PROBES
            while number > forgotten and probes:
                at = number % rows * width
                if table[at] == low and table[at + 1] == high ^ _salt(self._secret, scope):
                    found[index] = table[at + _KEY_WORDS : at + width].tobytes()
                    break
                number = table[at + 2]
                probes -= 1
        return found

    def reserve(self, count: int) -> None:
        """Claim the disk for more rows now, so that adding them cannot fail half-way."""
        while self._reserved <= self.count + count and self._reserved < self._rows:
            rows = min(_BATCH_ROWS // 4, self._rows - self._reserved)
            write_at(self._descriptor, self._reserved * self._row_bytes, bytes(rows * self._row_bytes))
            self._reserved += rows

    def add(self, scope: bytes, keys: bytes, values: bytes) -> None:
        """Remember keys, with one value each."""
        self.reserve(len(keys) // ID_BYTES)
        newest, mask, pack, salt = self._newest, self._mask, self._row.pack, _salt(self._secret, scope)
        number, rows = self.count, bytearray()
        pairs = zip(_KEY.iter_unpack(keys), self._value.iter_unpack(values), strict=True)
        for (low, high), (value,) in pairs:
            bucket = low & mask
            rows += pack(low, high ^ salt, number - (number - newest[bucket] & _LOW_BITS), value)
            number += 1
            newest[bucket] = number & _LOW_BITS
        offset = (self.count + 1) % self._rows * self._row_bytes
        while (room := len(self._map) - offset) < len(rows):
            write_at(self._descriptor, offset, rows[:room])
            offset, rows = 0, rows[room:]
        write_at(self._descriptor, offset, rows)
        self.count = number

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        self._table.release()
        self._map.close()
        super().close()


@lru_cache(limits.CACHED_GROUPS)
def _salt(secret: bytes, scope: bytes) -> int:
    # Were it public, a publisher could make an id in its own group stand for one in another's.
    return int.from_bytes(blake3(secret + scope).digest(8))
