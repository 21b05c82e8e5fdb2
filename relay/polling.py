"""Waiting for file descriptors. Unlike `select.select`, this works whatever their numbers."""

import select
from collections.abc import Iterable


def wait_for(events: Iterable[tuple[int | None, int]], timeout: float) -> dict[int, int]:
    """What has happened to each descriptor. One that is None is left out."""
    waiter = select.poll()
    for descriptor, event in events:
        if descriptor is not None:
            waiter.register(descriptor, event)
    return dict(waiter.poll(max(0.0, timeout) * 1000))


def wait_to_read(*descriptors: int | None, timeout: float) -> bool:
    return bool(wait_for(((each, select.POLLIN) for each in descriptors), timeout))
