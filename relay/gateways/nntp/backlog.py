"""One peer's place in the queue. Reading runs ahead, and the saved place moves only on the peer's answers."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.nntp.exports import Exports
from relay.gateways.nntp.letters import short_hash
from relay.gateways.nntp.offering import Outcome
from relay.gateways.nntp.outgoing import Draft, Shipment
from relay.gateways.nntp.revoking import Herald, Notice
from relay.gateways.nntp.setup import Peer
from relay.gateways.nntp.unsealed import PATH_ATTRIBUTE
from relay.local.bookmark import Place
from relay.local.cursor import Cursor
from relay.local.worker import Worker
from relay.product import decode_name
from relay.queue.entries import Entry
from relay.queue.records import Record
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import Patterns

_RECORDS_PER_TURN = 256


@dataclass(slots=True)
class _Open:
    before: Place
    unread: Iterator[int]
    unanswered: int = 1
    """Its articles that await an answer, and one more until all have been drafted."""


class Backlog:
    def __init__(self, worker: Worker, exports: Exports, peer: Peer, read: Patterns) -> None:
        self.peer, self.read = peer, read
        self.is_caught_up = False
        self.unanswered: set[bytes] = set()
        self.herald = Herald(exports, peer.crosspost)
        self._report = worker.tally.report
        self._exports = exports
        self._open: dict[Shipment, _Open] = {}
        self._undrafted: deque[Shipment] = deque()
        self._seal_bytes = self._records = 0
        short = (
            peer.name
            if len(peer.name) < 50
            else f"{peer.name[:40]}.{short_hash(peer.name.encode()).hex()[:16]}"
        )
        since = time.time() - limits.NEWCOMER_BACKLOG
        self.cursor = Cursor(
            worker.site,
            parse_subscription(peer.send.text),
            since,
            name=f"nntp.{short}",
            with_bodies=False,
            on_gap=lambda detail, count: self._report(Reason.GAP, f"feeding {peer.name}: {detail}", count),
            on_unsaved=lambda error: self._report(
                Reason.DISK, f"cannot save the place of {peer.name}: {error.strerror}", 1
            ),
        )

    @property
    def lag(self) -> float:
        """How long the oldest product that has not been dealt with has been here."""
        record = self._exports.bodies.log.seek((self.cursor.held_at or self.cursor.place).position)
        return max(0.0, time.time() - record.received) if record else 0.0

    @property
    def is_full(self) -> bool:
        return (
            len(self.unanswered) >= limits.NNTP_WINDOW
            or len(self._open) >= limits.NNTP_WINDOW_BUNDLES
            or self._seal_bytes >= limits.NNTP_WINDOW_SEAL_BYTES
        )

    def more(self) -> list[Draft]:
        """Some articles that have not been offered yet."""
        self._records = 0
        if not self._undrafted and not self.is_full:
            self.is_caught_up = not self.cursor.advance(self._take)
        drafts: list[Draft] = []
        while self._undrafted and len(self.unanswered) < limits.NNTP_WINDOW:
            shipment = self._undrafted[0]
            if (number := next(self._open[shipment].unread, None)) is None:
                self._answered(self._undrafted.popleft())
            else:
                drafts += self._draft(shipment, number)
        return drafts

    @property
    def has_more(self) -> bool:
        if self._undrafted:
            return len(self.unanswered) < limits.NNTP_WINDOW
        return not self.is_caught_up and not self.is_full

    def _take(self, record: Record, entry: Entry | None) -> bool:
        self._records += 1
        if entry and (shipment := self._shipment(record, entry)):
            self._open[shipment] = _Open(self.cursor.place, iter(range(len(shipment.slots))))
            self.cursor.held_at = self.cursor.held_at or self.cursor.place
            self._undrafted.append(shipment)
            self._seal_bytes += len(entry.bundle.seal)
            self._records += len(shipment.slots)
        return self._records >= _RECORDS_PER_TURN or self.is_full

    def _shipment(self, record: Record, entry: Entry) -> Shipment | None:
        peer, group = self.peer, entry.bundle.group
        if entry.cached or group not in peer.send or group not in self.read:
            return None
        try:
            shipment = self._exports.shipment(record, entry, peer.max_article)
        except Refusal as refusal:
            self._report(
                refusal.reason, f"{group} is not sent to {peer.name}: {refusal.detail}", entry.counted
            )
            return None
        paths = [str(each or "") for each in entry.bundle.columns.attributes.get(PATH_ATTRIBUTE, [""])]
        if peer.name in shipment.path.split("!")[1:] or all(peer.name in each.split("!") for each in paths):
            return None
        self.herald.note(entry.network, group)
        shipment.groups = list(dict.fromkeys(filter(None, (group, peer.crosspost))))
        return shipment

    def _draft(self, shipment: Shipment, number: int) -> list[Draft]:
        try:
            drafts = [each for each in shipment.drafts(number) if each.message_id not in self.unanswered]
        except Refusal as refusal:
            self._report_unsent(shipment, refusal.detail)
            return []
        self._open[shipment].unanswered += len(drafts)
        self.unanswered.update(draft.message_id for draft in drafts)
        return drafts

    def settle(self, draft: Draft | Notice, outcome: Outcome, words: str) -> None:
        if isinstance(draft, Notice):
            del self.herald.unanswered[draft.message_id]
            if outcome is Outcome.REFUSED:
                detail = f"{self.peer.name} refused a revocation: {words or 'see its news log'}"
                self._report(Reason.DECLINED, detail, 1)
            return
        self.unanswered.remove(draft.message_id)
        if outcome is Outcome.UNREADABLE:
            self._report_unsent(draft.shipment, words)
        elif outcome is Outcome.REFUSED:
            guess = "it may lack the group, or take less than max_article; its news log has the reason"
            name = decode_name(draft.label.name)[:100]
            detail = f"{self.peer.name} refused {name!r} in {draft.label.group}: {words or guess}"
            self._report(Reason.DECLINED, detail, 1)
        self._answered(draft.shipment)

    def _report_unsent(self, shipment: Shipment, cause: str) -> None:
        self._report(
            Reason.GAP, f"an article in {shipment.groups[0]} was not sent to {self.peer.name}: {cause}", 1
        )

    def _answered(self, shipment: Shipment) -> None:
        self._open[shipment].unanswered -= 1
        if not self._open[shipment].unanswered:
            del self._open[shipment]
            self._seal_bytes -= len(shipment.entry.bundle.seal)
            self.cursor.held_at = next((each.before for each in self._open.values()), None)

    def rewind(self) -> None:
        """Forget what was offered on a connection that has ended. It is read, and judged, afresh."""
        self.cursor.rewind()
        self.unanswered, self._open, self._undrafted, self._seal_bytes = set(), {}, deque(), 0
        self.is_caught_up = False

    def close(self) -> None:
        self.cursor.close()
