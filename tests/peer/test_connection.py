"""Frames over real TLS on loopback."""

from contextlib import asynccontextmanager, closing
from random import Random
from types import SimpleNamespace

import pytest
import trio

from relay import limits
from relay.peer.carrier import Carrier
from relay.peer.clock import Steps
from relay.peer.connection import BROKEN, Connection
from relay.peer.events import Events
from relay.peer.link import Link
from relay.peer.messages import Bye, Chunk, Frame, State
from relay.trust.certificates import dialler_context, listener_context
from relay.trust.keys import Key


@asynccontextmanager
async def connected():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        near = await trio.open_tcp_stream(*listener.socket.getsockname())
        far = await listener.accept()
    with (
        closing(Connection(near, dialler_context(), dialled=True)) as dialler,
        closing(Connection(far, listener_context(Key()), dialled=False)) as answerer,
        trio.fail_after(30),
    ):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(dialler.handshake)
            nursery.start_soon(answerer.handshake)
        yield dialler, answerer


async def received(connection, count):
    frames = []
    while len(frames) < count:
        frames += await connection.receive(limits.FRAME_BYTES)
    return frames


@pytest.mark.parametrize("seed", range(3))
async def test_frames_of_any_size_arrive_whole_and_in_order(seed):
    random = Random(seed)
    sizes = [max(0, 2 ** random.randrange(21) + random.randrange(-40, 2)) for _ in range(200)]
    frames = [Frame(Chunk(0, bytes(16), number), random.randbytes(size)) for number, size in enumerate(sizes)]

    async def send(connection):
        for start in range(0, len(frames), 7):
            await connection.send(frames[start : start + 7])

    async with connected() as (dialler, answerer), trio.open_nursery() as nursery:
        nursery.start_soon(send, dialler)
        assert await received(answerer, len(frames)) == frames
    assert dialler.sent == answerer.received


async def test_last_words_are_read_before_the_end_is_noticed():
    async with connected() as (dialler, answerer):
        await answerer.send([Frame(Chunk(0, bytes(16), 0), b"never read")])
        await dialler.send([farewell := Frame(Bye("leaving", "why"))])
        dialler.stop_writing()
        assert await received(answerer, 1) == [farewell]
        with pytest.raises(BROKEN):
            await received(answerer, 1)
        answerer.stop_writing()
        await dialler.hear_out()


async def test_a_link_that_is_closed_from_the_start_does_not_wait_for_the_other_end():
    events = Events(SimpleNamespace(read=lambda: 0.0, steps=Steps()))
    node = SimpleNamespace(take=Link.take_control, lost=lambda *_: None)
    link = Link(events.clock, "itself", dialled=True)
    link.state = State.CLOSED
    async with connected() as (dialler, _):
        with trio.move_on_after(limits.HANDSHAKE_WAIT) as waiting:
            await Carrier(events, node, link, dialler).run([], lambda: None)
    assert not waiting.cancelled_caught
