"""Running the demo in a terminal."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from relay.demo import feeds
from relay.demo.audit import Audit
from relay.demo.mesh import PICTURE, Mesh
from relay.demo.sandbox import Sandbox
from relay.words import counted, format_duration, format_size

_REDRAW = 0.15


def show(sources: Sequence[Path], *, stay: bool = False) -> bool:
    """Say whether every product arrived once, and whole."""
    console = Console(markup=False, highlight=False, emoji=False)
    feed = feeds.from_files(sources) if sources else feeds.generated()
    amount = f"{counted(len(feed), 'product')}, {format_size(sum(item.size for item in feed))}"
    kind = "your files" if sources else "a made-up feed with the IDD's sizes and rate"
    console.print(f"Relaying {kind}: {amount}.", style="bold")
    console.print(PICTURE if console.encoding.startswith("utf") else "", style="cyan")
    with _mesh(console, feed, stay) as (mesh, live):
        with live:
            audits = mesh.run()
        passed = _conclude(console, audits)
        if passed and stay:
            console.print(f"\nThe page of campus is at {mesh.page()}", style="bold", soft_wrap=True)
            console.print("Products keep flowing, and a relay is killed now and then. Ctrl-C ends it.")
            mesh.stay()
    return passed


def _conclude(console: Console, audits: Sequence[Audit]) -> bool:
    console.print(_holdings(audits))
    console.print(_paths(audits[-1]))
    if failed := [each.holder for each in audits if not each.passed]:
        console.print(f"FAILED: what was published is not what {', '.join(failed)} got.", style="bold red")
    else:
        console.print(
            "Every product reached every site and the reader once, byte for byte.", style="bold green"
        )
    return not failed


@contextmanager
def _mesh(console: Console, feed: Sequence[feeds.Item], with_page: bool) -> Iterator[tuple[Mesh, Live]]:
    live = Live(console=console, auto_refresh=False, transient=True)
    started = drawn = time.monotonic()

    def tell(event: str) -> None:
        console.print(f"{time.monotonic() - started:5.1f} s  {event}")

    def tick() -> None:
        nonlocal drawn
        if signals:
            raise KeyboardInterrupt
        if live.is_started and console.is_terminal and time.monotonic() > drawn + _REDRAW:
            drawn = time.monotonic()
            live.update(_bars(mesh, len(feed)), refresh=True)

    with (
        _deferred_signals() as signals,
        TemporaryDirectory(prefix="relay-demo-") as directory,
        Sandbox(Path(directory), is_disposable=True) as sandbox,
    ):
        mesh = Mesh(sandbox, feed, tell, tick, with_page)
        yield mesh, live


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """An exception at a moment of its own choosing could orphan a process, or cut the cleaning up short."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            raise SystemExit(128 + received[0])


def _bars(mesh: Mesh, total: int) -> Table:
    down = {site.name for site in mesh.sites if not site.process}
    table = Table.grid(padding=(0, 2))
    table.add_row()
    for name, count in mesh.counts().items():
        colour = "red" if name in down else "green"
        bar = ProgressBar(total, count, width=40, complete_style=colour, finished_style=colour)
        table.add_row(f"  {name}", bar, f"{count:,}{' (down)' * (name in down)}")
    return table


def _holdings(audits: Sequence[Audit]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    for heading in ("intact", "missing", "twice", "damaged", "median delay", "95% within"):
        table.add_column(heading, justify="right")
    for each in audits:
        counts = (f"{count:,}" for count in (each.intact, each.missing, each.repeated, each.damaged))
        delays = (format_duration(each.delay(share)) for share in (0.5, 0.95))
        table.add_row(each.holder, *counts, *delays, style=None if each.passed else "red")
    return table


def _paths(audit: Audit) -> Table:
    table = Table("path to the reader", box=box.SIMPLE_HEAD)
    table.add_column("products", justify="right")
    for path, count in audit.paths.most_common():
        table.add_row(" > ".join(path), f"{count:,}")
    return table
