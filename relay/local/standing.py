"""How things stand with one of a gateway's peers, as `relay status` shows it."""

import time
from typing import Any


class Standing:
    def __init__(self, name: str, address: str, role: str) -> None:
        self.name, self.address, self.role = name, address, role
        self.state = "dialling"
        self.problem: str | None = None
        self.since = time.time()
        self.bytes_sent = self.bytes_received = 0
        self.lag: float | None = None

    def become(self, state: str, problem: str | None = None) -> bool:
        """Say whether that is news."""
        is_news = (state, problem) != (self.state, self.problem)
        if state != self.state:
            self.since = time.time()
        self.state, self.problem = state, problem
        return is_news

    def row(self) -> dict[str, Any]:
        fields = "name", "address", "role", "state", "problem", "since", "bytes_sent", "bytes_received", "lag"
        return {field: getattr(self, field) for field in fields}
