"""The text-safe encoding. The functions give products a second, and the commands the median seconds."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.sites import RELAY, seconds_to_run
from benchmarks.workloads import check, content, copy_of, file_copies, write_files
from relay.codec import textsafe
from relay.demo.workload import Arrival


def _through(
    function: Callable[[Iterable[bytes]], Iterator[bytes]], inputs: list[list[bytes]]
) -> tuple[float, list[list[bytes]]]:
    started = time.perf_counter()
    outputs = [list(function(chunks)) for chunks in inputs]
    return len(inputs) / (time.perf_counter() - started), outputs


def _rates(arrivals: Sequence[Arrival]) -> tuple[float, float]:
    encoding, texts = _through(textsafe.encode, [[content(arrival)] for arrival in arrivals])
    decoding, restored = _through(textsafe.decode, texts)
    check(arrivals, map(copy_of, (arrival.name for arrival in arrivals), restored, strict=True))
    return encoding, decoding


def encode(_: Path, arrivals: Sequence[Arrival]) -> float:
    return _rates(arrivals)[0]


def decode(_: Path, arrivals: Sequence[Arrival]) -> float:
    return _rates(arrivals)[1]


def _command_seconds(directory: Path, arrivals: Sequence[Arrival]) -> tuple[float, float]:
    with TemporaryDirectory(dir=directory) as name:
        write_files(folder := Path(name), arrivals)
        files = [folder / arrival.name for arrival in arrivals]
        encoding, decoding = (
            median(seconds_to_run(RELAY, verb, file, "-o", file) for file in files)
            for verb in ("encode", "decode")
        )
        check(arrivals, file_copies(folder))
    return encoding, decoding


def encode_command(directory: Path, arrivals: Sequence[Arrival]) -> float:
    return _command_seconds(directory, arrivals)[0]


def decode_command(directory: Path, arrivals: Sequence[Arrival]) -> float:
    return _command_seconds(directory, arrivals)[1]
