"""Opening a port, for relayd and its workers alike, and telling who has called at it."""

import os
import socket
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

import trio

from relay.words import plain_address


def listen_on(address: tuple[str, int], backlog: int | None = None) -> socket.socket:
    """`::` takes IPv4 as well."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    return socket.create_server(address, family=family, backlog=backlog, dualstack_ipv6=address[0] == "::")


def adopted(listener: socket.socket) -> trio.SocketListener:
    return trio.SocketListener(trio.socket.from_stdlib_socket(listener))


def is_own_user(connection: trio.socket.SocketType) -> bool:
    """Whether the caller is on loopback and runs as this process's user, who can read the queue anyway."""
    try:
        (far_host, far_port, *_), (near_host, near_port, *_) = (
            connection.getpeername(),
            connection.getsockname(),
        )
    except OSError:
        return False
    far, near = plain_address(far_host), plain_address(near_host)
    if not far.is_loopback:
        return False
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines():
            if f":{far_port:04X} " in line:
                _, source, target, _, _, _, _, user, _, inode, *_ = line.split()
                # A socket that has been closed has no inode, and is listed as root's.
                if (_end(source), _end(target)) == ((far, far_port), (near, near_port)) and inode != "0":
                    return int(user) == os.geteuid()
    return False


def _end(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    host, port = text.split(":")
    words = (int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8))
    return plain_address(str(ip_address(b"".join(words)))), int(port, 16)
