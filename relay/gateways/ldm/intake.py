"""Publishing LDM's products at the site, each known by its signature within its feed."""

import time
from collections.abc import Callable
from typing import BinaryIO

from relay import limits
from relay.errors import Reason, RelayError
from relay.gateways.ldm.client import open_body
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.headers import attributes_of
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.protocol.receiving import Body
from relay.gateways.ldm.sorting import scope_of
from relay.local import control
from relay.local.batches import Batch
from relay.local.inlet import Inlet
from relay.product import decode_name
from relay.words import format_size


class Intake(Inlet):
    """Any thread may use it. Once it has raised RelayError it `is_broken`, and raises that from then on."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.site.directory)
        self._most_open = self._courier.window = limits.LDM_OPEN_BATCHES
        self._context = context
        self._failure = ""

    @property
    def is_broken(self) -> bool:
        return bool(self._failure)

    def wants(self, info: Info) -> bool:
        if info.size > self._context.log.ring.capacity:
            detail = f"its {format_size(info.size)} do not fit in the queue. Raise queue_size"
            self._refuse(Reason.TOO_BIG, info.identifier, detail)
        elif info.created < 0:
            self._refuse(Reason.MALFORMED, info.identifier, "it has no creation time")
        else:
            return info.signature not in self._context.echoes
        return False

    def open_body(self, size: int) -> BinaryIO:
        return open_body(size, self._site.directory)

    def take(self, info: Info, body: Body, upstream: bytes) -> None:
        setup = self._context.setup
        details = info.created, info.signature, attributes_of(info, upstream)
        group = setup.sorter.group(info.feedtype, info.identifier)
        if group not in setup.publish:
            if not isinstance(body, bytes):
                body.close()
            self._refuse(Reason.NO_RIGHT, info.identifier, f"`publish` in [ldm] leaves out {group}")
            return
        self._network = setup.network
        self._unless_broken(self._add, group, decode_name(info.identifier), body, details)

    def dispatch(self, age: float = 0.0) -> int:
        """Send on what has been gathering for so long. Returns a mark for all that has been sent on."""
        self._unless_broken(self._dispatch_open, time.monotonic() - age)
        return self._courier.dispatched

    def settle(self, mark: int) -> None:
        """Wait until all up to a mark is on disk, or has been refused for good."""
        self._unless_broken(self._courier.settle, mark)

    def note_pause(self) -> None:
        pass

    def _unless_broken[*A](self, action: Callable[[*A], None], *arguments: *A) -> None:
        with self._lock:
            if not self._failure:
                try:
                    return action(*arguments)
                except RelayError as error:
                    self._failure = f"this site cannot take its products for now: {error}"
                    self._abandon()
            raise RelayError(self._failure)

    def _scope_of(self, group: str) -> str:
        return scope_of(group)

    def _is_relaying(self) -> bool:
        return True

    def _excuses(self, batch: Batch, refusal: control.Failed) -> bool:
        if reason := refusal.final_reason:
            self._refuse(reason, batch.names[0], refusal.message, len(batch.names))
        return reason is not None

    def _refuse(self, reason: Reason, identifier: bytes, why: str, count: int = 1) -> None:
        others = f" and {count - 1:,} more" * (count > 1)
        self._context.report(reason, f"did not take {decode_name(identifier)!r}{others}: {why}", count)
