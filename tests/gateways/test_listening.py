"""A gateway's port."""

import socket

import trio

from relay.demo.sandbox import wait_until
from relay.local.listening import Port


async def until(condition):
    await trio.to_thread.run_sync(wait_until, condition, "the port")


async def test_a_taken_port_is_named_and_tried_again_and_a_caller_outlives_it(nursery):
    streams = []
    port = Port("ldm", "LDMs", lambda stream, *_: streams.append(stream), None)
    nursery.start_soon(port.run)
    with socket.create_server(("127.0.0.1", 0)) as rival:
        port.move_to(address := rival.getsockname())
        await until(lambda: port.problems)
        [problem] = port.problems
        assert problem["cause"].endswith(f"LDMs on 127.0.0.1:{address[1]}: address already in use.")
        assert "`listen` in [ldm]" in problem["fix"] and not port.bound
    await until(lambda: port.bound)
    assert not port.problems
    with socket.create_connection(address, timeout=20) as caller:
        await until(lambda: streams)
        port.move_to(None)
        await until(lambda: not port.bound)
        socket.create_server(address).close()
        with streams[0] as stream:
            stream.send(b"!")
        assert caller.recv(1) == b"!"
