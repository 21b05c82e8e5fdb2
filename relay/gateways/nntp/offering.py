"""Feeding a news server over one connection, by streaming or by IHAVE. Bytes and time in, bytes out."""

from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Protocol

from relay import limits
from relay.errors import Reason, Refusal
from relay.gateways.nntp.setup import Peer
from relay.gateways.nntp.wire import END, Splitter
from relay.words import printable

_BURST_BYTES = 256 * 1024


class Offer(Protocol):
    @property
    def message_id(self) -> bytes: ...

    def head(self) -> bytes: ...

    def body(self) -> bytes: ...


class Outcome(Enum):
    TAKEN = auto()
    KNOWN = auto()
    REFUSED = auto()
    UNREADABLE = auto()


class _Step(Enum):
    WANTED = auto()
    LATER = auto()


_ANSWERS: dict[bytes, dict[bytes, Outcome | _Step]] = {
    b"CHECK": {b"238": _Step.WANTED, b"431": _Step.LATER, b"438": Outcome.KNOWN},
    b"TAKETHIS": {b"239": Outcome.TAKEN, b"439": Outcome.REFUSED},
    b"IHAVE": {b"335": _Step.WANTED, b"436": _Step.LATER, b"435": Outcome.KNOWN},
    b"": {b"235": Outcome.TAKEN, b"436": _Step.LATER, b"437": Outcome.REFUSED},
}


class Offering[T: Offer]:
    def __init__(self, peer: Peer, settle: Callable[[T, Outcome, str], None]) -> None:
        """`settle` is told of each offer once, when its fate is final, with the peer's words."""
        self.is_open = False
        self.unoffered: deque[T] = deque()
        self._peer = peer
        self._settle = settle
        self._splitter = Splitter()
        self._streams = False
        self._greeting: Callable[[bytes], bool] = self._on_banner
        self._commands: list[bytes] = []
        self._wanted: deque[T] = deque()
        self._promised: list[bytes] | None = None
        """The text of what IHAVE offered. Once the peer wants it, the offer cannot be taken back."""
        self._asked: deque[tuple[bytes, T]] = deque()
        self._postponed: deque[tuple[float, T]] = deque()
        self._heard_at = 0.0
        self._is_probing = False

    @property
    def awaits_answer(self) -> bool:
        return bool(self._asked) or self._is_probing or not self.is_open

    def receive(self, data: bytes, now: float) -> None:
        self._splitter.add(data)
        self._heard_at = now
        while (line := self._splitter.line()) is not None:
            if not (self._on_answer(line, now) if self.is_open else self._greeting(line[:3])):
                raise self._unexpected(line)

    def _unexpected(self, line: bytes) -> Refusal:
        words = self._words(line)
        if line[:2] in (b"48", b"50"):
            return Refusal(
                Reason.NO_RIGHT, f"it says {words!r}; check this site's entry in its incoming.conf"
            )
        return Refusal(Reason.LEAVING if line[:3] == b"400" else Reason.MALFORMED, f"it says {words!r}")

    def _words(self, line: bytes) -> str:
        text = line.decode(errors="replace")
        return printable(text.replace(self._peer.password, "...") if self._peer.password else text)[:200]

    def _say(self, command: str, then: Callable[[bytes], bool]) -> bool:
        self._commands.append(command.encode() + b"\r\n")
        self._greeting = then
        return True

    def _on_banner(self, code: bytes) -> bool:
        if code not in (b"200", b"201"):
            return False
        return (
            self._say(f"AUTHINFO USER {self._peer.user}", self._on_login)
            if self._peer.password
            else self._begin()
        )

    def _on_login(self, code: bytes) -> bool:
        if code == b"381":
            return self._say(
                f"AUTHINFO PASS {self._peer.password}", lambda code: code == b"281" and self._begin()
            )
        # INN says 502 if it knows this site by its address alone.
        return code in (b"281", b"502") and self._begin()

    def _begin(self) -> bool:
        return self._say("MODE STREAM", self._on_mode) if self._peer.streaming else self._on_mode(b"")

    def _on_mode(self, code: bytes) -> bool:
        self._streams, self.is_open = code == b"203", code not in (b"400", b"480")
        return self.is_open

    def _on_answer(self, line: bytes, now: float) -> bool:
        if self._is_probing:
            self._is_probing = False
            return line[:3] != b"400"
        if not self._asked:
            return False
        command, offer = self._asked.popleft()
        answer = _ANSWERS[command].get(line[:3])
        if answer is None or (self._streams and not line.startswith(offer.message_id, 4)):
            return False
        if answer is _Step.WANTED:
            self._wanted.append(offer)
        elif isinstance(answer, _Step):
            self._postponed.append((now + limits.NNTP_RETRY_WAIT, offer))
        else:
            self._settle(
                offer, answer, self._words(line) if answer is Outcome.REFUSED and not command else ""
            )
        return True

    def take(self, now: float) -> bytes:
        """What to send next. Empty if there is nothing for now."""
        due = []
        while self._postponed and self._postponed[0][0] <= now:
            due.append(self._postponed.popleft()[1])
        self.unoffered.extendleft(reversed(due))
        pieces, self._commands = self._commands, []
        if self.is_open and not self._is_probing:
            pieces += self._stream() if self._streams else self._take_turn()
        if not self.awaits_answer and now > self._heard_at + limits.NNTP_KEEPALIVE:
            # Every server answers this in one line, whereas INN hangs up after some that it does not know.
            pieces.append(b"MODE STREAM\r\n")
            self._is_probing = True
        return b"".join(pieces)

    def _stream(self) -> Iterator[bytes]:
        room = _BURST_BYTES
        while self._wanted and room > 0:
            if (text := self._text(offer := self._wanted.popleft())) is not None:
                room -= sum(map(len, text))
                yield self._ask(b"TAKETHIS", offer)
                yield from text
        while self.unoffered:
            yield self._ask(b"CHECK", self.unoffered.popleft())

    def _take_turn(self) -> Iterator[bytes]:
        if self._wanted:
            self._asked.append((b"", self._wanted.popleft()))
            yield from self._promised or ()
        while self.unoffered and not self._asked:
            self._promised = self._text(offer := self.unoffered.popleft())
            if self._promised:
                yield self._ask(b"IHAVE", offer)

    def _ask(self, command: bytes, offer: T) -> bytes:
        self._asked.append((command, offer))
        return b"%b %b\r\n" % (command, offer.message_id)

    def _text(self, offer: T) -> list[bytes] | None:
        try:
            return [offer.head(), b"\r\n", offer.body(), END]
        except Refusal as refusal:
            self._settle(offer, Outcome.UNREADABLE, refusal.detail)
            return None
