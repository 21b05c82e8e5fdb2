"""How a bridge stands, as the log and the status tell it, and how its thread is woken."""

import select
import socket
from contextlib import suppress
from typing import Any

from relay.errors import Reason
from relay.gateways.mqtt.setup import Broker
from relay.local.standing import Standing
from relay.polling import wait_for
from relay.reports import Report, log
from relay.words import printable


class BridgeStanding(Standing):
    def __init__(self, broker: Broker, report: Report) -> None:
        super().__init__(broker.name, broker.login.address, "broker")
        self.problems: list[dict[str, str]] = []
        self._report = report
        self._figures: dict[str, Any] = {}
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)

    @property
    def is_up(self) -> bool:
        return self.state == "up"

    def row(self) -> dict[str, Any]:
        return super().row() | self._figures

    def report(self, reason: Reason, detail: str, count: int) -> None:
        self._report(reason, f"{self.name}: {detail}", count)

    def rise(self) -> None:
        if self.become("up"):
            log.info("%s: connected", self.name)

    def fall(self, state: str, problem: str) -> None:
        if self.become(state, printable(problem)):
            log.warning("%s: %s", self.name, self.problem)

    def show(self, figures: dict[str, Any], problems: list[tuple[str, str]]) -> None:
        shown = [{"cause": f"{self.name}: {printable(cause)}", "fix": fix} for cause, fix in problems]
        for problem in shown:
            if problem not in self.problems:
                log.warning("%s %s", problem["cause"], problem["fix"])
        self._figures, self.problems = figures, shown

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._rope.send(b"!")

    def wait(self, events: list[tuple[int | None, int]], timeout: float) -> None:
        if (bell := self._bell.fileno()) in wait_for([*events, (bell, select.POLLIN)], timeout):
            self._bell.recv(4096)
