"""What Linux offers and Python may not. Conda's Python is built for older kernels, and lacks all of these."""

import ctypes
import os

TCP_NOTSENT_LOWAT = 25

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # glibc has functions for these only from 2.36.
_MFD_CLOEXEC = 1

libc = ctypes.CDLL(None, use_errno=True)


def pidfd_open(pid: int) -> int:
    return _system_call(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _system_call(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def memfd_create(name: bytes) -> int:
    return _checked(libc.memfd_create(name, _MFD_CLOEXEC))


def syncfs(descriptor: int) -> None:
    _checked(libc.syncfs(descriptor))


def _system_call(*arguments: int) -> int:
    return _checked(libc.syscall(*map(ctypes.c_long, arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
