"""`relay trace`."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from relay.cli.common import json_option, print_json, site_option
from relay.cli.display import Toned, paint, show, span, wrapped
from relay.errors import RelayError
from relay.local.directory import Site
from relay.site.inquiry.tracing import Delivery, Trace, Tracer
from relay.words import format_size, format_time, listed

_MARGIN = 12
_PEERS_SHOWN = 12
_TONES = {"done": "ok", "waiting": "warning", "failed": "critical"}


@click.command()
@click.argument("product", metavar="ID|NAME")
@json_option
@site_option
def trace(product: str, as_json: bool) -> None:
    """Show where a product came from, where it went and what acted on it, or why it was not taken.

    Part of a name will do. If several products fit, the last few are shown.

    \b
    Examples:
      relay trace 3f9a0c1d5e7b2a486c1d0e9f8b7a6c5d
      relay trace 'WFUS54 KOUN'
    """
    if not product:
        raise RelayError("Say which product, by its id or its name.")
    with closing(Tracer(Site.existing())) as tracer:
        if not (traces := tracer.trace(product)):
            begins = tracer.arrivals.begins()
            since = f" since {format_time(begins)}, where its trail begins" if begins else ""
            raise RelayError(
                f"This site has not seen {product!r}{since}. Either it was not published, or its group is "
                "not taken here (see `relay groups`), or it was missed (see the gaps in `relay status`)."
            )
    for number, each in enumerate(traces):
        if as_json:
            print_json(each)
        else:
            show([*[""] * bool(number), *_lines(each)])


def _lines(found: Trace) -> Iterator[str]:
    yield paint(found.name, bold=True)
    size = "" if found.size is None else f", {format_size(found.size)}"
    steps = [("Id", found.id), ("Group", found.group + size), *_journey(found)]
    for label, text in steps:
        yield from wrapped(Toned(f"  {label}", "faint"), text, _MARGIN)
    tone = {"stored": "ok", "refused": "critical"}.get(found.outcome, "warning")
    yield from wrapped(Toned(f"  {found.outcome.capitalize()}", tone), found.words, _MARGIN)
    for label, text in _onward(found) if found.outcome == "stored" else ():
        yield from wrapped(Toned(f"  {label}", "faint"), text, _MARGIN)
    if found.actions == []:
        yield from wrapped(Toned("  Actions", "faint"), "No rule takes it.", _MARGIN)
    for deed in found.actions or ():
        text = f"{Path(deed.file).name}:{deed.line}  {shlex.join([deed.action, *deed.args])}"
        text += f"  {deed.error}" if deed.error else ""
        text += "  (fits it now, but may not have run on it)" * (deed.state == "unsure")
        yield from wrapped(Toned(f"  {deed.state.capitalize()}", _TONES.get(deed.state)), text, _MARGIN)


def _journey(found: Trace) -> Iterator[tuple[str, str]]:
    when = f"{format_time(found.received)}, {span(time.time() - found.received)} ago"
    if found.created is not None:
        yield "Created", f"{format_time(found.created)}, at {found.path[0]}"
        when += f", {span(max(0.0, found.received - found.created))} after it was created"
    yield "Path" if len(found.path) > 1 else "From", " > ".join(found.path)
    yield "Arrived", when + ", out of order" * found.late


def _onward(found: Trace) -> Iterator[tuple[str, str]]:
    def named(delivery: Delivery) -> str:
        after = f" after {span(max(0.0, delivery.time - found.received))}" if delivery.time else ""
        return delivery.peer + after

    for state, label, remark in (
        ("sent", "Sent to", ""),
        ("notice", "Told", ", without its content, which was not wanted"),
        ("passed", "Skipped", ", which had it by another way or did not ask for it"),
        ("waiting", "Offered", ", with no word yet of its arrival"),
    ):
        if peers := [named(each) for each in found.sent_to if each.state == state]:
            yield label, listed(peers, _PEERS_SHOWN) + remark
    if not found.sent_to:
        yield "Sent to", "nobody" if found.held_in else "nobody that is remembered"
