"""Laying out a screen: tables, colour and wrapped sentences. All text passes through `printable` here."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import click

from relay.words import format_duration, format_size, printable

COLOURS = {"ok": "green", "warning": "yellow", "critical": "red", "unknown": "magenta", "faint": None}
NOTHING = "-"

_WIDEST = 110


class Toned(NamedTuple):
    text: str
    tone: str | None = None
    """A key of COLOURS."""


type Cell = str | Toned


def paint(text: str, tone: str | None = None, *, bold: bool = False) -> str:
    if not (tone or bold):
        return printable(text)
    return click.style(
        printable(text), fg=COLOURS[tone or "faint"], dim=tone == "faint" or None, bold=bold or None
    )


def width() -> int:
    """Lines that go to a file or a pipe are left whole."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000


def wrapped(label: Cell, text: str, indent: int) -> Iterator[str]:
    """A sentence that hangs beside its label."""
    label = label if isinstance(label, Toned) else Toned(label)
    room = max(30, (min(width(), _WIDEST) if sys.stdout.isatty() else width()) - indent - 1)
    margin = paint(label.text.ljust(indent), label.tone)
    for line in textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False):
        yield margin + line
        margin = " " * indent


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    """A heading that starts with > is set to the right. A last column that is not is cut to the screen."""
    cells = [[Toned(each.lstrip(">"), "faint") for each in headings]]
    for row in rows:
        toned = (cell if isinstance(cell, Toned) else Toned(cell) for cell in row)
        cells.append([Toned(printable(cell.text), cell.tone) for cell in toned])
    widths = [max(len(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    room = max(12, width() - sum(widths[:-1]) - 2 * len(widths))
    for row in cells:
        texts = [
            cell.text.rjust(size) if heading.startswith(">") else cell.text.ljust(size)
            for heading, cell, size in zip(headings, row, widths, strict=True)
        ]
        last = texts[-1].rstrip()
        texts[-1] = last if len(last) <= room else last[: room - 3] + "..."
        yield "  ".join(
            paint(text, text and cell.tone) for text, cell in zip(texts, row, strict=True)
        ).rstrip()


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def span(seconds: float | None) -> str:
    """To the precision that a person wants at a glance."""
    if seconds is None:
        return NOTHING
    return format_duration(float(f"{seconds:.2g}") if abs(seconds) < 60 else seconds)


def amount(count: float) -> str:
    return (
        f"{count:,.0f}" if count >= 9.95 else f"{round(count, 1):g}" if count >= 0.1 or not count else "<0.1"
    )


def rate(bytes_a_second: float) -> str:
    return f"{format_size(round(bytes_a_second))}/s" if bytes_a_second >= 0.5 else NOTHING
