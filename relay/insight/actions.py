"""From the status of a worker that runs rules to its problems."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relay import limits
from relay.insight.snapshot import Problem
from relay.words import counted, format_duration, sentence


def action_problems(status: dict[str, Any]) -> Iterator[Problem]:
    for error in status["errors"]:
        yield Problem("warning", "action", error, "Correct it, and run `relay check` and `relay reload`.")
    for rule in status["rules"]:
        if (rule["problem"] or rule["waiting"]) and status.get("leading", True):
            yield from _rule(rule)
    if status["failed"]:
        cause = f"{counted(status['failed'], 'action')} failed every try."
        yield Problem("warning", "action", cause, "See `relay pqact failures`, and then `relay pqact retry`.")
    if status["lag"] > limits.ALARM_ACTION_LAG:
        cause = f"The rules are {format_duration(status['lag'])} behind the queue."
        yield Problem("warning", "action", cause, "Unless they are catching up, give them a faster disk.")


def _rule(rule: dict[str, Any]) -> Iterator[Problem]:
    where = f"{rule['action']} at {Path(rule['file']).name}:{rule['line']}"
    waiting, is_pipe = f"{counted(rule['waiting'], 'product')} waiting", "PIPE" in rule["action"]
    if rule["problem"]:
        cause = sentence(f"The {where} fails: {rule['problem']}")
        yield Problem("warning", "action", cause, "Put that right. `relay pqact retry` repeats what failed.")
    elif rule.get("stalled", 0) > (limits.ALARM_DECODER if is_pipe else limits.ALARM_COMMAND):
        cause = (
            f"The {'decoder' if is_pipe else 'command'} of the {where} seems stuck: it has finished nothing "
            f"for {format_duration(round(rule['stalled']))}, with {waiting}."
        )
        fix = "Find what it waits for, or end its process: it is started again, and its products are kept."
        yield Problem("warning", "action", cause, fix)
    elif rule["lag"] > limits.ALARM_ACTION_LAG:
        cause = f"The {where} is {format_duration(rule['lag'])} behind, with {waiting}."
        yield Problem("warning", "action", cause, "Make its program faster, or narrow the rule's pattern.")
