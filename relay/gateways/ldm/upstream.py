"""Keeping one REQUEST fed, in a thread of its own."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple, Protocol

from relay import limits
from relay.backoff import Backoff
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.ldm.connection import Connection, describe
from relay.gateways.ldm.marks import Mark
from relay.gateways.ldm.protocol.messages import Info, ProductClass, Selection, Spec
from relay.gateways.ldm.protocol.receiving import Body, Receiver, Requester, Sink
from relay.gateways.ldm.recent import Recent
from relay.gateways.ldm.standing import LdmStanding
from relay.gateways.ldm.switching import Score
from relay.latch import Latch
from relay.product import decode_name
from relay.reports import Report, log
from relay.words import format_address, format_time, printable

_FIRST_REDIAL = 0.2


class Taker(Protocol):
    """Where a feed's products go. See `Intake`."""

    @property
    def is_broken(self) -> bool: ...

    def wants(self, info: Info) -> bool: ...

    def open_body(self, size: int) -> BinaryIO: ...

    def take(self, info: Info, body: Body, upstream: bytes) -> None: ...

    def dispatch(self, age: float = 0.0) -> int: ...

    def settle(self, mark: int) -> None: ...

    def note_pause(self) -> None:
        """The upstream has sent all that it has for now."""


class Source(NamedTuple):
    host: str
    port: int
    specs: tuple[Spec, ...]

    def __str__(self) -> str:
        return f"{format_address(self.host, self.port)} {ProductClass(self.specs)}"


class Family:
    """The feeds that ask for the same. With one taker, one's mark covers what it left to the others."""

    def __init__(self, new_taker: Callable[[], Taker]) -> None:
        self.members: list[Upstream] = []
        self._new_taker = new_taker
        self._current: tuple[Taker, Recent] | None = None
        self._lock = threading.Lock()

    def taker(self) -> tuple[Taker, Recent]:
        """With the signatures of what it has taken."""
        with self._lock:
            if not self._current or self._current[0].is_broken:
                self._current = self._new_taker(), Recent()
            return self._current


class Upstream(threading.Thread):
    def __init__(self, source: Source, family: Family, mark: Mark, latency: float, report: Report) -> None:
        super().__init__(name=str(source), daemon=True)
        self.source = source
        self.family = family
        self.mark = mark
        """It moves only past what the taker has settled."""
        self.latency = latency
        self.report = report
        self.primary = not family.members
        self.standing = LdmStanding(source.host, format_address(source.host, source.port), self._role())
        self.was_granted = False
        self._stopping = Latch()
        family.members = [*family.members, self]

    def stop(self) -> None:
        self._stopping.set()
        self.family.members = [each for each in self.family.members if each is not self]
        if connection := self.standing.connection:
            connection.interrupt()

    def run(self) -> None:
        backoff = Backoff(_FIRST_REDIAL, limits.LDM_REDIAL_WAIT)
        while not self._stopping.is_set():
            try:
                self._connect()
                self.primary = not self.primary
                self.standing.role = self._role()
            except (OSError, RelayError) as error:
                if self._stopping.is_set():
                    return
                self.on_failure(error)
                longest = limits.LDM_REFUSED_REDIAL_WAIT if self.standing.state == "refused" else None
                self._stopping.wait(backoff.next_pause(longest))

    def on_failure(self, error: Exception) -> None:
        problem = printable(describe(error))
        if isinstance(error, Refusal):
            self.report(error.reason, f"{self.source}: {problem}", 1)
        elif problem != self.standing.problem:
            log.warning("No feed from %s: %s", printable(str(self.source)), problem)
        is_refusal = isinstance(error, Refusal) and error.reason is not Reason.SILENT
        self.standing.become("refused" if is_refusal and self.standing.state != "up" else "down", problem)

    def _role(self) -> str:
        return "upstream" if self.primary else "alternate upstream"

    def _connect(self) -> None:
        """Returns when it is time to switch between primary and alternate."""
        feed = Feed(self)
        with (
            closing(Connection.dial(self.source.host, self.source.port)) as connection,
            closing(Receiver(connection.link, feed)) as receiver,
        ):
            self.standing.use(connection)
            wanted = ProductClass(self.source.specs, self.mark.start, after=self.mark.before)
            requester = Requester(connection.link, wanted, receiver, primary=self.primary)
            try:
                connection.converse(until=lambda: requester.is_granted or self._stopping.is_set())
                if not self._stopping.is_set():
                    self._note_granted(requester.asked)
                    feed.follow(connection)
            finally:
                with suppress(RelayError):
                    feed.finish()

    def _note_granted(self, granted: ProductClass) -> None:
        self.was_granted = True
        narrowed = None if granted.specs == self.source.specs else printable(f"it grants only {granted}")
        self.standing.become("up", narrowed)
        role = "primary" if self.primary else "alternate"
        log.info("Fed by %s, as %s%s", printable(str(self.source)), role, f": {narrowed}" if narrowed else "")


class Feed(Sink):
    """One connection's products, and how far they are safe."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._host = upstream.source.host.encode()
        self._selection = Selection(upstream.source.specs)
        self._taker, self._recent = upstream.family.taker()
        self._score = Score(time.monotonic())
        self._previous = self._awaited = upstream.mark.signature
        # The last product of a quiet feed may have left the upstream's queue long before the link broke.
        self._is_in_doubt = time.time() > upstream.mark.idle_at + limits.LDM_LEAST_QUEUE
        self._idle_at = 0.0
        """When the upstream last said that it had no more, unless it has sent more since."""
        self._last: tuple[Info, bytes | None] | None = None
        self._unsettled: tuple[int, tuple[Info, bytes | None]] | None = None

    def wants(self, info: Info) -> bool:
        self._idle_at = 0.0
        if self._awaited and self._is_overlap(info):
            return False
        if info.signature in self._recent:
            self._score.duplicates += 1
        elif not self._selection.matches(info.feedtype, info.identifier):
            detail = f"{self._upstream.source} sent {decode_name(info.identifier)!r}, which was not requested"
            self._upstream.report(Reason.NO_RIGHT, detail, 1)
        elif self._taker.wants(info):
            return True
        self._note_dealt_with(info)
        return False

    def _is_overlap(self, first: Info) -> bool:
        awaited, self._awaited = self._awaited, None
        if first.signature != awaited and self._is_in_doubt:
            detail = (
                f"{self._upstream.source} no longer has the last product that it sent, so others may be lost"
            )
            self._upstream.report(Reason.GAP, f"{detail}, up to {format_time(max(0, first.created))}", 1)
        return first.signature == awaited

    def _note_dealt_with(self, info: Info) -> None:
        self._last, self._previous = (info, self._previous), info.signature

    def open_body(self, size: int) -> BinaryIO:
        return self._taker.open_body(size)

    def take(self, info: Info, body: Body) -> None:
        self._taker.take(info, body, self._host)
        if len(self._upstream.family.members) > 1:
            self._recent.add(info.signature)
        self._score.new += 1
        self._note_dealt_with(info)

    def pause(self) -> None:
        self._idle_at = time.time()
        self._taker.note_pause()

    def follow(self, connection: Connection) -> None:
        connection.patience = limits.LDM_SILENCE
        for _ in connection.pour(self._taker.dispatch):
            self._checkpoint()
            if self._should_switch(time.monotonic()):
                return

    def finish(self) -> None:
        self._checkpoint()
        self._checkpoint()

    def _checkpoint(self) -> None:
        """What was dispatched by the previous checkpoint is on disk by now, so this seldom has to wait."""
        upstream, now = self._upstream, time.time()
        if self._unsettled:
            self._taker.settle(self._unsettled[0])
            upstream.mark = upstream.mark.after(*self._unsettled[1], now, upstream.latency)
            self._unsettled = None
        if last := self._last:
            self._unsettled, self._last = (self._taker.dispatch(), last), None
            upstream.standing.lag = max(0.0, now - last[0].created)
        elif self._idle_at and not (self._awaited and self._is_in_doubt):
            upstream.mark = upstream.mark._replace(idle_at=self._idle_at - self._idle_at % limits.MINUTE)

    def _should_switch(self, now: float) -> bool:
        rivals = [each for each in self._upstream.family.members if each is not self._upstream]
        working = any(each.primary and each.standing.state in ("up", "dialling") for each in rivals)
        return self._score.should_switch(
            now, primary=self._upstream.primary, rivals=len(rivals), rivals_are_down=not working
        )
