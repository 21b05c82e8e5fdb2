"""A run's results as plain data, which is what the JSON file holds."""

import math
from bisect import bisect_right
from collections import Counter
from typing import Any

from sims.checks import breaches, deliveries
from sims.models.ldm import LdmTree
from sims.models.nntp import NntpFlood
from sims.models.paths import Arrivals, Overlay, shortest_path_limit
from sims.models.stage import Stage
from sims.plan import Plan
from sims.run import Run

_MODELS: dict[str, tuple[str, type[Stage]]] = {
    "ldm": ("LDM tree (model)", LdmTree),
    "nntp": ("NNTP flooding (model)", NntpFlood),
}
_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
_DEADLINES = {"1 s": 1, "1 min": 60, "10 min": 600}
_CURVE = [n / 200 for n in range(198)] + [1 - 10 ** (-n / 10) for n in range(20, 41)] + [1.0]
_DATA = ("Push", "Part", "Chunk")
_UPKEEP = ("Ping", "Pong", "Presences", "Roster")


def summarise(run: Run) -> dict[str, Any]:
    plan, sites = run.plan, run.world.sites
    overlay = Overlay(plan, run.overlay)
    got = {name: {each.name: each.time for each in deliveries(site)} for name, site in sites.items()}
    systems = {"relay": _system("Relay (real logic)", plan, got, run.wire_bytes)}
    for model in plan.scenario.models:
        label, kind = _MODELS[model]
        stage = kind(plan, overlay)
        wire_bytes = stage.play()
        systems[model] = _system(label, plan, stage.arrivals, wire_bytes)
    systems["limit"] = _system("Shortest path (limit)", plan, shortest_path_limit(plan, overlay), 0)
    site_seconds = len(sites) * plan.scenario.duration
    control = {
        kind: size / site_seconds for kind, size in run.bytes_by_message.most_common() if kind not in _DATA
    }
    return {
        "title": plan.scenario.title,
        "seed": plan.seed,
        "duration": plan.scenario.duration,
        "products": sum(len(each.products) for each in plan.publications if each.time >= plan.scenario.start),
        "breaches": breaches(plan, run.world),
        "systems": systems,
        "late": sum(each.late for site in sites.values() for each in deliveries(site)),
        "refusals": dict(sum((site.refusals for site in sites.values()), Counter()).most_common()),
        "control_bytes_per_site_second": control,
        "upkeep_bytes_per_site_second": sum(control.get(kind, 0) for kind in _UPKEEP),
        "incidents": [
            {"kind": kind, "at": start - plan.scenario.start, "lasts": end - start, "sites": struck}
            for kind, start, end, struck, _ in plan.incidents
        ],
        "sites": [
            {"name": name, "latitude": place.latitude, "longitude": place.longitude, "want": wants.text}
            for name, _, wants, place in plan.members.values()
        ],
        "origins": sorted({origin for each in plan.publications for origin in each.origins}),
        "links": run.overlay,
    }


def latencies(plan: Plan, arrivals: Arrivals, sites: list[str]) -> list[tuple[float, int]]:
    """For each product that each site wants: how long it took, which may be for ever, and its size."""
    return [
        (arrivals[site].get(name, math.inf) - each.time, size)
        for each in plan.publications
        if each.time >= plan.scenario.start
        for site in sites
        if site not in each.origins
        for name, size in each.products
        if plan.members[site].wants(each.group, name)
    ]


def percentile(ordered: list[float], share: float) -> float | None:
    """None stands for never."""
    value = ordered[max(0, math.ceil(share * len(ordered)) - 1)] if ordered else math.inf
    return round(value, 6) if value < math.inf else None


def _system(label: str, plan: Plan, arrivals: Arrivals, wire_bytes: int) -> dict[str, Any]:
    struck = {
        site for each in plan.incidents if each.kind not in ("skew", "partition") for site in each.sites
    }
    spared = [site for site in plan.members if site not in struck] or list(plan.members)
    waits = sorted(wait for wait, _ in latencies(plan, arrivals, spared))
    sizes = [size for wait, size in latencies(plan, arrivals, list(plan.members)) if wait < math.inf]

    def share_within(seconds: float) -> float | None:
        return bisect_right(waits, seconds) / len(waits) if waits else None

    return {
        "label": label,
        "deliveries": len(waits),
        "delivered": share_within(1e9),
        "latency": {name: percentile(waits, share) for name, share in _PERCENTILES.items()},
        "within": {name: share_within(seconds) for name, seconds in _DEADLINES.items()},
        "bytes_per_delivery": wire_bytes / len(sizes) if wire_bytes and sizes else None,
        "wire_to_payload": wire_bytes / sum(sizes) if wire_bytes and sum(sizes) else None,
        "curve": [(wait, share) for share in _CURVE if (wait := percentile(waits, share)) is not None],
    }
