"""Feeding one peer: dialling it again and again, and driving the protocol over each connection."""

from contextlib import closing
from dataclasses import replace

import trio

from relay import limits
from relay.backoff import Backoff
from relay.errors import Reason, Refusal
from relay.gateways.nntp.backlog import Backlog
from relay.gateways.nntp.offering import Offering, Outcome
from relay.gateways.nntp.outgoing import Draft
from relay.gateways.nntp.revoking import Notice
from relay.gateways.nntp.setup import Peer
from relay.local.standing import Standing
from relay.reports import log
from relay.subscriptions.patterns import Patterns
from relay.words import cause_of, format_address

_FIRST_REDIAL = 0.1
_TICK = 0.25


class Feeder:
    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self.standing = Standing(backlog.peer.name, format_address(*backlog.peer.address), "downstream")
        self.scope = trio.CancelScope()
        self.ended = trio.Event()
        self._backoff = Backoff(_FIRST_REDIAL, limits.NNTP_REDIAL_WAIT)
        self._nudge = trio.CancelScope()
        self._heard_at = 0.0
        self._is_doubted = False
        """A connection has ended with articles unanswered, so a greeting alone proves nothing."""

    def suits(self, peer: Peer, read: Patterns) -> bool:
        """Whether it can go on after a reload."""
        own = self.backlog.peer
        feeding = replace(peer, accept=own.accept, trust=own.trust, connects_from=own.connects_from)
        return (feeding, read) == (own, self.backlog.read)

    async def run(self) -> None:
        with closing(self.backlog), self.scope:
            while True:
                state, problem = await self._attempt()
                self._is_doubted |= bool(self.backlog.unanswered)
                self.backlog.rewind()
                if self.standing.become(state, problem):
                    log.warning("not feeding %s: %s", self.backlog.peer.name, problem)
                await trio.sleep(self._backoff.next_pause())
        self.ended.set()

    async def _attempt(self) -> tuple[str, str]:
        try:
            with trio.fail_after(limits.NNTP_REDIAL_WAIT):
                stream = await trio.open_tcp_stream(*self.backlog.peer.address)
            async with stream:
                return await self._converse(stream)
        except trio.TooSlowError:
            return "down", "it does not answer"
        except OSError as error:
            return "down", cause_of(error)

    async def _converse(self, stream: trio.SocketStream) -> tuple[str, str]:
        offering = Offering[Draft | Notice](self.backlog.peer, self._settle)
        offering.unoffered.extend(self.backlog.herald.unanswered.values())
        self._heard_at, ending = trio.current_time(), ("down", "it closed the connection")
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, stream, offering)
                await self._read(stream, offering)
                nursery.cancel_scope.cancel()
        except* Refusal as errors:
            refusal = errors.exceptions[0]
            assert isinstance(refusal, Refusal)
            ending = "refused" if refusal.reason is Reason.NO_RIGHT else "down", refusal.detail
        except* trio.BrokenResourceError, ConnectionError:
            pass
        return ending

    async def _read(self, stream: trio.SocketStream, offering: Offering[Draft | Notice]) -> None:
        while True:
            with trio.move_on_after(limits.NNTP_ANSWER_WAIT / 4):
                if not (data := await stream.receive_some()):
                    return
                self.standing.bytes_received += len(data)
                self._heard_at = trio.current_time()
                offering.receive(data, self._heard_at)
                if offering.is_open and not self._is_doubted:
                    self._note_progress()
                self._nudge.cancel()
            if offering.awaits_answer and trio.current_time() > self._heard_at + limits.NNTP_ANSWER_WAIT:
                raise Refusal(Reason.SILENT, "it has stopped answering")

    def _settle(self, draft: Draft | Notice, outcome: Outcome, words: str) -> None:
        self.backlog.settle(draft, outcome, words)
        self._is_doubted &= outcome is not Outcome.TAKEN

    def _note_progress(self) -> None:
        self._backoff.reset()
        self._is_doubted = False
        if self.standing.become("up"):
            log.info("feeding %s", self.backlog.peer.name)

    async def _write(self, stream: trio.SocketStream, offering: Offering[Draft | Notice]) -> None:
        while True:
            self._nudge = trio.CancelScope()
            if offering.is_open:
                offering.unoffered.extend(self.backlog.herald.news(trio.current_time()))
                offering.unoffered.extend(self.backlog.more())
            if not offering.awaits_answer:
                self._heard_at = trio.current_time()
            if data := offering.take(trio.current_time()):
                await stream.send_all(data)
                self.standing.bytes_sent += len(data)
            elif offering.is_open and self.backlog.has_more:
                await trio.lowlevel.checkpoint()
            else:
                await self._wait(for_queue=offering.is_open)

    async def _wait(self, *, for_queue: bool) -> None:
        """Until the peer answers, or the queue grows."""
        is_idle = for_queue and self.backlog.is_caught_up and not self.backlog.is_full
        if is_idle and not self.backlog.unanswered:
            self._note_progress()
        descriptor, timeout = self.backlog.cursor.idle() if is_idle else (None, _TICK)
        with self._nudge, trio.move_on_after(timeout):
            if descriptor is None:
                await trio.sleep_forever()
            else:
                await trio.lowlevel.wait_readable(descriptor)
