"""Feeding jobs to one child, and knowing which of them it has dealt with."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from relay import limits
from relay.errors import RelayError
from relay.pqact import caller
from relay.pqact.actions import Command
from relay.pqact.children import Child, staged
from relay.pqact.jobs import Failure, Job
from relay.product import Buffer
from relay.words import format_duration

_SHORTEST_LOOK, _LONGEST_LOOK = 0.001, 0.25
_PIECES_PER_TURN = 32


class Feeder:
    """A job is not done while it lies in the pipe, so a decoder that dies loses only what it has read."""

    def __init__(self, action: Command, first: Job, environment: dict[str, str], now: float) -> None:
        self.child = Child(
            action.command(first),
            first.step.directory,
            environment,
            answers=action.acknowledges,
            whole_input=staged(action.input(first), first.product.size) if action.is_last(first) else None,
        )
        self.name = first.args[0]
        self.rule = first.step.rule
        self.taken: deque[Job] = deque()
        self.active_at = now
        self.is_spent = False
        """It has taken its last job."""
        self.credit = 0.0
        """For how long the other rules may still wait for it, rather than copy its jobs to the backlog.
        Each byte that it takes earns what copying that would have cost."""
        self._earn(first.product.size + limits.PIPE_BYTES)
        self._action = action
        self._ends: list[int] = []
        self._offset = self._consumed = self._finished_at = 0
        self._unwritten = memoryview(b"")
        self._rest: Iterator[Buffer] | None = None
        self._broken = False
        self._complaint = b""

    def feed(self, waiting: deque[Job], now: float) -> None:
        before = self.child.written
        if not self.taken:
            self.active_at = now
        if not (self.child.is_open or self.is_spent):  # It was started with its only job.
            self.taken.append(waiting.popleft())
            self.is_spent = True
        for _ in range(_PIECES_PER_TURN):
            if self._broken or not (self._unwritten or self._fill(waiting)):
                break
            try:
                self._unwritten = self._unwritten[self.child.write(self._unwritten) :]
            except BrokenPipeError:
                self._broken = True
            if self._unwritten:
                break
        if self.is_spent and not self.is_writing:
            self.child.close_input()
        self._earn(self.child.written - before)

    def _earn(self, size: int) -> None:
        self.credit = min(self.credit + size / limits.BACKLOG_RATE, limits.DECODER_COURTESY)

    @property
    def is_writing(self) -> bool:
        return bool(self._unwritten or self._rest) and not self._broken

    def _fill(self, waiting: deque[Job]) -> bool:
        pieces: list[Buffer] = []
        action, taken, rest, offset = self._action, self.taken, self._rest, self._offset
        full, step, room = offset + limits.CHUNK_BYTES, None, limits.PIPE_PRODUCTS - len(taken)
        overfull = full + limits.CHUNK_BYTES
        while offset < full:
            if not rest:
                if not (waiting and room) or self.is_spent:
                    break
                taken.append(job := waiting.popleft())
                room -= 1
                if job.step is not step:
                    step, self.is_spent, unchanged = job.step, action.is_last(job), action.is_raw(job.step)
                rest = job.product.chunks() if unchanged else iter(action.input(job))
            for piece in rest:
                pieces.append(piece)
                offset += len(piece)
                if offset > overfull:
                    break
            else:
                rest = None
                self._ends.append(offset)
        self._rest, self._offset = rest, offset
        self._unwritten = memoryview(b"".join(pieces))
        return bool(self._unwritten)

    def collect(self, now: float) -> list[Job]:
        """The jobs that have been done since it was last asked."""
        if not self.child.is_open:
            return self._pop(len(self.taken) if self.child.status == 0 else 0)
        if (consumed := self.child.consumed()) > self._consumed:
            self._consumed, self.active_at = consumed, now
        if not self._action.acknowledges:
            return self._pop(min(self._count_through(consumed), len(self.taken) - self.is_spent))
        answers = self.child.answers()
        complaint = answers if self._complaint else answers.lstrip(caller.DONE)
        self._complaint += complaint
        return self._pop(len(answers) - len(complaint))

    def _count_through(self, offset: int) -> int:
        return bisect_right(self._ends, offset)

    def _pop(self, count: int) -> list[Job]:
        if ends := self._ends[:count]:
            self._finished_at = ends[-1]
            del self._ends[:count]
        return [self.taken.popleft() for _ in range(count)]

    def check(self, now: float, *, ended: bool) -> None:
        """Raises Failure if the first job that it holds will never be done."""
        if not self.taken:
            return
        if ended:
            unread = self.child.is_open and not self._action.acknowledges
            ending = self._complaint.decode(errors="replace") or self.child.ending
            raise Failure(
                f"{self.name} {ending}{' before reading it all' * unread}. See its output in the log."
            )
        reading = self.child.is_open and not self._action.acknowledges
        patience = limits.DECODER_STALL if reading else limits.COMMAND_TIME
        if now > self.active_at + patience:
            raise Failure(
                f"{self.name} was stuck for {format_duration(patience)}, and was killed. Run it by hand."
            )

    def events(self) -> Iterable[tuple[int, int]]:
        return self.child.events(writing=self.is_writing)

    def patience(self, now: float) -> float:
        """How long until it needs a look. Nothing signals that a pipe has been emptied."""
        if not self.child.is_open:
            return _LONGEST_LOOK
        return min(max((now - self.active_at) / 2, _SHORTEST_LOOK), _LONGEST_LOOK)

    def let_go(self, now: float) -> list[Job]:
        """Leave the child to finish the job that it has begun, and return those that count as done."""
        done = self.collect(now)
        if not self.child.is_open:
            return done + self._pop(len(self.taken) if self.child.status is None else 0)
        if self.child.status is not None or self._broken:
            return done
        unread = self.child.take_back()
        consumed = self.child.written
        done += self._pop(self._count_through(consumed))
        if self.taken and (consumed > self._finished_at or (self.is_spent and len(self.taken) == 1)):
            rest = unread + self._unwritten
            pieces = [rest[: self._ends[0] - consumed]] if self._ends else chain([rest], self._rest or ())
            try:
                self.child.hand_over(pieces)
                done += self._pop(1)
            except OSError, RelayError:
                self.child.kill()  # Or it would take the end of its input for the end of the product.
        return done
