"""Hosts, and TCP connections between them with delay, bandwidth and loss."""

import math
from collections import deque
from dataclasses import dataclass
from functools import partial
from random import Random

from sims.timeline import Event, Timeline

_EARTH_RADIUS = 6371.0
_KM_PER_SECOND = 200_000 / 1.5  # Light in fibre that is half as long again as the great circle.
_SEGMENT_BYTES = 1448
_WINDOW_BYTES = 6_000_000  # Linux's default ceiling for a receive buffer.


@dataclass(frozen=True)
class Place:
    latitude: float = 0.0
    longitude: float = 0.0
    delay: float = 0.0005
    """From the host to the backbone, one way."""
    rate: float = 125e6
    """Bytes a second in each direction, shared by all of its connections."""
    loss: float = 0.0

    def delay_to(self, other: Place) -> float:
        here, there = math.radians(self.latitude), math.radians(other.latitude)
        across = math.cos(math.radians(self.longitude - other.longitude))
        cosine = math.sin(here) * math.sin(there) + math.cos(here) * math.cos(there) * across
        return _EARTH_RADIUS * math.acos(min(1.0, cosine)) / _KM_PER_SECOND + self.delay + other.delay


class Host:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.outages = 0
        """While it has any, it is frozen or has no power, and answers nothing."""
        self.partitions: set[int] = set()
        self.sending_until = self.receiving_until = 0.0

    def reaches(self, other: Host) -> bool:
        return not other.outages and self.partitions == other.partitions


class Internet:
    def __init__(self, timeline: Timeline, random: Random) -> None:
        self.timeline = timeline
        self.random = random
        self.bytes_sent = 0
        self.waiting: list[Event] = []
        """What an outage or a partition holds up."""

    def changed(self) -> None:
        waiting, self.waiting = self.waiting, []
        for event in waiting:
            self.timeline.after(0, event)


class Pipe:
    """One direction of a connection. What is sent arrives in order, however long it is held up."""

    def __init__(self, internet: Internet, sender: Host, receiver: Host) -> None:
        self.delay = sender.place.delay_to(receiver.place)
        self.free_at = 0.0
        self.held_bytes = 0
        self._internet = internet
        self._timeline = internet.timeline
        self._sender, self._receiver = sender, receiver
        self._loss = sender.place.loss + receiver.place.loss
        window = min(_WINDOW_BYTES, 1.22 * _SEGMENT_BYTES / math.sqrt(self._loss or 1e-12))  # Mathis et al.
        self._rate = min(sender.place.rate, receiver.place.rate, window / max(2 * self.delay, 1e-6))
        self._arrives_at = 0.0
        self._held: deque[tuple[int, Event]] = deque()

    @property
    def is_full(self) -> bool:
        return self.held_bytes > _WINDOW_BYTES

    def send(self, size: int, deliver: Event) -> None:
        now, sender = self._timeline.now, self._sender
        self._internet.bytes_sent += size
        sender.sending_until = max(now, sender.sending_until) + size / sender.place.rate
        self.free_at = max(sender.sending_until, max(now, self.free_at) + size / self._rate)
        arrives_at = self.free_at + self.delay
        if self._loss and self._internet.random.random() > (1 - self._loss) ** (size // _SEGMENT_BYTES + 1):
            arrives_at += 2 * self.delay
        self._arrives_at = max(self._arrives_at + 1e-9, arrives_at)
        self._timeline.at(self._arrives_at, partial(self._arrive, size, deliver))

    def _arrive(self, size: int, deliver: Event) -> None:
        if self._held or not self._sender.reaches(self._receiver):
            if not self._held:
                self._internet.waiting.append(self._release)
            self._held.append((size, deliver))
            self.held_bytes += size
        else:
            self._enter(size, deliver)

    def _enter(self, size: int, deliver: Event) -> None:
        receiver = self._receiver
        earliest = receiver.receiving_until + size / receiver.place.rate + 1e-9
        receiver.receiving_until = max(self._timeline.now, earliest)
        self._timeline.at(receiver.receiving_until, deliver)

    def _release(self) -> None:
        if not self._sender.reaches(self._receiver):
            self._internet.waiting.append(self._release)
            return
        self._receiver.receiving_until = max(self._timeline.now, self._receiver.receiving_until)
        self.held_bytes = 0
        while self._held:
            self._enter(*self._held.popleft())
