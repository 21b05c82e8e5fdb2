"""Comparing what was published with what the queues and the reader's folder hold."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from relay import api
from relay.product import Buffer
from relay.reader.folder import STATE_DIRECTORY


class Fingerprint(NamedTuple):
    group: str
    name: str
    digest: bytes


class Copy(NamedTuple):
    fingerprint: Fingerprint
    path: tuple[str, ...]
    delay: float


@dataclass(frozen=True)
class Audit:
    """How one holder's copies compare with what was published."""

    holder: str
    published: set[Fingerprint]
    copies: list[Copy]

    @property
    def intact(self) -> int:
        return len(self.published.intersection(copy.fingerprint for copy in self.copies))

    @property
    def missing(self) -> int:
        return len(self.published) - self.intact

    @property
    def damaged(self) -> int:
        return sum(copy.fingerprint not in self.published for copy in self.copies)

    @property
    def repeated(self) -> int:
        return len(self.copies) - self.intact - self.damaged

    @property
    def passed(self) -> bool:
        return not (self.missing or self.damaged or self.repeated)

    @property
    def paths(self) -> Counter[tuple[str, ...]]:
        return Counter(copy.path for copy in self.copies)

    def delay(self, share: float) -> float:
        """The time from publication within which this share of the copies came."""
        delays = sorted(copy.delay for copy in self.copies)
        return delays[min(int(share * len(delays)), len(delays) - 1)] if delays else 0.0


def digest_of(content: Path | Iterable[Buffer]) -> bytes:
    hasher = blake3()
    if isinstance(content, Path):
        with content.open("rb") as file:
            return digest_of(iter(lambda: file.read(1 << 20), b""))
    for piece in content:
        hasher.update(piece)
    return hasher.digest()


def in_queue(site: Path) -> list[Copy]:
    with api.subscribe(site=site, since="all", follow=False) as products:
        return [
            Copy(
                Fingerprint(each.group, each.name, digest_of(each.chunks())),
                each.path,
                each.received - each.created,
            )
            for each in products
        ]


def in_folder(folder: Path, listing: Path) -> list[Copy]:
    """The files, with what the reader said of each. One that it never listed matches nothing."""
    files = {
        Path(directory, name)
        for group in folder.iterdir()
        if group.name != STATE_DIRECTORY
        for directory, _, names in os.walk(group)
        for name in names
    }
    listed = [json.loads(line) for line in listing.read_bytes().splitlines()]
    unlisted = files.difference(Path(each["file"]) for each in listed)
    copies = [Copy(Fingerprint("", str(file), b""), (), 0.0) for file in unlisted]
    for each in listed:
        if (file := Path(each["file"])) in files:
            fingerprint = Fingerprint(each["group"], each["name"], digest_of(file))
            copies.append(Copy(fingerprint, tuple(each["path"]), each["received"] - each["created"]))
    return copies
