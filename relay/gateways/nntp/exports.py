"""What may leave through the gateway, and what an entry needs in order to become articles."""

import time
from collections.abc import Callable
from typing import Any

from relay.archive.archive import whole_log
from relay.errors import Reason, Refusal
from relay.gateways.nntp.outgoing import Bodies, Shipment
from relay.local import control
from relay.local.worker import Worker
from relay.queue.entries import Entry
from relay.queue.records import Record

_PASS_MEMORY = 1.0  # A revocation takes hold within this.


class Exports:
    def __init__(self, worker: Worker, news_path: Callable[[bytes], str]) -> None:
        """`news_path` gives the news servers that the bundle with some tag came through."""
        self.path_name = ""
        self.bodies = Bodies(whole_log(worker.site.directory))
        self._worker = worker
        self._news_path = news_path
        self._chains: dict[tuple[bytes, bytes], list[bytes] | None] = {}
        self._chains_until = 0.0

    def admits(self, entry: Entry) -> bool:
        return not entry.cached and self._worker.may_export(entry)

    def shipment(self, record: Record, entry: Entry, article_bytes: int) -> Shipment:
        """Raises Refusal if it may not leave, and ConnectionError if the daemon has stopped."""
        if not self.admits(entry):
            raise Refusal(
                Reason.NO_RIGHT, "this site's pass does not allow it. Ask for one with --may-export"
            )
        if not (chain := self._chain(entry.network, entry.bundle.header.pass_id)):
            raise Refusal(Reason.REVOKED, "its origin was revoked")
        shipment = Shipment(record, entry, chain, self.bodies, article_bytes)
        shipment.path = "!".join(filter(None, (self.path_name, self._news_path(shipment.tag))))
        return shipment

    def _chain(self, network: bytes, pass_id: bytes) -> list[bytes] | None:
        if time.monotonic() > self._chains_until:
            self._chains, self._chains_until = {}, time.monotonic() + _PASS_MEMORY
        if (network, pass_id) not in self._chains:
            self._chains[network, pass_id] = self._ask(control.PassOf(network, pass_id))
        return self._chains[network, pass_id]

    def revocations(self, network: bytes, first: int) -> list[bytes]:
        return list(self._ask(control.Revocations(network, first)))

    def _ask(self, request: control.Request) -> Any:
        if not (answer := control.ask(self._worker.site, request)):
            raise ConnectionResetError("relayd is not running")
        return answer.result
