"""The caller's side of a reader: handing out what has arrived, and saving how far it has got."""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from blake3 import blake3

from relay.consumer import Supply, claim_directory
from relay.errors import DamagedError, RelayError
from relay.peer.context import Settings
from relay.queue.entries import Query
from relay.reader.inbox import Delivery, Fact, Inbox, NoState
from relay.reader.session import Session
from relay.subscriptions.subscription import Subscription
from relay.trust.invitations import Invitation
from relay.trust.keys import Key
from relay.trust.network import Network

_CHECKPOINT_INTERVAL = 1.0
_IDLE_WAIT = 0.25


class Reader(Supply):
    """With a `directory` it resumes where it stopped. `sync` makes durable what the caller has done."""

    def __init__(
        self,
        invitation: Invitation,
        subscription: Subscription,
        *,
        since: float | None = None,
        latest: bool = False,
        directory: Path | None = None,
        patient: bool = True,
        query: Query | None = None,
        sync: Callable[[], None] = lambda: None,
    ) -> None:
        if not invitation.addresses:
            raise RelayError(
                "This invitation names no address to read from. Ask a site that listens for one."
            )
        super().__init__()
        self._sync = sync
        self._current: Delivery | None = None
        self._drained_when_caught_up = self._woken = False
        self._callbacks: list[Callable[[], None]] = []
        self._saving: Future[None] | None = None
        self._saved_at = time.monotonic()
        with ExitStack() as stack:
            self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            stack.callback(os.close, self._wakeup)
            self._inbox = self._open_inbox(stack, directory, invitation.ticket.network)
            # The key is derived, so that the directory holds nothing that gives access.
            key = Key(blake3(invitation.key.seed + self._inbox.secret).digest())
            network = Network(key, invitation.accept(key))
            network.restore(self._inbox.recall)
            settings = Settings(
                subscription,
                0.0 if latest and since is None else since,
                seeds=invitation.addresses,
                latest=latest,
            )
            self.session = Session(network, self._inbox, settings, self._wake, patient=patient, query=query)
            self._resources = stack.pop_all()

    def _open_inbox(self, stack: ExitStack, directory: Path | None, network: bytes) -> Inbox:
        if not directory:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="relay-")))
            return stack.enter_context(closing(Inbox(scratch, NoState(), network, self._wake)))
        from relay.queue.state import State

        stack.enter_context(claim_directory(directory))
        try:
            state = State(directory / "state.db")
        except DamagedError:
            raise DamagedError(
                f"{directory} is damaged. Delete it, and give --since to say where to start."
            ) from None
        return stack.enter_context(closing(Inbox(directory, state, network, self._wake)))

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            os.eventfd_write(self._wakeup, 1)

    def refill(self) -> None:
        inbox, caught_up, error = self._inbox, self.session.caught_up, self.session.error
        while not self.unfinished:
            self._finish()
            self._save_now_and_then()
            if not inbox.line:
                if error:
                    raise error
                self._drained_when_caught_up = caught_up
                return
            item = inbox.line.popleft()
            if isinstance(item, Delivery):
                self.unfinished.extend(item.products())
                self._current = item
            else:
                self._note(item)

    def _note(self, item: Fact | Callable[[], None]) -> None:
        if isinstance(item, Fact):
            self._inbox.state.remember(*item)
        else:
            self._callbacks.append(item)

    def _finish(self) -> None:
        if self._current:
            self._inbox.dealt_with(self._current, len(self.unfinished))
            self._current = None
            if not self._inbox.congested:
                self.session.call(self.session.grant_credit)

    def _save_now_and_then(self) -> None:
        if time.monotonic() > self._saved_at + _CHECKPOINT_INTERVAL and (
            not self._saving or self._saving.done()
        ):
            self._save()

    def _save(self) -> None:
        if self._saving:
            self._saving.result()
        self._saved_at, self._saving = time.monotonic(), None
        if self._inbox.state.changed or self._callbacks:
            callbacks, self._callbacks = self._callbacks, []
            self._saving = self._inbox.state.checkpoint(self._sync_all)
            self._saving.add_done_callback(partial(self._saved, callbacks))

    def _sync_all(self) -> None:
        self._sync()
        self._inbox.ids.history.sync()

    def _saved(self, callbacks: list[Callable[[], None]], written: Future[None]) -> None:
        for callback in () if written.exception() else callbacks:
            self.session.call(callback)

    @property
    def is_caught_up(self) -> bool:
        return self._drained_when_caught_up

    def idle(self) -> tuple[int | None, float]:
        with suppress(BlockingIOError):
            os.eventfd_read(self._wakeup)
        woken, self._woken = self._woken, False
        return self._wakeup, 0 if woken else _IDLE_WAIT

    def close(self) -> None:
        with self._resources:
            try:
                self._finish()
                self._save()
                if self._saving:
                    self._saving.result()
            finally:
                self.session.stop()
