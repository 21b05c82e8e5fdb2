"""Times real processes beside the LDM in LDMHOME, and prints ratios. Runs of the two are interleaved."""

import os
from pathlib import Path
from statistics import median
from tempfile import gettempdir

import click

from benchmarks import ldm, namespaces
from benchmarks.rows import ROWS, Row

_LOWER_IS_BETTER = ("ms", "s")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}"


def _measure(row: Row, directory: Path, runs: int) -> list[str]:
    peer = row.other or (row.ldm if ldm.installation() else None)
    ours, theirs = [], []
    for _ in range(runs):
        os.sync()
        ours.append(row.relay(directory))
        if peer:
            os.sync()
            theirs.append(peer(directory))
    cells = [_figure(median(ours)), f"{_figure(min(ours))} to {_figure(max(ours))}"]
    if not theirs:
        return [*cells, "", ""]
    ratio = median(ours) / median(theirs)
    return [*cells, _figure(median(theirs)), f"{1 / ratio if row.unit in _LOWER_IS_BETTER else ratio:.2f}x"]


@click.command(
    help=f"{__doc__}\n\nNAMES picks rows by how they start: {', '.join(row.name for row in ROWS)}."
)
@click.argument("names", nargs=-1)
@click.option("--runs", default=3, show_default=True, help="Each figure is the median of so many.")
@click.option(
    "--directory", type=click.Path(exists=True, path_type=Path), default=gettempdir(), help="For queues."
)
def main(names: tuple[str, ...], runs: int, directory: Path) -> None:
    rows = [row for row in ROWS if row.name.startswith(names or "")]
    if not rows:
        raise click.UsageError("No row has such a name. See --help.")
    namespaces.isolate()
    if not ldm.installation():
        click.echo("LDMHOME does not lead to an LDM, so there are no ratios to it.", err=True)
    layout = "{:20} {:11} {:>9} {:>20} {:>9} {:>8}  {}"
    click.echo(layout.format("row", "unit", "relay", "range", "peer", "ratio", "target"))
    for row in rows:
        click.echo(layout.format(row.name, row.unit, *_measure(row, directory, runs), row.target))


if __name__ == "__main__":
    main()
