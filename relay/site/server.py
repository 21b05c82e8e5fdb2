"""The daemon's end of the control socket."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from time import time
from typing import Any

import trio
from msgspec import to_builtins

from relay import limits
from relay.codec.frames import FrameReader, frame_start
from relay.codec.records import pack
from relay.errors import Reason, RelayError
from relay.local import control
from relay.peer.events import Events
from relay.peer.node import Node
from relay.queue.holds import Hold
from relay.site.handover import Handover
from relay.site.intake import Intake, Submissions
from relay.site.pooling import Pooling
from relay.site.workers import Workers


class ControlServer:
    def __init__(
        self,
        intake: Intake,
        nodes: Mapping[bytes, Node],
        workers: Workers,
        pooling: Pooling,
        events: Events,
        run: Callable[[control.Command], Awaitable[Any]],
    ) -> None:
        self.intake = intake
        self.nodes = nodes
        self.workers = workers
        self.pooling = pooling
        self.events = events
        self.run = run
        self.sleepers: dict[_Session, None] = {}
        self.numbers = count()
        self._connections = 0
        intake.queue.on_append = self._wake_sleepers

    def _wake_sleepers(self) -> None:
        while self.sleepers:
            self.sleepers.popitem()[0].reply(control.Done())

    async def serve(self, stream: trio.SocketStream) -> None:
        if self._connections >= limits.CONTROL_CONNECTIONS:
            await self._turn_away(stream)
            return
        session = _Session(self, stream)
        self._connections += 1
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.write)
                await session.read()
                nursery.cancel_scope.cancel()
        finally:
            self._connections -= 1
            session.end()

    async def _turn_away(self, stream: trio.SocketStream) -> None:
        """Hanging up at once would look like a daemon that has stopped. A follower only tries again."""
        cause = f"relayd has {limits.CONTROL_CONNECTIONS:,} programs connected, which is its limit. End some."
        self.intake.queue.report(Reason.FULL, cause, 1)
        reader, refusal = FrameReader(limits.FRAME_BYTES), _framed(control.Failed(cause, Reason.FULL))
        with (
            trio.move_on_after(limits.CONTROL_REFUSAL_WAIT),
            suppress(OSError, RelayError, trio.BrokenResourceError),
        ):
            while received := await stream.socket.recv_into(reader.space):
                for head, _ in reader.filled(received):
                    if not isinstance(control.unpack_request(head), control.Upload | control.Follow):
                        await stream.send_all(refusal)


class _Session:
    def __init__(self, server: ControlServer, stream: trio.SocketStream) -> None:
        self._server = server
        self._queue = server.intake.queue
        self._stream = stream
        self._submissions = Submissions(server.intake, self._queue.report)
        self._handover = Handover(server.nodes)
        self._replies: list[control.Reply] = []
        self._ready = trio.Event()
        self._taken = trio.Event()
        self._hold_key = b""
        self._is_named = False

    def reply(self, reply: control.Reply) -> None:
        self._replies.append(reply)
        self._ready.set()

    async def read(self) -> None:
        reader = FrameReader(limits.FRAME_BYTES)
        with suppress(OSError, RelayError):
            while received := await self._stream.socket.recv_into(reader.space):
                frames = reader.filled(received)
                requests = deque((control.unpack_request(head), body) for head, body in frames)
                while requests:
                    if isinstance(command := requests[0][0], control.Command):
                        await self._until_fewer_replies(1)  # An answer can be long, so those do not pile up.
                        await self._run(command)
                        requests.popleft()
                    else:
                        await self._until_fewer_replies(limits.CONTROL_REPLIES)
                        with self._server.events:
                            while requests and self._takes(*requests[0]):
                                requests.popleft()

    async def _until_fewer_replies(self, count: int) -> None:
        while len(self._replies) >= count:
            self._taken = trio.Event()
            await self._taken.wait()

    async def _run(self, command: control.Command) -> None:
        self._server.events.read_clock()
        with self._replying_to_errors():
            self.reply(control.Done(await self._server.run(command)))

    @contextmanager
    def _replying_to_errors(self) -> Iterator[None]:
        try:
            yield
        except RelayError as error:
            self.reply(control.Failed(str(error)))

    def _takes(self, request: control.Request, body: memoryview) -> bool:
        """Handle a request, unless that would mean waiting."""
        if len(self._replies) >= limits.CONTROL_REPLIES:
            return False
        if isinstance(request, (control.Publish, control.Upload)):
            if reply := self._submissions.take(request, body):
                self.reply(reply)
        elif isinstance(request, control.Follow):
            self._follow(request)
        elif isinstance(request, control.FromGateway):
            self.reply(self._handover.take(request, body))
        elif isinstance(request, control.Duty):
            with self._replying_to_errors():
                self.reply(control.Done(self._server.pooling.answer(self, request)))
        else:
            return False
        return True

    def _follow(self, request: control.Follow) -> None:
        self._is_named = request.name is not None
        if not self._hold_key:
            self._hold_key = f"local {request.name or f'#{next(self._server.numbers)}'}".encode()
        hold = Hold(request.name or "a local program", b"", request.needed)
        if self._is_named:
            self._queue.hold(self._hold_key, hold)
        else:
            self._queue.overflow.add(self._hold_key, hold)
        if request.read is not None and request.read < self._queue.ring.head:
            self.reply(control.Done())
        elif request.read is not None:
            self._server.sleepers[self] = None

    async def write(self) -> None:
        while True:
            await self._ready.wait()
            replies, self._replies, self._ready = self._replies, [], trio.Event()
            self._taken.set()
            if any(map(_claims_disk, replies)):
                replies = await self._synced(replies)
            with suppress(trio.BrokenResourceError):
                await self._stream.send_all(b"".join(map(_framed, replies)))

    async def _synced(self, replies: list[control.Reply]) -> list[control.Reply]:
        try:
            await trio.to_thread.run_sync(self._queue.ring.sync)
        except OSError as error:
            return [control.Failed(f"The site's disk has failed: {error.strerror}.")] * len(replies)
        return replies

    def end(self) -> None:
        self._server.sleepers.pop(self, None)
        self._server.events.read_clock()
        self._server.pooling.part(self)
        hold = self._queue.overflow.holds.get(self._hold_key)
        if hold and not self._server.workers.awaits(self._hold_key):
            hold.until = time() + limits.CONSUMER_GRACE
            self._queue.hold(self._hold_key, hold if self._is_named else None)


def _claims_disk(reply: control.Reply) -> bool:
    return isinstance(reply, control.Published) or (isinstance(reply, control.Fate) and reply.stored)


def _framed(reply: control.Reply) -> bytes:
    try:
        return frame_start(pack(reply), 0)
    except UnicodeEncodeError:
        return frame_start(pack(_as_unicode(to_builtins(reply, builtin_types=(bytes,)))), 0)


def _as_unicode(value: object) -> object:
    """A path in a sentence may have bytes that are not UTF-8, which CBOR's text cannot hold."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_as_unicode(key): _as_unicode(each) for key, each in value.items()}
    return list(map(_as_unicode, value)) if isinstance(value, list | tuple) else value
