"""The ceilings on what programs may ask of their daemon."""

import socket
from contextlib import ExitStack, closing
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from relay import limits
from relay.errors import Reason, RelayError
from relay.local import control
from relay.site.commands import Commands
from relay.site.server import ControlServer
from tests.peer.conftest import Mesh


def with_daemon(job, answer=None):
    """The job is given the server, and a way to connect to it."""

    async def run():
        server = ControlServer(Mock(), {}, Mock(), Mock(), MagicMock(), AsyncMock(return_value=answer))
        server.intake.queue.overflow.holds, server.intake.queue.ring.head = {}, 1
        with trio.fail_after(60), ExitStack() as stack:
            async with trio.open_nursery() as nursery:

                async def connect():
                    ours, theirs = map(stack.enter_context, socket.socketpair())
                    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
                    stream = trio.SocketStream(trio.socket.from_stdlib_socket(theirs))
                    nursery.start_soon(server.serve, stream)
                    await wait_all_tasks_blocked()
                    return control.Client(ours)

                await job(server, connect)
                nursery.cancel_scope.cancel()

    trio.run(run)


def test_one_program_too_many_is_told_the_limit_until_another_has_gone(monkeypatch):
    async def job(server, connect):
        first, _, third = [await connect() for _ in range(3)]
        with pytest.raises(RelayError, match="has 2 programs connected"):
            await trio.to_thread.run_sync(third.ask, control.Status())
        assert server.intake.queue.report.call_args.args[0] is Reason.FULL
        first.close()
        await wait_all_tasks_blocked()
        assert await trio.to_thread.run_sync((await connect()).ask, control.Status()) == control.Done()

    monkeypatch.setattr(limits, "CONTROL_CONNECTIONS", 2)
    monkeypatch.setattr(limits, "CONTROL_REFUSAL_WAIT", 60.0)
    with_daemon(job)


def test_a_program_that_does_not_read_its_replies_is_not_read_and_loses_none(monkeypatch):
    async def job(server, connect):
        client = await connect()
        count = client.send_many([(control.Follow("name", 0, 0), b"")] * 1_500)
        await wait_all_tasks_blocked()
        assert server.intake.queue.hold.call_count < count
        replies = await trio.to_thread.run_sync(lambda: [client.receive() for _ in range(count)])
        assert replies == [control.Done()] * count

    monkeypatch.setattr(limits, "CONTROL_REPLIES", 10)
    with_daemon(job)


def test_long_answers_do_not_pile_up_and_a_program_that_leaves_without_them_is_let_go():
    async def job(server, connect):
        with closing(await connect()) as client:
            client.send_many([(control.Status(), b"")] * 10)
            await wait_all_tasks_blocked()
            assert server.run.call_count == 2
        await wait_all_tasks_blocked()
        server.pooling.part.assert_called_once()

    with_daemon(job, bytes(100_000))


def test_a_reply_past_the_limit_is_refused_with_the_limit(monkeypatch):
    async def job(_, connect):
        with pytest.raises(RelayError, match="the limit is 1000"):
            await trio.to_thread.run_sync((await connect()).ask, control.Status())

    monkeypatch.setattr(limits, "REPLY_BYTES", 1_000)
    with_daemon(job, bytes(1_000))


def test_a_fetch_that_one_network_had_no_room_for_is_not_called_absent(monkeypatch):
    nodes = {name: Mesh().site(name).node for name in ("one", "two")}
    nodes["two"].fetcher.fetch = lambda _, done: done(None)
    intake = Mock()
    intake.credentials.active = [Mock(network=name) for name in nodes]
    commands = Commands(intake, nodes, Mock(), Mock(), {}, Mock(), Mock())
    assert trio.run(commands.run, control.Fetch(bytes(16), "", b"", 0.0)) is None
    monkeypatch.setattr(limits, "FETCHES", 0)
    with pytest.raises(RelayError, match="no room among its 0 fetches"):
        trio.run(commands.run, control.Fetch(bytes(16), "", b"", 0.0))
