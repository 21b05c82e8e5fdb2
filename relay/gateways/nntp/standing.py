"""How one peer is doing in one direction, as `relay status` shows it."""

import os
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from relay.gateways.nntp.setup import Peer
from relay.words import format_address


@dataclass
class Standing:
    role: str
    state: str
    problem: str | None = None
    since: float = field(default_factory=time.time)
    bytes_sent: int = 0
    bytes_received: int = 0
    lag: float | None = None

    def become(self, state: str, problem: str | None = None) -> bool:
        """Say whether that is news."""
        is_news = (state, problem) != (self.state, self.problem)
        if state != self.state:
            self.since = time.time()
        self.state, self.problem = state, problem
        return is_news

    def row(self, peer: Peer) -> dict[str, Any]:
        return {"name": peer.name, "address": format_address(*peer.address)} | asdict(self)


def cause_of(error: OSError) -> str:
    """Without the addresses that trio and the socket module add."""
    inner = innermost(error.__cause__ or error)
    error = inner if isinstance(inner, OSError) else error
    return (
        os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
    ).lower()


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
