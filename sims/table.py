"""The comparison that both the terminal and the report show."""

from collections.abc import Sequence
from typing import Any

from relay.words import format_duration, format_size


def comparison(results: dict[str, Any]) -> list[list[str]]:
    """Headings, then a row for each system."""
    relay = results["systems"]["relay"]
    within = [f"in {deadline}" for deadline in relay["within"]]
    rows = [["", *relay["latency"], *within, "ever", "per delivery", "wire/payload"]]
    for system in results["systems"].values() if relay["deliveries"] else ():
        size, ratio = system["bytes_per_delivery"], system["wire_to_payload"]
        rows.append(
            [
                system["label"],
                *("never" if wait is None else format_duration(wait) for wait in system["latency"].values()),
                *map(_percentage, [*system["within"].values(), system["delivered"]]),
                format_size(size) if size else "-",
                f"{ratio:.3f}" if ratio else "-",
            ]
        )
    return rows


def _percentage(share: float) -> str:
    return "100%" if share == 1 else f"{min(share, 0.9999):.2%}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])
        for first, *rest in rows
    )
