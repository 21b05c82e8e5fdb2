"""The loop that takes products from a supply to the engine."""

import select
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

from relay import limits
from relay.codec.bundle import Columns
from relay.consumer import Supply
from relay.errors import RelayError
from relay.polling import wait_for
from relay.pqact.engine import Engine
from relay.pqact.setup import Setup
from relay.product import Product

_MAINTENANCE_INTERVAL = 0.25
_EXIT_LOOK = 0.02

type Admit = Callable[[Iterable[Product]], None]


class Owner(Protocol):
    """Whoever runs the engine."""

    stopping: bool
    wakeup: int
    """An eventfd that becomes readable on a reload or a stop."""

    def take_reload(self) -> bool: ...

    def publish(self, status: dict[str, Any]) -> None: ...


def run(
    engine: Engine,
    supply: Supply,
    owner: Owner,
    setup: Callable[[], Setup],
    *,
    follow: bool = True,
    admit: Admit | None = None,
) -> None:
    """Until the owner stops it or, without `follow`, until all is done and the children have ended.

    The supply must call `engine.sync` before it saves its place. `admit` sees each bundle first.
    The supply is closed at the end.
    """
    try:
        _work(engine, supply, owner, setup, follow, admit)
        _finish(engine, owner)
    except BaseException:
        with suppress(RelayError):  # It would only hide the first error.
            supply.close()
        raise
    supply.close()


def _work(
    engine: Engine,
    supply: Supply,
    owner: Owner,
    setup: Callable[[], Setup],
    follow: bool,
    admit: Admit | None,
) -> None:
    def sift(columns: Columns, indexes: list[int]) -> list[int]:
        if owner.take_reload():
            engine.reload(setup)
        # `refill` reads on until something gets through, which must not put off the maintenance.
        return indexes if time.monotonic() > maintain_at else engine.sift(columns, indexes)

    maintain_at = 0.0
    supply.sift = None if admit else sift
    while not owner.stopping:
        supply.refill()
        if owner.take_reload():
            engine.reload(setup)
        if time.monotonic() > maintain_at:
            engine.act()
            owner.publish(engine.maintain())
            maintain_at = time.monotonic() + _MAINTENANCE_INTERVAL
        if supply.unfinished:
            if admit:
                admit(supply.unfinished)
            engine.take(supply.unfinished)
            supply.unfinished.clear()
            continue
        engine.act()
        if supply.is_caught_up:
            engine.caught_up()
            if not follow and engine.is_idle:
                engine.maintain()  # It takes on more of the failures that are to be tried again.
                if engine.is_idle:
                    return
        descriptor, timeout = supply.idle()
        _wait(engine, min(timeout, _MAINTENANCE_INTERVAL), descriptor, owner.wakeup)


def _finish(engine: Engine, owner: Owner) -> None:
    deadline = time.monotonic() + limits.ACTION_STOP_WAIT
    engine.act()
    while engine.wind_down() and (left := deadline - time.monotonic()) > 0:
        _wait(engine, left)
        engine.act()
    while engine.stop() and not owner.stopping:
        time.sleep(_EXIT_LOOK)


def _wait(engine: Engine, longest: float, *readable: int | None) -> None:
    events, timeout = engine.waits(longest)
    wait_for([*events, *((each, select.POLLIN) for each in readable)], timeout)
