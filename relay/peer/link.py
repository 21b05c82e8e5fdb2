"""One connection to a peer: its state, its frames in both directions, credit and round trip."""

import math
from collections.abc import Callable

from relay import limits
from relay.errors import Reason, Refusal
from relay.peer.clock import Clock
from relay.peer.messages import (
    CHANNELS,
    EXPECTED,
    AboutNumbers,
    Chunk,
    Credit,
    Frame,
    Message,
    Part,
    Ping,
    Pong,
    Push,
    State,
    Subscribe,
    bounds_of,
)
from relay.product import Buffer
from relay.queue.entries import StreamKey
from relay.ranges import Ranges
from relay.subscriptions.patterns import Reach
from relay.subscriptions.subscription import Subscription, Terms
from relay.trust.passes import Pass

_OPEN = State.WITH_SITE, State.WITH_READER
_UNPROVED = State.ACCEPTED, State.WELCOMED, State.VISITED


class Link:
    peer: Pass
    """Known once the handshake has got that far."""

    def __init__(self, clock: Clock, address: str, *, dialled: bool) -> None:
        self.address = address
        self.dialled = dialled
        self.state = State.DIALLED if dialled else State.ACCEPTED
        self.label = address
        self.wake: Callable[[], None] = lambda: None
        """Tells the driver that there are frames to take, or that the link has closed."""
        self.expects = b""
        """In the handshake: the key in the listener's certificate, or the challenge for the dialler."""
        self.site = self.instance = b""
        self.subscription: Subscription | None = None
        self.notes: list[str] = []
        self.round_trip = 0.0
        self.answered_until = clock.now
        """All that the peer had sent when it heard what was said at this time has arrived."""
        self.clock_offset = 0.0
        self.opened_at = self.heard_at = self.data_at = self.pinged_at = clock.now
        self.data_sent = self.data_received = self.credit = 0
        self.wire_sent = self.wire_received = 0
        self.delivered_at = -math.inf
        """When it was last the first to bring a bundle, and how old that was."""
        self.delivery_lag = 0.0
        self._clock = clock
        self._granted = 0
        self._control: list[Frame] = []
        self._control_weight = 0
        self._parts: list[list[Buffer]] = [[] for _ in range(CHANNELS)]
        self._part_bytes = [0] * CHANNELS

    @property
    def is_open(self) -> bool:
        return self.state in _OPEN

    @property
    def is_site(self) -> bool:
        return self.state is State.WITH_SITE

    @property
    def is_quiet(self) -> bool:
        """It has missed a heartbeat, and is not to be relied on."""
        return self.heard_at < self._clock.now - 1.5 * limits.HEARTBEAT

    @property
    def is_backed_up(self) -> bool:
        return self._control_weight > limits.UNSENT_FRAMES

    @property
    def frame_limit(self) -> int:
        return limits.HANDSHAKE_FRAME_BYTES if self.state in _UNPROVED else limits.FRAME_BYTES

    def terms(self, group: str) -> Terms | None:
        """How the peer wants a group, if it does and may."""
        terms = self.subscription.terms(group) if self.subscription else None
        return terms if terms and self.peer.may_read(group) else None

    @property
    def carried(self) -> Reach | None:
        return (self.subscription.unfiltered_groups, *self.peer.read) if self.subscription else None

    def supplies(self, key: StreamKey) -> bool:
        """Whether the peer can be expected to have all of a stream."""
        terms = self.terms(key[1])
        return self.peer.site == key[0] or bool(terms and terms.unfiltered)

    def send(self, message: Message, weight: int = 1) -> None:
        """Control messages go ahead of all data, and need no credit. A long one weighs as several."""
        if self.state is not State.CLOSED:
            self._control.append(Frame(message))
            self._control_weight += weight
            if type(message) is Subscribe:
                self.notes = []  # They were about the last one.
            self.wake()

    def push(self, frame: Frame) -> None:
        """Data that keeps its place among the control messages, so that no mark overtakes it."""
        self._control.append(frame)
        self.data_sent += frame.cost
        self.wake()

    def send_numbers(self, kind: type[AboutNumbers], key: StreamKey, numbers: Ranges) -> None:
        for bounds in bounds_of(numbers):
            self.send(kind(*key, bounds), 1 + len(bounds) // 8)

    def take_control(self) -> list[Frame]:
        frames, self._control, self._control_weight = self._control, [], 0
        return frames

    def admit(self, frame: Frame) -> Frame | None:
        """Check a frame against the link's state and credit, and join it to its earlier parts."""
        message = frame.message
        if type(message) not in EXPECTED[self.state]:
            raise Refusal(Reason.MALFORMED, f"it sent {type(message).__name__} out of turn")
        if self.is_backed_up:
            raise Refusal(Reason.OVER_LIMIT, "it does not read what it is sent")
        self.heard_at = self._clock.now
        if not isinstance(message, (Push, Chunk, Part)) or (type(message) is Push and message.early):
            return frame
        if self.data_received >= self._granted:
            raise Refusal(Reason.OVER_LIMIT, "it sent data without credit")
        self.data_received += frame.cost
        self.data_at = self.heard_at
        channel = message.channel
        if type(message) is not Part and not self._parts[channel]:
            return frame
        self._parts[channel].append(frame.body)
        self._part_bytes[channel] += max(len(frame.body), limits.KIB)
        if self._part_bytes[channel] > limits.FRAME_BYTES:
            raise Refusal(Reason.OVER_LIMIT, "it sent a frame in too many parts")
        if type(message) is Part:
            return None
        body = b"".join(self._parts[channel])
        self._parts[channel], self._part_bytes[channel] = [], 0
        return Frame(message, body)

    def grant_credit(self) -> None:
        if self._granted - self.data_received < limits.CREDIT_BYTES * 3 // 4:
            self._granted = self.data_received + limits.CREDIT_BYTES
            self.send(Credit(self._granted))

    def on_credit(self, message: Credit) -> None:
        self.credit = message.limit
        self.wake()

    def on_ping(self, message: Ping) -> None:
        self.pinged_at = self._clock.now
        self.send(Pong(message.sent, self._clock.wall))

    def on_pong(self, message: Pong) -> None:
        sample = self._clock.now - message.sent
        if sample >= 0:
            self.answered_until = message.sent
        if 0 <= sample < limits.SILENCE:
            # Queues only ever add delay, so low samples are believed at once and high ones slowly.
            self.round_trip = min(sample, 0.9 * (self.round_trip or sample) + 0.1 * sample)
            offset = message.wall - (self._clock.wall - sample / 2)
            # An answer that waited in a queue misleads by up to half of its wait.
            if sample <= 2 * self.round_trip or abs(offset - self.clock_offset) > sample:
                self.clock_offset = offset
