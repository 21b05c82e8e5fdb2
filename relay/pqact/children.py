"""Child processes, with pipes that never block."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from relay import limits, linux
from relay.pqact.jobs import Failure
from relay.product import Buffer
from relay.words import format_ending

_START_TIME = 18


def staged(pieces: Iterable[Buffer], size: int) -> IO[bytes]:
    """A file with no name for a child to read. Unlike a pipe, it is not cut short if this process dies."""
    try:
        with (
            open(linux.memfd_create(b"input"), "wb") if size <= limits.PIPE_BYTES else TemporaryFile() as file
        ):
            file.writelines(pieces)
            file.seek(0)
            return open(os.dup(file.fileno()), "rb")
    except OSError as error:
        raise Failure(
            f"Cannot write a command's input to a temporary file: {error.strerror}. Make room, or set TMPDIR."
        ) from None


class Child:
    def __init__(
        self,
        command: Sequence[str],
        directory: str,
        environment: dict[str, str],
        *,
        answers: bool,
        whole_input: IO[bytes] | None = None,
    ) -> None:
        """It reads `whole_input`, which is closed here, or else a pipe."""
        self.written = 0
        self._grown = False
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=whole_input or subprocess.PIPE,
                stdout=subprocess.PIPE if answers else None,
                cwd=directory,
                env=environment,
                process_group=0,
            )
        except OSError as error:
            raise Failure(
                f"Cannot run {command[0]}: {error.strerror}. Check its path, its rights and PATH."
            ) from None
        finally:
            if whole_input:
                whole_input.close()
        source = whole_input or self._process.stdin
        assert source
        self._input, self._output = source, self._process.stdout
        self.pid = self._process.pid
        self._ended = linux.pidfd_open(self.pid)
        for pipe in filter(None, (self._process.stdin, self._output)):
            os.set_blocking(pipe.fileno(), False)

    @property
    def status(self) -> int | None:
        return self._process.poll()

    @property
    def ending(self) -> str:
        return format_ending(self.status or 0)

    @property
    def is_open(self) -> bool:
        return not self._input.closed

    def write(self, data: Buffer) -> int:
        """How much the pipe took. Raises BrokenPipeError if the child has closed it."""
        count = self._input.write(data) or 0
        self.written += count
        if count < len(data) and not self._grown:
            # A user's pipes share an allowance of memory, so only those that fill up are enlarged.
            self._grown = True
            with suppress(OSError):
                fcntl.fcntl(self._input, fcntl.F_SETPIPE_SZ, limits.PIPE_BYTES)
        return count

    def consumed(self) -> int:
        """How many bytes it has read, even if it has since died."""
        return self.written - int.from_bytes(
            fcntl.ioctl(self._input, termios.FIONREAD, bytes(4)), sys.byteorder
        )

    def take_back(self) -> bytes:
        """Empty the pipe of what it has not read."""
        descriptor = os.open(f"/proc/self/fd/{self._input.fileno()}", os.O_RDONLY | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as pipe:
            unread = pipe.read(limits.PIPE_BYTES) or b""
        self.written -= len(unread)
        return unread

    def hand_over(self, pieces: Iterable[Buffer]) -> None:
        """Have `cat` write these, since it can outlive this process."""
        with TemporaryFile() as file:
            file.writelines(pieces)
            file.seek(0)
            os.set_blocking(self._input.fileno(), True)
            subprocess.Popen(["cat"], stdin=file, stdout=self._input, process_group=0)

    def answers(self) -> bytes:
        return (self._output and self._output.read(limits.PIPE_BYTES)) or b""

    def events(self, *, writing: bool) -> Iterator[tuple[int, int]]:
        yield self._ended, select.POLLIN
        if writing:
            yield self._input.fileno(), select.POLLOUT
        if self._output:
            yield self._output.fileno(), select.POLLIN

    def close_input(self) -> None:
        self._input.close()

    def kill(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def release(self) -> None:
        """Close its descriptors. If it is still running, it sees the end of its input."""
        self._input.close()
        if self._output:
            self._output.close()
        if self._ended >= 0:
            os.close(self._ended)
            self._ended = -1


def identity_of(pid: int) -> str | None:
    """What tells a running process from a later one with the same id. None once it has ended."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[_START_TIME].decode()
    return None
