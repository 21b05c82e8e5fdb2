"""Carrying out a downstream's order: following the queue, and sending what it may have."""

import math
import time
from collections.abc import Iterator
from contextlib import closing

from relay import limits
from relay.errors import Reason, RelayError
from relay.gateways.ldm.connection import Connection
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.headers import clues_to, has_any, info_of
from relay.gateways.ldm.protocol.messages import Info
from relay.gateways.ldm.protocol.sending import Manner, Sender
from relay.gateways.ldm.protocol.serving import Order
from relay.gateways.ldm.standing import LdmStanding
from relay.local.cursor import Cursor
from relay.product import Buffer, Product, encode_name
from relay.queue.entries import Entry
from relay.subscriptions.parsing import parse_subscription
from relay.words import format_time

_CLOCK_SLACK = 60.0  # A product's creation time may be ahead of this site's clock.
_FIRST_PING_WAIT = 0.05
_PING_SPACING = 1.0
_LOOK_INTERVAL = 0.05
_HEADER_BYTES = 200


class Downstream:
    def __init__(self, context: Context, connection: Connection, order: Order, standing: LdmStanding) -> None:
        self._context = context
        self._connection = connection
        self._order = order
        self._standing = standing
        self._feedtype = order.wanted.feedtype
        self._sender = Sender(connection.link, order.manner)
        self._has_resumed = False
        self._unsent = 0
        self._is_news = False
        """Whether the downstream has yet to be told that it has caught up."""
        self._pinged_at = 0.0
        self._looked_at = self._spoke_at = math.inf

    def run(self) -> None:
        """Ends only with an error."""
        self._connection.patience = limits.LDM_SILENCE
        self._connection.flush()
        with closing(self._open_cursor()) as cursor:
            self._resume(cursor)
            self._await_attention()
            self._looked_at = self._spoke_at = time.monotonic()
            while True:
                cursor.refill()
                if cursor.unfinished:
                    self._send_bundle(cursor)
                else:
                    self._idle(cursor)

    def _await_attention(self) -> None:
        """LDM discards whatever it reads along with the reply to its request, however late that reaches it.

        So no product is sent until it has answered a call.
        """
        connection, pause = self._connection, _FIRST_PING_WAIT
        while True:
            self._sender.ping()
            connection.flush()
            again_at = time.monotonic() + pause
            while (left := again_at - time.monotonic()) > 0 and connection.wait(left):
                connection.receive()
                if self._sender.unanswered_null is None:
                    return
            connection.check_silence()
            pause = min(2 * pause, limits.LDM_KEEPALIVE)

    def _open_cursor(self) -> Cursor:
        return Cursor(
            self._context.site,
            parse_subscription("*"),
            self._order.wanted.start - _CLOCK_SLACK,
            with_bodies=self._order.manner is not Manner.NOTICES,
            admits=self._admits,
            on_gap=lambda detail, count: self._report(Reason.GAP, detail, count),
        )

    def _admits(self, entry: Entry) -> bool:
        if time.monotonic() > self._looked_at + _LOOK_INTERVAL:
            self._look_up()  # It may take long to pass over what the downstream does not want.
        return self._context.exports(entry) and has_any(entry, self._feedtype)

    def _resume(self, cursor: Cursor) -> None:
        if not (signature := self._order.wanted.after):
            return

        def is_last(product: Product) -> bool:
            info = info_of(product)
            return info.signature == signature and self._is_granted(product, info)

        self._has_resumed = cursor.skip_past(clues_to(signature), is_last)
        if not self._has_resumed and cursor.starts_late:
            detail = "the last product that it had is not in the queue, nor perhaps some that followed"
            self._report(Reason.GAP, detail)

    def _is_granted(self, product: Product, info: Info) -> bool:
        """A name that had to be changed must pass as it was too, or it could slip by an ALLOW's patterns."""
        admits, name = self._order.admits, encode_name(product.name)
        return admits(info.feedtype, info.identifier) and (
            name == info.identifier or admits(info.feedtype, name)
        )

    def _send_bundle(self, cursor: Cursor) -> None:
        self._standing.lag = max(0.0, time.time() - cursor.unfinished[0].received)
        for product in cursor.unfinished:
            info = info_of(product)
            if self._is_granted(product, info) and self._can_send(product):
                self._send(product, info)
        cursor.unfinished.clear()
        if self._unsent >= limits.CHUNK_BYTES or time.monotonic() > self._looked_at + _LOOK_INTERVAL:
            self._look_up()

    def _can_send(self, product: Product) -> bool:
        wanted = self._order.wanted
        if product.created < wanted.start:
            if self._has_resumed:
                why = f"it asked for nothing made before {format_time(wanted.start)}"
                self._report(Reason.TOO_OLD, f"{product.name!r} was not sent: {why}")
        elif product.created > wanted.end:
            pass
        elif product.on_demand:
            self._report(Reason.GAP, f"{product.name!r} was not sent: this site takes only its notice")
        elif product.size > limits.LDM_PRODUCT_BYTES:
            self._report(Reason.TOO_BIG, f"{product.name!r} was not sent: LDM takes less than 4 GiB")
        else:
            return True
        return False

    def _send(self, product: Product, info: Info) -> None:
        self._is_news = True
        self._unsent += info.size + _HEADER_BYTES
        if info.size <= limits.CHUNK_BYTES and self._sender.manner is Manner.OUTRIGHT:
            self._sender.send_whole(info, next(product.chunks()))
        else:
            self._connection.carry_out(self._sender, self._sender.send(info, self._chunks(product)))

    def _chunks(self, product: Product) -> Iterator[Buffer]:
        """Half a product cannot be taken back, so the connection ends. The downstream then resumes."""
        try:
            yield from product.chunks()
        except RelayError:
            self._report(Reason.GAP, f"{product.name!r} left the queue while it was being sent")
            raise

    def _idle(self, cursor: Cursor) -> None:
        self._standing.lag = 0.0
        if self._is_news and time.monotonic() > self._pinged_at + _PING_SPACING and self._ping():
            self._is_news = False
        self._look_up()
        descriptor, timeout = cursor.idle()
        self._connection.wait(timeout, descriptor)

    def _look_up(self) -> None:
        """Send what has gathered, read any replies, and keep the connection alive."""
        connection, now = self._connection, time.monotonic()
        if self._unsent:
            # A reply can be stuck behind products, and taking those shows life as well.
            self._spoke_at = connection.heard_at = now
        elif now > self._spoke_at + limits.LDM_KEEPALIVE:
            self._ping()
        connection.flush(reading=True)
        if not connection.receive() and self._sender.unanswered_null is not None and not self._unsent:
            connection.check_silence()
        self._unsent, self._looked_at = 0, now

    def _ping(self) -> bool:
        if is_free := self._sender.unanswered_null is None:
            self._sender.ping()
            self._pinged_at = self._spoke_at = self._connection.heard_at = time.monotonic()
        return is_free

    def _report(self, reason: Reason, detail: str, count: int = 1) -> None:
        self._context.report(reason, f"for {self._standing.name}: {detail}", count)
