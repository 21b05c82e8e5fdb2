"""How a bridge stands, as the log and the status tell it, and how its thread is woken."""

import select
import socket
import time
from contextlib import suppress
from typing import Any

from relay.errors import Reason
from relay.gateways.mqtt.setup import Broker
from relay.reports import Report, log
from relay.words import printable


class Standing:
    def __init__(self, broker: Broker, report: Report) -> None:
        self.since = time.time()
        self.problems: list[dict[str, str]] = []
        self._broker = broker
        self._report = report
        self._state = "dialling"
        self._problem: str | None = None
        self._figures: dict[str, Any] = {"bytes_sent": 0, "bytes_received": 0, "lag": None}
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)

    @property
    def is_up(self) -> bool:
        return self._state == "up"

    @property
    def peer(self) -> dict[str, Any]:
        broker = self._broker
        identity = {"name": broker.name, "address": broker.login.address, "role": "broker"}
        return (
            identity | {"state": self._state, "problem": self._problem, "since": self.since} | self._figures
        )

    def report(self, reason: Reason, detail: str, count: int) -> None:
        self._report(reason, f"{self._broker.name}: {detail}", count)

    def rise(self) -> None:
        if not self.is_up:
            log.info("%s: connected", self._broker.name)
            self._state, self._problem, self.since = "up", None, time.time()

    def fall(self, state: str, problem: str) -> None:
        if (problem := printable(problem)) != self._problem:
            log.warning("%s: %s", self._broker.name, problem)
        if state != self._state:
            self.since = time.time()
        self._state, self._problem = state, problem

    def show(self, figures: dict[str, Any], problems: list[tuple[str, str]]) -> None:
        shown = [{"cause": f"{self._broker.name}: {printable(cause)}", "fix": fix} for cause, fix in problems]
        for problem in shown:
            if problem not in self.problems:
                log.warning("%s %s", problem["cause"], problem["fix"])
        self._figures, self.problems = figures, shown

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._rope.send(b"!")

    def wait(self, waiter: "select.poll", timeout: float) -> None:
        waiter.register(self._bell, select.POLLIN)
        if self._bell.fileno() in dict(waiter.poll(timeout * 1000)):
            self._bell.recv(4096)
