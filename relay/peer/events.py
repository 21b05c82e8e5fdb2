"""Telling nodes the time on trio, and running their timers."""

from collections.abc import Callable

import trio

from relay.peer.clock import Clock
from relay.peer.timekeeper import Timekeeper


class Events:
    """Tell a node of something inside `with events`, and never wait there.

    What the node says is then written as the block ends, without the delay of waking other tasks.
    """

    def __init__(self, timekeeper: Timekeeper) -> None:
        self.clock = Clock(trio.current_time(), timekeeper.read(), timekeeper.steps)
        self.after_each: Callable[[], None] = lambda: None
        self.writes: list[Callable[[], None]] | None = None
        """What is to be done as the block ends. None outside one."""
        self._timekeeper = timekeeper
        self._sleep = trio.CancelScope()
        self.clock.on_earlier_deadline = self._reschedule

    def read_clock(self) -> None:
        """Outside a block, call this before anything that a node is told."""
        self.clock.now, self.clock.wall = trio.current_time(), self._timekeeper.read()

    def __enter__(self) -> None:
        assert self.writes is None
        self.read_clock()
        self.writes = []

    def __exit__(self, *_: object) -> None:
        writes, self.writes = self.writes, None
        for write in writes or ():
            write()
        self.after_each()

    def _reschedule(self) -> None:
        self._sleep.deadline = self.clock.deadline

    async def keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self.clock.deadline) as self._sleep:
                await trio.sleep_forever()
            with self:
                self.clock.fire()
