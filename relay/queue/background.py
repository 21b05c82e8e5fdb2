"""A thread for the slow part of writing to disk."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Background:
    """Unlike ThreadPoolExecutor, it still takes work after the main thread has ended."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        Thread(target=self._work, name=name, daemon=True).start()

    def submit[T](self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, work))
        return future

    def shutdown(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for future, work in iter(self._jobs.get, None):
            try:
                future.set_result(work())
            except Exception as error:  # noqa: BLE001 (it is raised again in the caller's thread)
                future.set_exception(error)
