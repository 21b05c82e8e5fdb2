"""What was measured, as it is judged and saved."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Literal, Self

import msgspec
from msgspec import Struct

from benchmarks.row import RELAY, Row, Target, Unit
from relay.errors import RelayError

_FORMAT = 1


class Sample(Struct):
    """One system's runs of one row."""

    figures: list[float] = []
    skipped: str = ""
    failed: str = ""

    @property
    def median(self) -> float | None:
        """None if any run failed, since the rest would flatter it."""
        return median(self.figures) if self.figures and not self.failed else None


class Verdict(Struct):
    target: Target
    outcome: Literal["met", "missed", "unknown"]


class Result(Struct):
    name: str
    work: str
    unit: Unit
    samples: dict[str, Sample]
    ratios: dict[str, float]
    """To each peer that has a figure. Over 1 means that relay is better."""
    verdicts: list[Verdict]

    @classmethod
    def of(cls, row: Row, samples: dict[str, Sample]) -> Self:
        ours = samples[RELAY].median
        ratios = {
            peer: row.unit.ratio(ours, sample.median)
            for peer, sample in samples.items()
            if peer != RELAY and ours and sample.median
        }
        verdicts = [_judge(target, row.unit, ours, ratios) for target in row.targets]
        return cls(row.name, row.work, row.unit, samples, ratios, verdicts)

    @property
    def best_peer(self) -> str | None:
        return min(self.ratios, key=self.ratios.__getitem__, default=None)


def _judge(target: Target, unit: Unit, ours: float | None, ratios: dict[str, float]) -> Verdict:
    """A target is not met until every peer that it names has been measured."""
    if ours is None:
        return Verdict(target, "unknown")
    if not target.peers:
        holds = ours >= target.bound if unit.more_is_better else ours <= target.bound
        return Verdict(target, "met" if holds else "missed")
    if any(ratios[peer] < target.bound for peer in target.peers if peer in ratios):
        return Verdict(target, "missed")
    return Verdict(target, "met" if ratios.keys() >= set(target.peers) else "unknown")


class Report(Struct):
    setting: dict[str, str]
    """The machine, and the version of each system."""
    scale: float
    results: list[Result] = []
    format: int = _FORMAT

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


class _Versioned(Struct):
    format: int


def load_results(paths: Iterable[Path]) -> list[Result]:
    """A row in a later file replaces the same row in an earlier one."""
    results: dict[str, Result] = {}
    for path in paths:
        try:
            if msgspec.json.decode(text := path.read_bytes(), type=_Versioned).format > _FORMAT:
                raise RelayError(f"{path} was saved by newer benchmarks. Use those.")
            results |= {result.name: result for result in msgspec.json.decode(text, type=Report).results}
        except msgspec.DecodeError as error:
            raise RelayError(f"{path} is not what `python -m benchmarks --json` saves: {error}.") from None
    return list(results.values())
