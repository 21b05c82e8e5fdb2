"""The reader's links, run by trio in a thread of their own so that a slow caller cannot stall them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from random import SystemRandom

import trio

from relay import limits
from relay.errors import Reason, RelayError
from relay.peer.context import Context, Settings
from relay.peer.driver import Driver
from relay.peer.fetching import Match
from relay.peer.node import Node
from relay.peer.timekeeper import Timekeeper
from relay.queue.entries import Query
from relay.reader.inbox import Inbox
from relay.reports import Tally, log
from relay.trust.network import Network

_FIRST_LINK_WAIT = 3.0


class Session:
    """Ends with an error if it is refused, or if it is not `patient` and can reach nobody.

    With a `query`, it fetches that product once linked, and is caught up when the answer is in.
    """

    _node: Node
    _driver: Driver

    def __init__(
        self,
        network: Network,
        inbox: Inbox,
        settings: Settings,
        wake: Callable[[], None],
        *,
        patient: bool,
        query: Query | None,
    ) -> None:
        self.caught_up = False
        self.error: BaseException | None = None
        self._network, self._inbox, self._settings = network, inbox, settings
        self._wake = wake
        self._patient = patient
        self._tally = Tally()
        self._started = threading.Event()
        self._stopping = trio.Event()
        self._token: trio.lowlevel.TrioToken | None = None
        self._query = query
        self._fetching = query is not None
        self._thread = threading.Thread(target=self._main, name="relay reader", daemon=True)
        self._thread.start()
        self._started.wait()

    def _main(self) -> None:
        try:
            trio.run(self._run)
        except BaseException as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            self.error = _alone(error)
        finally:
            self._started.set()
            self._wake()

    async def _run(self) -> None:
        async with trio.open_nursery() as nursery:
            driver = self._driver = Driver(nursery, Timekeeper(self._inbox.directory))
            context = Context(
                self._network,
                self._inbox,
                self._settings,
                driver.events.clock,
                self._tally.report,
                log,
                SystemRandom(),
            )
            self._node = driver.start(context)
            self._give_up_at = driver.events.clock.now + _FIRST_LINK_WAIT
            driver.events.after_each = self._check
            self._token = trio.lowlevel.current_trio_token()
            self._started.set()
            await self._stopping.wait()
            self._node.stop()
            await driver.farewell()
            nursery.cancel_scope.cancel()
        self._tally.flush()

    def call(self, function: Callable[[], object]) -> None:
        """Run a function in the session's thread."""

        def timed() -> None:
            self._driver.events.read_clock()
            function()

        if self._token:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(timed)

    def grant_credit(self) -> None:
        for link in self._node.context.links.values():
            self._node.grant_credit(link)

    def _fetched(self, answer: Match | RelayError | None) -> None:
        if isinstance(answer, RelayError):
            self._fail(answer)
        self._fetching = False
        self._check()

    def _fail(self, error: RelayError) -> None:
        self.error = error
        self._stopping.set()
        self._wake()

    def _check(self) -> None:
        node, now = self._node, self._driver.events.clock.now
        sources = node.receiver.suppliers
        if self._stopping.is_set():
            return
        if not sources:
            self._check_unlinked()
            return
        self._give_up_at = now + limits.PROMISE_WAIT
        self._tally.maintain()
        if self._query:
            query, self._query = self._query, None
            node.fetcher.fetch(query, self._fetched)
        ready = not (self.caught_up or self._fetching) and all(source.caught_up for source in sources)
        if ready and node.dialler.is_settled:
            self.caught_up = True
            self._wake()

    def _check_unlinked(self) -> None:
        dialler = self._node.dialler
        tried = {seed: dialler.targets[seed] for seed in self._settings.seeds if seed in dialler.targets}
        refused = any(target.refused not in (None, Reason.FULL) for target in tried.values())
        if dialler.is_settled and (refused or (not self._patient and self._has_tried_enough())):
            problems = "; ".join(f"{seed}: {target.problem}" for seed, target in tried.items())
            self._fail(RelayError(f"Cannot read from {problems}."))

    def _has_tried_enough(self) -> bool:
        """The relays that it heard of on earlier runs are tried too, but only one at a time."""
        failed = {address for address, target in self._node.dialler.targets.items() if target.failures}
        known = (member.presence.addresses for member in self._node.directory.members.values())
        untried = any(addresses and failed.isdisjoint(addresses) for addresses in known)
        return self._driver.events.clock.now > self._give_up_at + untried * limits.PROMISE_WAIT

    def stop(self) -> None:
        self.call(self._stopping.set)
        self._thread.join()


def _alone(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
