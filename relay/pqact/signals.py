"""The owner of an engine that runs in the foreground: SIGHUP reloads, and SIGINT or SIGTERM stops."""

import os
import signal
from typing import Any


class Signals:
    def __init__(self) -> None:
        self.stopping = False
        self.stopped_by: int | None = None
        self.wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._reloading = False
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        os.eventfd_write(self.wakeup, 1)
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self.stopping, self.stopped_by = True, number
            signal.signal(number, signal.SIG_DFL)

    def take_reload(self) -> bool:
        if not self._reloading:
            return False
        self._reloading = False
        os.eventfd_read(self.wakeup)
        return True

    def publish(self, status: dict[str, Any]) -> None:
        """The engine's own note of its status is all that there is to read."""
