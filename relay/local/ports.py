"""Opening a port, for relayd and its workers alike."""

import socket

import trio


def listen_on(address: tuple[str, int], backlog: int | None = None) -> socket.socket:
    """`::` takes IPv4 as well."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    return socket.create_server(address, family=family, backlog=backlog, dualstack_ipv6=address[0] == "::")


def adopted(listener: socket.socket) -> trio.SocketListener:
    return trio.SocketListener(trio.socket.from_stdlib_socket(listener))
