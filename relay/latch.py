"""A flag that threads can wait for, whatever happens to the clock.

Conda's Python times a `threading.Event` by the wall clock, so a step back of hours would add them to a wait.
"""

import os
import weakref

from relay.polling import wait_to_read


class Latch:
    def __init__(self) -> None:
        self._is_set = False
        self._descriptor = os.eventfd(0)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def set(self) -> None:
        self._is_set = True
        os.eventfd_write(self._descriptor, 1)

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, timeout: float) -> bool:
        return wait_to_read(self._descriptor, timeout=timeout)
