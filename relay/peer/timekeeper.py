"""Noticing when the wall clock is set, by comparing it with the time since boot, which nobody can set."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from relay.files import replacing
from relay.peer.clock import Steps

FILE = "clock.v1"

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_SMALLEST_STEP = 1.0


class _Saved(msgspec.Struct):
    boot: str
    booted_at: float
    steps: Steps


class Timekeeper:
    """It also notices a step that was made while nothing ran, unless the machine has restarted since."""

    def __init__(self, directory: Path) -> None:
        self.on_step: Callable[[float], None] = lambda _: None
        self._path = directory / FILE
        self._saved = _Saved("", 0.0, Steps())
        with suppress(OSError, msgspec.MsgspecError):
            self._saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
        self.steps = self._saved.steps
        if self._saved.boot != (boot := _BOOT_ID.read_text().strip()):
            self._saved.boot, self._saved.booted_at = boot, time.time() - _uptime()
            self._save()

    def read(self) -> float:
        """Unix time."""
        for _ in range(2):  # A process that is held up between the two readings sees a step that is none.
            wall = time.time()
            step = wall - _uptime() - self._saved.booted_at
            if abs(step) < _SMALLEST_STEP:
                return wall
        self._saved.booted_at += step
        self.steps.note(wall, step)
        self._save()
        self.on_step(step)
        return wall

    def ago(self, seconds: float) -> float:
        """Whatever was stamped before this is surely that old."""
        return self.steps.lowest_reading(self.read(), seconds)

    def _save(self) -> None:
        with suppress(OSError), replacing(self._path, mode=0o600) as file:  # A full disk must not stop time.
            file.write(msgspec.json.encode(self._saved))


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
