"""The results as one HTML file, which needs no scripts and no network."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from relay.words import counted, format_duration, format_size
from sims.table import comparison

Results = dict[str, Any]

_WIDTH, _LEFT, _RIGHT, _TOP = 940, 60, 24, 12
_PLOT_HEIGHT, _MAP_HEIGHT, _MAP_MARGIN = 260, 440, 20
_NINES = 4
_DRAWN_LINKS = 3000


def render(results: Results) -> str:
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    title = escape(results["title"])
    facts = [counted(len(results["sites"]), "site"), counted(len(results["links"]), "link")]
    facts += [f"{counted(results['products'], 'product')} in {format_duration(results['duration'])}"]
    sections = [_tiles(results), *_latency(results), _checks(results), _topology(results)]
    sections += [*_faults(results), _control(results)]
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{style}</style><main><h1>{title}</h1>'
        f"<p>Simulated · {' · '.join(facts)} · seed {results['seed']}</p>{''.join(sections)}</main></html>"
    )


def _section(heading: str, note: str, body: str) -> str:
    return f"<section><h2>{heading}</h2><p>{note}</p>{body}</section>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{row(rows[0], 'th')}{''.join(row(cells, 'td') for cells in rows[1:])}</table>"


def _keys(labels: Iterable[tuple[str, str]]) -> str:
    return "".join(f'<span class="key {kind}">{label}</span> ' for kind, label in labels)


def _tiles(results: Results) -> str:
    relay, limit = (results["systems"][each] for each in ("relay", "limit"))
    median, tail, best = relay["latency"]["p50"], relay["latency"]["p99"], limit["latency"]["p50"]
    kept = sum(not found for found in results["breaches"].values())
    tiles = {
        "median latency": median and format_duration(median),
        "of the shortest path": median and best and f"{median / best:.2f}&times;",
        "99th percentile": tail and format_duration(tail),
        "checks passed": f"{kept} of {len(results['breaches'])}",
    }
    shown = "".join(f"<div><b>{value}</b>{label}</div>" for label, value in tiles.items() if value)
    return f'<div class="tiles">{shown}</div>'


def _latency(results: Results) -> list[str]:
    systems = results["systems"]
    if not systems["relay"]["curve"]:
        return []
    keys = _keys((name, system["label"]) for name, system in systems.items())
    quarters = {f"{n * 25}%": n / 4 for n in range(5)}
    nines = {f"{100 - 100 / 10**n:g}%": 1 - 10**-n for n in range(_NINES + 1)}
    note = (
        f"From publication to each site's queue: {systems['relay']['deliveries']:,} deliveries to the sites "
        "that did not crash or freeze. All four share the links, the products and the faults."
    )
    return [
        _section("Comparison", note, _table(comparison(results))),
        _section("Share delivered within a time", keys, _plot(systems, quarters, lambda share: share)),
        _section("The tail", keys, _plot(systems, nines, _count_nines)),
    ]


def _count_nines(share: float) -> float:
    return -math.log10(max(1 - share, 10**-_NINES)) / _NINES


def _plot(systems: Results, ticks: dict[str, float], height: Callable[[float], float]) -> str:
    logs = [math.log10(max(wait, 1e-3)) for system in systems.values() for wait, _ in system["curve"]]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1

    def x(wait: float) -> str:
        return f"{_LEFT + (math.log10(max(wait, 1e-3)) - low) / (high - low) * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(share: float) -> str:
        return f"{_TOP + (1 - height(share)) * _PLOT_HEIGHT:.1f}"

    parts = []
    for label, share in ticks.items():
        parts.append(f'<path class="grid" d="M{_LEFT} {y(share)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(share)}" dy="4" text-anchor="end">{label}</text>')
    for wait in (10.0**power for power in range(low, high + 1)):
        label = format_duration(wait) if wait < 1 else f"{wait:,.0f} s"
        parts.append(f'<path class="grid" d="M{x(wait)} {_TOP}v{_PLOT_HEIGHT}"/>')
        parts.append(f'<text x="{x(wait)}" y="{y(0)}" dy="20" text-anchor="middle">{label}</text>')
    for name, system in reversed(systems.items()):
        points = " ".join(f"{x(wait)},{y(share)}" for wait, share in system["curve"])
        parts.append(f'<polyline class="curve {name}" points="{points}"/>')
    return _svg(_PLOT_HEIGHT + 40, "Latency curves", parts)


def _svg(height: int, label: str, parts: list[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _checks(results: Results) -> str:
    items = [
        f'<li class="broken">{promise}: broken {len(found)} times. {escape(found[0])}.</li>'
        if found
        else f'<li class="kept">{promise}</li>'
        for promise, found in results["breaches"].items()
    ]
    reported = ", ".join(f"{count:,} {reason}" for reason, count in results["refusals"].items())
    note = f"Deliveries marked late: {results['late']:,}. Refusals and drops: {reported or 'none'}."
    return _section("Checks", note, f"<ul>{''.join(items)}</ul>")


def _topology(results: Results) -> str:
    sites, links = results["sites"], results["links"]
    across = _spread([site["longitude"] for site in sites], _WIDTH)
    down = _spread([-site["latitude"] for site in sites], _MAP_HEIGHT)
    points = {site["name"]: point for site, *point in zip(sites, across, down, strict=True)}
    degrees = Counter(name for link in links for name in link)
    kinds = {name: "struck" for incident in results["incidents"] for name in incident["sites"]}
    kinds |= dict.fromkeys(results["origins"], "origin")
    drawn = links[:: len(links) // _DRAWN_LINKS + 1]
    opacity = min(0.6, 5 / math.sqrt(len(drawn) + 1))
    lines = "".join("M{} {}L{} {}".format(*points[one], *points[other]) for one, other in drawn)
    parts = [f'<path class="links" opacity="{opacity:.2f}" d="{lines}"/>']
    scale = min(2.0, max(0.6, 14 / math.sqrt(len(sites))))
    for site in sorted(sites, key=lambda site: site["name"] in kinds):
        name = site["name"]
        radius = 1 + scale * math.sqrt(degrees[name] + 1)
        parts.append(
            f'<circle class="{kinds.get(name, "relay")}" cx="{points[name][0]}" cy="{points[name][1]}" '
            f'r="{radius:.1f}"><title>{escape(name)}: {counted(degrees[name], "link")}, '
            f"wants {escape(site['want'])}</title></circle>"
        )
    keys = _keys([("origin", "Origin"), ("relay", "Site"), ("struck", "Struck by a fault")])
    note = (
        f"{keys}<br>As measuring began. West is left, and crowded regions are spread out. Area shows links."
    )
    return _section("Topology", note, _svg(_MAP_HEIGHT, "Sites and their links", parts))


def _spread(values: list[float], length: int) -> list[int]:
    """Places along an axis, between true distances and even spacing."""
    low, high = min(values), max(values)
    places = [0] * len(values)
    for rank, index in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        true, even = (values[index] - low) / (high - low or 1), rank / max(1, len(values) - 1)
        places[index] = round(_MAP_MARGIN + (0.4 * true + 0.6 * even) * (length - 2 * _MAP_MARGIN))
    return places


def _faults(results: Results) -> list[str]:
    rows = [["Fault", "At", "Lasts", "Sites"]]
    for each in results["incidents"]:
        sites = ", ".join(each["sites"]) if len(each["sites"]) < 6 else counted(len(each["sites"]), "site")
        rows.append([each["kind"], f"{each['at']:.1f} s", format_duration(each["lasts"]), sites])
    return [_section("Faults", "Timed from when measuring began.", _table(rows))] if rows[1:] else []


def _control(results: Results) -> str:
    rates = results["control_bytes_per_site_second"]
    rows = [["Message", "Per site"], *([kind, f"{format_size(rate)}/s"] for kind, rate in rates.items())]
    note = f"Besides products, the mean site sends {format_size(sum(rates.values()))}/s."
    return _section("Control traffic", note, _table(rows))
