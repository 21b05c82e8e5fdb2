"""Times real relay processes beside LDM, INN and NATS, which take turns at the same work."""

import sys
from collections import Counter
from pathlib import Path
from tempfile import gettempdir

import click

from benchmarks import namespaces, runner, setting, table
from benchmarks.results import Report
from benchmarks.row import Row, Scale
from benchmarks.rows import SECTIONS


def _choose(names: tuple[str, ...], scale: Scale) -> list[Row]:
    rows = [(section, row) for section, make in SECTIONS.items() for row in make(scale)]
    for name in names:
        if not any(name == section or row.name.startswith(name) for section, row in rows):
            raise click.UsageError(f"No section is called {name!r}, and no row starts so. See --list.")
    return [row for section, row in rows if section in names or row.name.startswith(names or "")]


@click.command(
    help=f"{__doc__}\n\nNAMES picks sections ({', '.join(SECTIONS)}), or rows by how they start. "
    "A ratio over 1 means that relay is better. The exit status is 1 if any run failed."
)
@click.argument("names", nargs=-1)
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="For each median.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Shrink the work to this share, like 0.05, to try rows out. The figures then mean little.",
)
@click.option("--json", "saved", type=click.Path(dir_okay=False, path_type=Path), help="Save each row here.")
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=gettempdir(),
    help="For queues.",
)
@click.option("--list", "only_list", is_flag=True, help="Name the rows, and run nothing.")
def main(
    names: tuple[str, ...], runs: int, scale: float, saved: Path | None, directory: Path, only_list: bool
) -> None:
    rows = _choose(names, Scale(scale))
    if only_list:
        for row in rows:
            click.echo(f"{row.name:26}{row.work} ({', '.join(row.runs)})")
        return
    namespaces.isolate()
    report = Report(setting.describe(), scale)
    click.echo("; ".join(f"{key}: {value}" for key, value in report.setting.items()))
    for result in runner.measure(rows, directory, runs):
        click.echo("\n".join(table.lines(result)))
        report.results.append(result)
        if saved:
            report.save(saved)
    _sum_up(report)


def _sum_up(report: Report) -> None:
    outcomes = Counter(verdict.outcome for result in report.results for verdict in result.verdicts)
    click.echo(f"Targets: {outcomes['met']} met, {outcomes['missed']} missed, {outcomes['unknown']} unknown.")
    if failed := [each.name for each in report.results if any(s.failed for s in each.samples.values())]:
        sys.exit(f"Runs failed in {', '.join(failed)}.")


if __name__ == "__main__":
    main()
