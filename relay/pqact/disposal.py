"""Letting go of replaced files in other threads. Freeing a file's blocks can take longer than writing one."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from relay import limits


class Disposal:
    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._threads = ThreadPoolExecutor(limits.PQACT_DISPOSAL_THREADS)
        self._closing: deque[Future[None]] = deque()

    def add(self, descriptor: int) -> None:
        self._descriptors.append(descriptor)
        if len(self._descriptors) >= limits.PQACT_DISPOSAL_FILES:
            if len(self._closing) >= limits.PQACT_DISPOSAL_THREADS:
                self._closing.popleft().result()
            self._closing.append(self._threads.submit(_close, self._descriptors))
            self._descriptors = []

    def flush(self) -> None:
        _close(self._descriptors)

    def close(self) -> None:
        self.flush()
        self._threads.shutdown()


def _close(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
