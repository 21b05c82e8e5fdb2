"""Carrying one link's frames between its node and its connection."""

from collections.abc import Callable

import trio

from relay.errors import Refusal
from relay.peer.connection import BROKEN, Connection, explain
from relay.peer.events import Events
from relay.peer.link import Link
from relay.peer.messages import Frame, State
from relay.peer.node import Node

FAREWELL_WAIT = 0.5


class Carrier:
    def __init__(self, events: Events, node: Node, link: Link, connection: Connection) -> None:
        self._events, self._node, self._link, self._connection = events, node, link, connection
        self._scope = trio.CancelScope()
        self._has_more = True
        self._has_said_goodbye = False
        self._resting: trio.Event | None = None
        """Setting it wakes the task that writes. None while that is at work."""

    async def run(self, frames: list[Frame], on_open: Callable[[], None]) -> None:
        """Until the link ends. `frames` have been read already."""
        link = self._link
        link.wake = self._wake
        link.wake()  # It may have closed already.
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    with self._events:
                        for frame in frames:
                            self._node.receive(link, frame)
                    while not link.is_open and link.state is not State.CLOSED:
                        await self._read()
                    if link.is_open:
                        on_open()
                    while link.state is not State.CLOSED:
                        await self._read()
                    await self._connection.hear_out()
        finally:
            with self._events:
                self._node.lost(link, "the link was given up")

    async def _read(self) -> None:
        node, link, connection = self._node, self._link, self._connection
        await connection.wait_to_read()
        with self._events:
            try:
                while link.state is not State.CLOSED:
                    for frame in connection.read(link.frame_limit):
                        node.receive(link, frame)
                    if not connection.may_read_on:
                        break
            except Refusal as refusal:
                node.close(link, refusal)
            except BROKEN as error:
                node.lost(link, explain(error))
            node.grant_credit(link)
            link.wire_received = connection.received

    def _wake(self) -> None:
        had_more, self._has_more = self._has_more, True
        if self._link.state is State.CLOSED:
            self._end_soon()
        elif self._resting is not None and self._events.writes is not None:
            if not had_more:
                self._events.writes.append(self._write_at_once)
            return
        self._resume_writing()

    def _resume_writing(self) -> None:
        if self._resting is not None:
            self._resting.set()
            self._resting = None

    def _write_at_once(self) -> None:
        try:
            if self._resting is not None and not self._write_batch():
                self._resume_writing()
        except BROKEN:
            self._resting = None
            self._end_soon()

    def _write_batch(self) -> bool:
        """Say whether the connection took it all."""
        self._has_more, self._has_said_goodbye = False, self._link.state is State.CLOSED
        is_written = self._connection.write(self._node.take(self._link))
        self._link.wire_sent = self._connection.sent
        return is_written

    async def _write(self) -> None:
        try:
            while True:
                await self._connection.finish_writing()
                if self._has_said_goodbye:
                    return self._connection.stop_writing()
                if self._has_more:
                    await self._connection.wait_for_room()
                    self._events.read_clock()
                    self._write_batch()
                else:
                    self._resting = trio.Event()
                    await self._resting.wait()
        except BROKEN:
            self._end_soon()

    def _end_soon(self) -> None:
        """Not at once: the peer is to read why, and what it last said is to be read here."""
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + FAREWELL_WAIT)
