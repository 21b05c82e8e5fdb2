"""What each rule has done, for the status."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from relay import limits
from relay.pqact.backlog import Backlog
from relay.pqact.jobs import Job, Step
from relay.words import printable

_LONGEST_TEXT = 200


class Score(Struct, gc=False):
    count: int = 0
    last_match: float | None = None
    last_name: str = ""
    lost: int = 0
    problem: str | None = None
    given_up: int = 0
    """How many of its products have been listed as failures since one succeeded."""


class Scores(defaultdict[str, Score]):
    """By the key of the rule. They carry on from the snapshot of an earlier run."""

    def __init__(self, earlier: dict[str, Any] | None) -> None:
        super().__init__(Score)
        self.products: int = earlier["products"] if earlier else 0
        self.unmatched: int = earlier["unmatched"] if earlier else 0
        self.last_unmatched: deque[tuple[str, str]] = deque(maxlen=limits.UNMATCHED_NAMES)
        if earlier:
            self.last_unmatched.extend((each["group"], each["name"]) for each in earlier["last_unmatched"])
            for row in earlier["rules"]:
                self[row["key"]] = Score(row["count"], row["last_match"], row["last_name"], row["lost"])

    def snapshot(
        self, steps: Iterable[Step], backlog: Backlog, unsaved: Iterable[Job], behind: float, now: float
    ) -> dict[str, Any]:
        """`behind` is how long ago the product now being read was received, or 0 if none is."""
        waiting, failed = +backlog.counts, backlog.failure_counts()
        oldest = {rule: backlog.oldest(rule) or now for rule in waiting}
        for job in unsaved:
            waiting[job.step.rule] += 1
            oldest.setdefault(job.step.rule, job.product.received)
        rows = [
            {
                "key": step.rule,
                "file": printable(step.file),
                "line": step.line,
                "action": step.action,
                "count": (score := self[step.rule]).count,
                "last_match": score.last_match,
                "last_name": printable(score.last_name[:_LONGEST_TEXT]),
                "lag": round(max(behind, now - oldest.get(step.rule, now)), 3),
                "waiting": waiting[step.rule],
                "failed": failed.get(step.rule, 0),
                "lost": score.lost,
                "problem": score.problem and score.problem[: 2 * _LONGEST_TEXT],
            }
            for step in steps
        ]
        shown = rows if len(rows) <= limits.STATUS_RULES else [row for row in rows if row["count"]]
        return {
            "products": self.products,
            "lag": round(behind, 3),
            "waiting": waiting.total(),
            "failed": sum(failed.values()),
            "unmatched": self.unmatched,
            "last_unmatched": [
                {"group": group, "name": printable(name)} for group, name in self.last_unmatched
            ],
            "rule_count": len(rows),
            "rules": shown[: limits.STATUS_RULES],
        }
