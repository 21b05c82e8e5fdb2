"""Products on their way to a broker. A cursor's place is saved only behind what has been acknowledged."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.mqtt.connection import Connection, Letter
from relay.latch import Latch
from relay.local.cursor import Cursor
from relay.local.worker import Worker
from relay.product import Product
from relay.queue.entries import Entry
from relay.reports import Report
from relay.subscriptions.subscription import Subscription
from relay.words import format_size

type Writer = Callable[[Product], Iterable[Letter | None]]
"""Gives a product's letters. During long work it gives None now and then, to let the broker be served."""

_SETTLE_POLL = 0.05
_TURN = 0.02
# Sending these again would change nothing. Any other refusal is waited out.
_FINAL = {0x87: Reason.NO_RIGHT, 0x90: Reason.MALFORMED, 0x95: Reason.TOO_BIG, 0x99: Reason.MALFORMED}


class _Unsettled(Exception):
    """The bridge is stopping with letters that the broker has not acknowledged."""


class _Source:
    def __init__(self, cursor: Cursor, write: Writer, report: Report) -> None:
        self.cursor = cursor
        self._write = write
        self._report = report
        self.letters = self._letters()

    @property
    def has_more(self) -> bool:
        if not self.cursor.unfinished:
            self.cursor.refill()
        return bool(self.cursor.unfinished)

    def _letters(self) -> Iterator[list[Letter]]:
        """Each step works on the next product, and gives all its letters as it takes it off the cursor."""
        while True:
            product, letters = self.cursor.unfinished[0], []
            try:
                for letter in self._write(product):
                    if letter:
                        letters.append(letter)
                    else:
                        yield []
            except Refusal as refusal:
                self._report(refusal.reason, f"{product.group} {product.name!r} {refusal.detail}", 1)
            except RelayError as error:
                self._report(Reason.GAP, f"{product.group} {product.name!r} was not sent: {error}", 1)
            self.cursor.unfinished.popleft()
            yield letters


class Outflow:
    def __init__(self, worker: Worker, report: Report) -> None:
        self.bytes_sent = 0
        self._worker = worker
        self._report = report
        self._sources: deque[_Source] = deque()
        self._waiting: deque[tuple[Letter, float]] = deque()
        self._flying: deque[tuple[Letter, float, int]] = deque()
        """With when each product was received, and its packet's number. Both are in the order of sending."""
        self._weight = self._taken = self._settled = 0
        self._suspects = 0
        """The broker hung up over one of so many letters, which now go one at a time."""
        self._strikes = 0
        """How many connections in a row have ended with the same letter unanswered."""
        self._deferred = False
        self._closing = Latch()

    def follow(
        self, name: str, subscription: Subscription, takes: Callable[[str], bool], write: Writer
    ) -> None:
        def admits(entry: Entry) -> bool:
            if not takes(group := entry.bundle.group):
                return False
            if not (allowed := self._worker.may_export(entry)):
                fix = "Ask for an invitation with --may-export"
                self._report(
                    Reason.NO_RIGHT, f"this site's pass does not let {group} leave. {fix}", len(entry.shown)
                )
            return allowed

        site = self._worker.site
        configured = min(site.config_file.stat().st_mtime, time.time())
        cursor = Cursor(
            site,
            subscription,
            configured,
            name=name,
            sync=self._await_receipts,
            in_background=True,
            admits=admits,
            on_gap=partial(self._report, Reason.GAP),
        )
        self._sources.append(_Source(cursor, write, self._report))

    def _await_receipts(self) -> None:
        taken = self._taken
        while self._settled < taken:
            if self._closing.wait(_SETTLE_POLL) and self._settled < taken:
                raise _Unsettled

    @property
    def is_settled(self) -> bool:
        return self._settled == self._taken

    @property
    def lag(self) -> float:
        times = [queue[0][1] for queue in (self._flying, self._waiting) if queue]
        times += [each.cursor.unfinished[0].received for each in self._sources if each.has_more]
        return max(0.0, time.time() - min(times)) if times else 0.0

    def send(self, connection: Connection) -> list[tuple[int | None, float]]:
        """Fill the broker's window. Return what to wait for, as cursors do."""
        deadline = time.monotonic() + _TURN
        while len(self._flying) < (1 if self._suspects else connection.window):
            if self._waiting:
                self._post(connection, *self._waiting.popleft())
            elif self._weight > limits.MQTT_UNACKNOWLEDGED_BYTES:
                break
            elif time.monotonic() > deadline:
                return [(None, 0.0)]
            elif not self._take():
                return [source.cursor.idle() for source in self._sources]
        return []

    def _take(self) -> bool:
        self._sources.rotate()
        for source in self._sources:
            if source.has_more:
                received = source.cursor.unfinished[0].received
                for letter in next(source.letters):
                    self._waiting.append((letter, received))
                    self._weight += len(letter.payload)
                    self._taken += 1
                return True
        return False

    def _post(self, connection: Connection, letter: Letter, received: float) -> None:
        if (size := letter.size) > connection.packet_bytes:
            limit = format_size(connection.packet_bytes)
            detail = f"{letter.topic} has {format_size(size)}, and the broker takes {limit}. Raise its limit"
            self._report(Reason.TOO_BIG, detail, 1)
            self._flying.append((letter, received, 0))
            self.settle(connection)
        else:
            self._flying.append((letter, received, connection.publish(letter)))
            self.bytes_sent += size

    def settle(self, connection: Connection) -> None:
        """Take the broker's answers in order, so that what is sent again ends on the newest value."""
        while self._flying:
            letter, _, mid = self._flying[0]
            if mid and mid not in connection.receipts:
                return
            if mid and (code := connection.receipts.pop(mid)).is_failure:
                if code.value not in _FINAL:
                    connection.problem = f"It cannot take more for now: {code}. See the broker's log."
                    self._deferred = True
                    return
                self._report(_FINAL[code.value], f"the broker refused {letter.topic}: {code}", 1)
            self._drop_first()

    def _drop_first(self) -> None:
        self._weight -= len(self._flying.popleft()[0].payload)
        self._settled += 1
        self._strikes = 0
        self._suspects = max(0, self._suspects - 1)

    def recall(self, ended: Connection) -> None:
        """What is unacknowledged goes again on the next connection, unless it is what ends them."""
        if self._flying and not self._deferred:
            self._strikes += 1
        reason = _FINAL.get(ended.farewell)
        if len(self._flying) == 1 and (reason or self._strikes >= limits.MQTT_STRIKES):
            detail = f"{self._flying[0][0].topic} was not sent, as the broker hangs up on it. {ended.problem}"
            self._report(reason or Reason.GAP, detail, 1)
            self._drop_first()
        elif reason or self._strikes > 1:
            self._suspects = max(self._suspects, len(self._flying))
        self._deferred = False
        while self._flying:
            self._waiting.appendleft(self._flying.pop()[:2])

    def close(self) -> None:
        self._closing.set()
        while self._sources:
            with suppress(_Unsettled):
                self._sources.pop().cursor.close()
