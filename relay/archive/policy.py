"""What is archived, and for how long."""

from typing import NamedTuple

from relay.subscriptions.patterns import Patterns


class Policy(NamedTuple):
    groups: Patterns
    max_age: float | None = None
    max_bytes: int | None = None
