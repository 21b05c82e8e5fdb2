"""Opening a port, for relayd and its workers alike, and telling who has called at it."""

import os
import socket
import struct
from contextlib import suppress

import trio

from relay.words import plain_address

# From the kernel's netlink.h and inet_diag.h: asking about one TCP socket, by its two ends.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_QUESTION = struct.Struct("=IHH8xBB6x36s4xq")
_ANSWER = struct.Struct("=4xH10x4x4s56xII")
_ANY_COOKIE = -1


def listen_on(address: tuple[str, int], backlog: int | None = None) -> socket.socket:
    """`::` takes IPv4 as well."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    return socket.create_server(address, family=family, backlog=backlog, dualstack_ipv6=address[0] == "::")


def adopted(listener: socket.socket) -> trio.SocketListener:
    return trio.SocketListener(trio.socket.from_stdlib_socket(listener))


def is_own_user(connection: socket.socket | trio.socket.SocketType) -> bool:
    """Whether the caller is on loopback and runs as this process's user, who can read the queue anyway."""
    with suppress(OSError):
        far, near = connection.getpeername(), connection.getsockname()
        return plain_address(far[0]).is_loopback and _owner_of(far[:2], near[:2]) == os.geteuid()
    return False


def _owner_of(own_end: tuple[str, int], other_end: tuple[str, int]) -> int | None:
    """The user of a connected socket. /proc/net/tcp has it too, but only in a list of every socket."""
    source, target = plain_address(own_end[0]), plain_address(other_end[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", own_end[1], other_end[1], source.packed, target.packed)
    question = _QUESTION.pack(
        _QUESTION.size, _BY_FAMILY, _REQUEST, family, socket.IPPROTO_TCP, ends, _ANY_COOKIE
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(question)
        kind, ports, user, inode = _ANSWER.unpack(kernel.recv(_ANSWER.size).ljust(_ANSWER.size))
    # For want of the socket it gives one that listens there. One that was closed has no inode, and is root's.
    return user if kind == _BY_FAMILY and ports == ends[:4] and inode else None
