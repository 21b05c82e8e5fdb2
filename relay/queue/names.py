"""The last product of each name, which tells a repeat from a return to earlier content."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_digest

from relay import limits
from relay.product import ID_BYTES
from relay.queue.entries import Entry
from relay.queue.history import History


class Last(NamedTuple):
    digest: bytes
    id: bytes


class Names:
    def __init__(self, directory: Path, secret: bytes, count: int) -> None:
        self.history = History(
            directory / "history-names.v1", limits.HISTORY_NAMES, 2 * ID_BYTES, secret, count
        )

    def add(self, entry: Entry) -> None:
        columns, present = entry.bundle.columns, entry.bundle.present
        digests, ids = columns.digests, columns.all_ids
        places = [index * ID_BYTES for index in present]
        values = [digests[at : at + ID_BYTES] + ids[at : at + ID_BYTES] for at in places]
        keys = _keys([columns.names[index] for index in present])
        self.history.add(entry.network + columns.group.encode(), keys, b"".join(values))

    def last(self, network: bytes, group: str, name: bytes) -> Last | None:
        value = self.history.find(network + group.encode(), _keys([name])).get(0)
        return Last(value[:ID_BYTES], value[ID_BYTES:]) if value else None


def _keys(names: Iterable[bytes]) -> bytes:
    return b"".join(map(xxh3_128_digest, names))
