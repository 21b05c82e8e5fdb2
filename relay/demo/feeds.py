"""What the demo publishes, and when."""

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple

from relay.demo.workload import idd_mix
from relay.errors import RelayError

SECONDS = 5.0


class Item(NamedTuple):
    time: float
    group: str
    name: str
    size: int
    file: Path | None = None

    def content(self) -> bytes | Path:
        return self.file or os.urandom(self.size)


def generated() -> list[Item]:
    """A few seconds of the whole IDD, at its real rate."""
    return [Item(*arrival) for arrival in takewhile(lambda each: each.time < SECONDS, idd_mix(Random(1)))]


def from_files(sources: Sequence[Path]) -> list[Item]:
    """The files, spread over the same few seconds, each under a name of its own."""
    named: dict[str, Path] = {}
    for name, file in _files(sources):
        named[f"{len(named)}/{name}" if name in named else name] = file
    if not named:
        raise RelayError(f"There are no files in {', '.join(map(str, sources))}. Name some, or none at all.")
    return [
        Item(SECONDS * number / len(named), "demo.files", name, file.stat().st_size, file)
        for number, (name, file) in enumerate(named.items())
    ]


def _files(sources: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    for source in sources:
        if source.is_file():
            yield source.name, source
        else:
            yield from (
                (str(file.relative_to(source)), file) for file in sorted(source.rglob("*")) if file.is_file()
            )
