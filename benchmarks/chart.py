"""Draws how relay compares with the best peer of each row, from what `python -m benchmarks --json` saved."""

from collections.abc import Sequence
from pathlib import Path

import click
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.results import Result, load_results
from relay.errors import RelayError

_BETTER, _WORSE = "#1f6fb2", "#d9730d"
_INCHES_PER_ROW = 0.22


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def draw(results: Sequence[Result]) -> Figure:
    bars = [(each.name, each.best_peer, each.ratios[each.best_peer]) for each in results if each.best_peer]
    if not bars:
        raise RelayError("No such row has a figure for both relay and a peer. Measure one that has.")
    names, peers, ratios = zip(*bars, strict=True)
    figure = Figure(figsize=(8, 0.8 + _INCHES_PER_ROW * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = [_BETTER if ratio >= 1 else _WORSE for ratio in ratios]
    drawn = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours, height=0.65)
    axes.bar_label(drawn, [f"{_times(r)} {peer}" for r, peer in zip(ratios, peers, strict=True)], padding=3)
    axes.set_xscale("log")
    low, high = min(*ratios, 0.5), max(*ratios, 2)
    room = (high / low) ** 0.3  # For the labels.
    axes.set(xlim=(low / room, high * room), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("relay against the best peer of each row (to the right of 1x, relay is better)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high / low < 1000 else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda ratio, _: _times(ratio))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    return figure


@click.command(help=f"{__doc__}\n\nA row in a later file replaces the same row in an earlier one.")
@click.argument(
    "saved", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--row", "names", multiple=True, help="Only rows that start so. It may be repeated.")
@click.option("-o", "--output", default="docs/images/performance.svg", show_default=True)
def main(saved: tuple[Path, ...], names: tuple[str, ...], output: str) -> None:
    try:
        results = [result for result in load_results(saved) if result.name.startswith(names or "")]
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "relay", "font.size": 9}):
            draw(results).savefig(output, metadata={"Date": None})
    except RelayError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
