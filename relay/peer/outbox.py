"""Sharing one link among flows of data: urgent ones first, then those that are keeping up, then backlogs.

Flows of one channel take turns. Long frames go in parts of a few milliseconds each, so that a higher
channel, or a control message, never waits for the whole of one.
"""

from abc import ABC, abstractmethod
from collections import deque
from enum import IntEnum

from relay import limits
from relay.peer.clock import Alarm, Clock
from relay.peer.link import Link
from relay.peer.messages import Frame, Part

_TURN_BYTES = 256 * limits.KIB
_BATCH_SECONDS = 0.004
_SMALLEST_BATCH, _FIRST_BATCH, _LARGEST_BATCH = 16 * limits.KIB, 32 * limits.KIB, limits.MIB
_LEAST_WORK = 2 * limits.KIB  # What a frame counts for in a batch, however small, so that batches end.


class Priority(IntEnum):
    URGENT = 0
    LIVE = 1
    BACKLOG = 2


class Flow(ABC):
    scheduled = False

    @abstractmethod
    def __bool__(self) -> bool:
        """Whether it has more to send."""

    @abstractmethod
    def next(self, channel: int) -> Frame | None:
        """Make progress, which usually gives a frame."""

    @abstractmethod
    def sent(self) -> None:
        """The outcome of `next` has been taken in full."""


class _Channel:
    def __init__(self) -> None:
        self.flows: deque[Flow] = deque()
        self.rest: Frame | None = None
        self.turn_left = _TURN_BYTES


class Outbox:
    def __init__(self, link: Link, clock: Clock) -> None:
        self.rate_cap = 0
        self._link = link
        self._clock = clock
        self._channels = [_Channel() for _ in Priority]
        self._batch = _FIRST_BATCH
        self._filled_at: float | None = None
        """When the last batch was taken, if it was a full one."""
        self._pushed = self._scheduled = 0
        self._capped_until = clock.now
        self._cap_alarm = Alarm(clock, lambda: link.wake())

    def schedule(self, flow: Flow, priority: Priority) -> None:
        if not flow.scheduled:
            flow.scheduled = True
            self._scheduled += 1
            self._channels[priority].flows.append(flow)
            self._link.wake()

    def has_room_for(self, size: int) -> bool:
        """Whether so much would go in the next batch, with nothing ahead of it. Then it needs no flow."""
        is_idle = not (self._scheduled or self.rate_cap)
        return is_idle and self._pushed + size <= self._batch and self._link.data_sent < self._link.credit

    def push(self, frame: Frame) -> None:
        self._pushed += max(frame.cost, _LEAST_WORK)
        self._link.push(frame)

    def take(self) -> list[Frame]:
        frames: list[Frame] = []
        pushed, self._pushed = self._pushed, 0
        if not self._scheduled:
            self._filled_at = None
            return frames
        link, now = self._link, self._clock.now
        self._fit_batch()
        batch = min(self._batch, max(self.rate_cap // 20, 2 * _LEAST_WORK)) if self.rate_cap else self._batch
        room = batch - pushed
        for priority, channel in enumerate(self._channels):
            if priority and channel.flows and now < self._capped_until:
                self._cap_alarm.set(self._capped_until - now)
                break
            while channel.flows and room >= _LEAST_WORK and link.data_sent < link.credit:
                frame = self._next_part(channel, priority, batch)
                room -= max(frame.cost if frame else 0, _LEAST_WORK)
                if frame:
                    frames.append(frame)
                    link.data_sent += frame.cost
        if self.rate_cap:
            spent = sum(frame.cost for frame in frames) / self.rate_cap
            self._capped_until = max(self._capped_until, now - 0.05) + spent
        self._filled_at = now if room < _LEAST_WORK else None
        if room < _LEAST_WORK:
            link.wake()
        return frames

    def _next_part(self, channel: _Channel, priority: int, size: int) -> Frame | None:
        flow = channel.flows[0]
        frame = channel.rest or (flow.next(priority) if flow else None)
        if frame and len(frame.body) > size:
            body = memoryview(frame.body)
            channel.rest = Frame(frame.message, body[size:])
            channel.turn_left -= size
            return Frame(Part(priority), body[:size])
        channel.rest = None
        channel.turn_left -= max(frame.cost if frame else 0, _LEAST_WORK)
        flow.sent()
        if not flow or channel.turn_left <= 0:
            channel.flows.popleft()
            channel.turn_left = _TURN_BYTES
            flow.scheduled = False
            self._scheduled -= 1
            if flow:
                self.schedule(flow, Priority.BACKLOG if priority else Priority.URGENT)
        return frame

    def _fit_batch(self) -> None:
        """Aim at what the link usually takes in one batch's time. A peer that pauses costs only one step."""
        if self._filled_at is not None:
            took = self._clock.now - self._filled_at
            factor = 1.25 if took < _BATCH_SECONDS else max(0.5, _BATCH_SECONDS / took)
            self._batch = min(max(int(self._batch * factor), _SMALLEST_BATCH), _LARGEST_BATCH)
