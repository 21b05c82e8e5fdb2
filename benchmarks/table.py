"""Results as lines of text: one for the row, and one for each system."""

from collections.abc import Iterator

from benchmarks.results import Result, Sample, Verdict
from benchmarks.row import Unit

_REASON_LENGTH = 200


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}"


def _sample(sample: Sample, unit: Unit) -> str:
    if sample.median is None:
        reason = f"FAILED: {sample.failed}" if sample.failed else f"skipped: {sample.skipped}"
        return reason.splitlines()[0][:_REASON_LENGTH]
    spread = f"{_number(min(sample.figures))} to {_number(max(sample.figures))}"
    return f"{_number(sample.median):>10} {unit:12} {spread if len(sample.figures) > 1 else '':22}"


def _verdict(verdict: Verdict, unit: Unit) -> str:
    bound, peers = verdict.target.bound, verdict.target.peers
    side = "at least" if unit.more_is_better else "at most"
    goal = f"{bound:g}x {', '.join(peers)}" if peers else f"{side} {bound:g} {unit}"
    return f"{goal}: {'MISSED' if verdict.outcome == 'missed' else verdict.outcome}"


def lines(result: Result) -> Iterator[str]:
    yield f"{result.name}: {result.work}"
    for system, sample in result.samples.items():
        ratio = f"{result.ratios[system]:7.2f}x" if system in result.ratios else ""
        yield f"    {system:13}{_sample(sample, result.unit)}{ratio}".rstrip()
    for verdict in result.verdicts:
        yield f"    {'target':13}{_verdict(verdict, result.unit)}"
