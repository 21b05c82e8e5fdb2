"""The simulator's driver for a link: it carries a node's frames over a pair of pipes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from relay.peer.link import Link
from relay.peer.messages import Frame, State
from relay.peer.node import Node
from sims.network import Host, Internet, Pipe

_LENGTHS_BYTES = 8
_TLS_RECORD_BYTES, _TLS_OVERHEAD = 16_384, 22


class Process(Protocol):
    name: str
    host: Host
    node: Node | None

    def run(self, node: Node, action: Callable[[], object]) -> None: ...


class Wires:
    """What all links of a world share."""

    def __init__(self, internet: Internet, *, decode: bool) -> None:
        self.internet = internet
        self.decode = decode
        """Whether frames are parsed from their bytes, which is slower and checks more."""
        self.bytes_by_message: Counter[str] = Counter()
        self.tap: Callable[[str, str, Frame], Frame | None] | None = None
        """Sees each frame with its sender's and receiver's names, and may change or drop it."""


class End:
    other: End

    def __init__(self, wires: Wires, process: Process, node: Node, link: Link, remote: Host) -> None:
        self.process = process
        self.link = link
        self._wires = wires
        self._timeline = wires.internet.timeline
        self._node = node
        self._pipe = Pipe(wires.internet, process.host, remote)
        self._awake = self._ended = False
        self._run_write = partial(process.run, node, self._write)
        link.wake = self.wake

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._timeline.at(self._pipe.free_at, self._run_write)

    def _write(self) -> None:
        if self._pipe.is_full:
            self._wires.internet.waiting.append(partial(self._timeline.after, 0.001, self._run_write))
            return
        self._awake = False
        if self._ended:
            return
        frames, size, wires = [], 0, self._wires
        for frame in self._node.take(self.link):
            if wires.tap:
                if not (tapped := wires.tap(self.process.name, self.other.process.name, frame)):
                    continue
                frame = tapped
            start = frame.start()
            size += len(start) + len(frame.body)
            wires.bytes_by_message[type(frame.message).__name__] += len(start) + len(frame.body)
            frames.append(Frame.decode(start[_LENGTHS_BYTES:], frame.body) if wires.decode else frame)
        if frames:
            size += (size // _TLS_RECORD_BYTES + 1) * _TLS_OVERHEAD
            self.link.wire_sent += size
            self._pipe.send(size, partial(self.other.arrive, frames))
        if self.link.state is State.CLOSED:
            self.reset()

    def arrive(self, frames: list[Frame]) -> None:
        if self.process.node is self._node:
            self.process.run(self._node, partial(self._read, frames))
        else:
            self.reset()

    def _read(self, frames: list[Frame]) -> None:
        for frame in frames:
            self._node.receive(self.link, frame)
        self._node.grant_credit(self.link)

    def reset(self) -> None:
        if not self._ended:
            self._ended = True
            self._pipe.send(0, self.other.hear_reset)

    def hear_reset(self) -> None:
        self.process.run(self._node, partial(self._node.lost, self.link, "the connection was closed"))
