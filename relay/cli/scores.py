"""What each rule has done, as `relay status` and `relay pqact status` show it."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relay.words import counted, format_duration

_MOST_RULES_SHOWN = 20


def worth_showing(engines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [each for each in engines if each["rule_count"]] or engines[:1]


def status_lines(status: dict[str, Any], *, every_rule: bool = False) -> Iterator[str]:
    part = {None: "", True: " as the leader", False: " for the leader, not running here"}[
        status.get("leading")
    ]
    yield (
        f"Actions{part}: {counted(status['rule_count'], 'rule')}, "
        f"{counted(status['products'], 'product')} seen, "
        f"{status['waiting']:,} waiting, lag {format_duration(status['lag'])}."
    )
    yield from (f"  {error}" for error in status["errors"])
    rules = status["rules"]
    if len(rules) > _MOST_RULES_SHOWN and not every_rule:
        rules = sorted(rules, key=lambda rule: (rule["waiting"], rule["failed"], rule["count"]), reverse=True)
        rules = rules[:_MOST_RULES_SHOWN]
    for rule in rules:
        yield f"  {Path(rule['file']).name}:{rule['line']}  {rule['action']}  {_progress(rule)}"
        if rule["problem"]:
            yield f"    {rule['problem']}"
    if len(rules) < len(status["rules"]):
        yield "  `relay pqact status` shows the other rules."
    if status["failed"]:
        yield f"  {counted(status['failed'], 'failure')}. See `relay pqact failures`."
    if status["unmatched"]:
        yield f"  No rule took {counted(status['unmatched'], 'product')}. The latest:"
        yield from (f"    {each['group']}  {each['name']}" for each in status["last_unmatched"])


def _progress(rule: dict[str, Any]) -> str:
    if not rule["count"]:
        return "no match yet"
    troubles = "".join(f"  {rule[kind]:,} {kind}" for kind in ("waiting", "failed", "lost") if rule[kind])
    return (
        f"{counted(rule['count'], 'product')}  lag {format_duration(rule['lag'])}{troubles}  "
        f"last {format_duration(time.time() - rule['last_match'])} ago: {rule['last_name']}"
    )
