"""One ldmd and its tools, with all of their files in one directory."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from xml.sax.saxutils import escape

from benchmarks.ldm.home import LdmError, installed
from benchmarks.ldm.queue import Queue
from benchmarks.namespaces import LOOPBACK, has_only_loopback
from benchmarks.page_cache import pin
from benchmarks.workloads import Copy, copy_of

DEFAULT_PORT = 38800
ALLOW_ALL = "ALLOW ANY ^"
NOT_FILLER = "ANY-SPARE"

_POLL_SECONDS = 0.02
_START_SECONDS = 20
_STOP_SECONDS = 10

_PRODUCT_OVERHEAD_BYTES = 128
_SPARE_PRODUCTS = 2
_MIN_SLOTS = 4096  # A tiny index runs out of skip-list nodes, and pqcreate never returns below 8 slots.

# A relayed product's origin grows, and one that outgrows a filler's space would take up that of two.
_FILLER_PADDING_BYTES = 24
_FILLER_FEEDTYPE = 0x10

_REGISTRY = """\
<?xml version="1.0"?>
<registry>
  <hostname>ldm.invalid</hostname>
  <log><file>{log}</file></log>
  <queue><path>{queue}</path></queue>
  <server>
    <max-latency>3600</max-latency>
    <time-offset>3600</time-offset>
    <enable-anti-DOS>FALSE</enable-anti-DOS>
  </server>
</registry>
"""


class Ldm:
    """One LDM, with a queue that holds `capacity` products of `product_size` bytes.

    Entering makes its files in a new subdirectory of `directory`, and leaving stops it and removes them.
    `start` is a separate step so that the queue can be filled first.
    """

    home: Path
    queue: Queue

    def __init__(
        self,
        directory: Path,
        config: Sequence[str],
        *,
        product_size: int,
        capacity: int,
        address: str = LOOPBACK,
        port: int = DEFAULT_PORT,
        prefix: Sequence[str] = (),
    ) -> None:
        self.address = address
        self.port = port
        self._directory = directory
        self._config = config
        self._prefix = prefix
        self._product_size = product_size
        # Free regions use up slots too.
        self._slots = max(2 * capacity, _MIN_SLOTS)
        self._queue_bytes = (capacity + _SPARE_PRODUCTS) * (product_size + _PRODUCT_OVERHEAD_BYTES)
        self._daemon: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if not self._prefix and not has_only_loopback():
            raise LdmError("LDM makes DNS look-ups: call namespaces.isolate() first")
        self._directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            home = cleanup.enter_context(TemporaryDirectory(prefix="ldm-", dir=self._directory))
            self.home = Path(home).resolve()
            self._write_configuration()
            self.run("pqcreate", "-s", str(self._queue_bytes), "-S", str(self._slots))
            self.queue = Queue(self.home / "ldm.pq")
            cleanup.callback(self.queue.close)
            pin(self.home / "ldm.pq", until=cleanup)
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def pid(self) -> int:
        """The process id of ldmd, which is also the id of its process group."""
        assert self._daemon is not None, "not started"
        return self._daemon.pid

    def request_line(self, feedtype: str = NOT_FILLER, pattern: str = ".*") -> str:
        """The ldmd.conf line with which a downstream asks this LDM for a feed."""
        return f"REQUEST {feedtype} {pattern} {self.address}:{self.port}"

    def wrap_queue(self) -> None:
        """Touch the whole queue and leave it full, as it is in service, of products that nobody asks for."""
        filler = bytes(self._product_size + _FILLER_PADDING_BYTES)
        while not self.queue.is_full():
            self.queue.insert(0, filler, feedtype=_FILLER_FEEDTYPE)

    def copies(self) -> Iterator[Copy]:
        """All that it holds but the filler."""
        for entry in self.queue.newest_first(with_data=True):
            if entry.feedtype != _FILLER_FEEDTYPE:
                yield copy_of(entry.identifier.decode(), [entry.data], entry.inserted)

    def start(self) -> None:
        """Run ldmd and wait until it is ready: a downstream that comes too early retries after 60 s."""
        assert self._daemon is None, "already started"
        with (self.home / "ldmd.log").open("wb") as log:
            self._daemon = subprocess.Popen(
                self._command("ldmd", "-l-", "-I", self.address, "-P", str(self.port), "etc/ldmd.conf"),
                cwd=self.home,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # On exit, ldmd terminates everything in its group.
            )
        self.wait_until(self._is_ready, "start", _START_SECONDS)

    def stop(self) -> None:
        if self._daemon is None:
            return
        self._daemon.terminate()
        try:
            self._daemon.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._daemon.wait()
        self._daemon = None

    def run(self, tool: str, *arguments: str) -> bytes:
        """Run one of LDM's tools on this queue, in ldmd's group if it has started, and return its output."""
        result = subprocess.run(
            self._command(tool, *arguments),
            cwd=self.home,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            process_group=self.pid if self._daemon else 0,
        )
        if result.returncode != 0:
            complaint = result.stderr.decode(errors="replace")
            raise LdmError(f"{tool} exited with status {result.returncode}:\n{complaint}")
        return result.stdout

    def spawn(self, tool: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        """Start one of LDM's tools, which is killed on leaving. `options` are those of Popen."""
        command, environment = self._command(tool, *arguments), self._environment()
        process = subprocess.Popen(command, cwd=self.home, env=environment, process_group=0, **options)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def wake_requesters(self) -> None:
        """Any signal that it handles cuts short the minute that a downstream waits after losing its feed."""
        os.killpg(self.pid, signal.SIGUSR1)

    def wake_feeders(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)

    def log(self) -> str:
        return (self.home / "ldmd.log").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], bool], goal: str, seconds: float) -> None:
        assert self._daemon is not None, "not started"
        deadline = time.monotonic() + seconds
        while not condition():
            if self._daemon.poll() is not None:
                raise LdmError(f"ldmd exited before it could {goal}:\n{self.log()}")
            if time.monotonic() > deadline:
                raise LdmError(f"ldmd did not {goal} within {seconds} s:\n{self.log()}")
            time.sleep(_POLL_SECONDS)

    def _write_configuration(self) -> None:
        etc = self.home / "etc"
        etc.mkdir()
        (etc / "ldmd.conf").write_text("".join(f"{line}\n" for line in self._config))
        home = escape(str(self.home))
        (etc / "registry.xml").write_text(_REGISTRY.format(log=f"{home}/tools.log", queue=f"{home}/ldm.pq"))

    def _command(self, tool: str, *arguments: str) -> list[str]:
        return [*self._prefix, str(installed(f"bin/{tool}")), *arguments]

    def _environment(self) -> dict[str, str]:
        search_path = os.pathsep.join([str(installed("bin")), *os.get_exec_path()])
        return {**os.environ, "LDMHOME": str(self.home), "PATH": search_path}

    def _is_ready(self) -> bool:
        if not any(line.upper().startswith(("ALLOW", "ACCEPT")) for line in self._config):
            return "Starting Up" in self.log()
        # The log line shows that the port is this ldmd's, but is written just before it listens.
        listening = f":{self.port:04X} 00000000:0000 0A "
        return (
            "Using local address" in self.log() and listening in Path(f"/proc/{self.pid}/net/tcp").read_text()
        )
