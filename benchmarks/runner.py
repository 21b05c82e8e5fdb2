"""Running rows. The systems take turns, and one that fails takes nothing else with it."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from benchmarks.needs import Absent
from benchmarks.results import Result, Sample
from benchmarks.row import Row, Run


def measure(rows: Sequence[Row], directory: Path, repeats: int) -> Iterator[Result]:
    for _, sharing in groupby(rows, key=lambda row: id(row.runs)):
        yield from _measure_together(list(sharing), directory, repeats)


def _measure_together(rows: Sequence[Row], directory: Path, repeats: int) -> Iterator[Result]:
    runs = rows[0].runs
    samples = {system: [Sample() for _ in rows] for system in runs}
    going = list(runs)
    for _ in range(repeats):
        going = [system for system in going if _run_once(runs[system], directory, rows, samples[system])]
        going = going[1:] + going[:1]  # So that none is always the first.
    for index, row in enumerate(rows):
        yield Result.of(row, {system: samples[system][index] for system in runs})


def _run_once(run: Run, directory: Path, rows: Sequence[Row], samples: Sequence[Sample]) -> bool:
    os.sync()
    try:
        outcome = run(directory)
        for row, sample in zip(rows, samples, strict=True):
            sample.figures.append(row.figure(outcome))
    except Absent as reason:
        for sample in samples:
            sample.skipped = str(reason)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc(file=sys.stderr)
        for sample in samples:
            sample.failed = f"{type(error).__name__}: {error}"
    else:
        return True
    return False
