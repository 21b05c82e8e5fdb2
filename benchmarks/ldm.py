"""Runs and times the real LDM 6.15 that the LDMHOME environment variable points to.

Every time is one that LDM itself stamped on a product as it entered a queue, read back afterwards, so
nothing logs or watches each product during a run.
"""

import ctypes
import functools
import multiprocessing
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self
from xml.sax.saxutils import escape

from benchmarks.namespaces import LOOPBACK, Host, has_only_loopback
from benchmarks.page_cache import pin

DEFAULT_PORT = 38800

_POLL_SECONDS = 0.02
_START_SECONDS = 20
_STOP_SECONDS = 10
_DELIVERY_SECONDS = 120

_PRODUCT_OVERHEAD_BYTES = 128
_SPARE_PRODUCTS = 2
_MIN_SLOTS = 4096  # A tiny index runs out of skip-list nodes, and pqcreate never returns below 8 slots.

# A relayed product's origin grows, and one that outgrows a filler's space would take up that of two.
_FILLER_PADDING_BYTES = 24
_FILLER_SEQUENCE = 2**32 - 1

_FILLER_FEEDTYPE = 1
_EXP_FEEDTYPE = 1 << 30
_PQ_END = -1
_ALLOW_ALL = "ALLOW ANY ^"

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


class LdmError(Exception):
    """LDM is missing, failed, or did not deliver what it was given."""


def installation() -> Path | None:
    """Where LDM is installed, or None if LDMHOME does not lead to one."""
    home = os.environ.get("LDMHOME")
    return Path(home).resolve() if home and Path(home, "bin/ldmd").exists() else None


def _installed(relative_path: str) -> Path:
    home = installation()
    if home is None:
        raise LdmError("set LDMHOME to the directory that holds LDM's bin/ldmd and lib/libldm.so")
    return home / relative_path


class _Timestamp(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_long), ("microseconds", ctypes.c_long))


class _Product(ctypes.Structure):
    """`product` in ldm.h, and the leading members of `prod_par_t` in pq.h."""

    _fields_ = (
        ("created", _Timestamp),
        ("signature", ctypes.c_ubyte * 16),
        ("origin", ctypes.c_char_p),
        ("feedtype", ctypes.c_uint),
        ("sequence", ctypes.c_uint),
        ("identifier", ctypes.c_char_p),
        ("size", ctypes.c_uint),
        ("data", ctypes.c_char_p),
    )


_Visitor = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Product), ctypes.POINTER(_Timestamp), ctypes.c_void_p)


@functools.cache
def _library() -> ctypes.CDLL:
    # Without deep binding, glibc's XDR routines would stand in for LDM's own of the same names.
    library = ctypes.CDLL(str(_installed("lib/libldm.so")), mode=os.RTLD_DEEPBIND)
    library.log_init(b"benchmark")
    library.log_set_destination(b"-")
    return library


def _check(status: int, function: str) -> None:
    if status != 0:
        raise LdmError(f"{function} failed with status {status}")


class Entry(NamedTuple):
    sequence: int
    size: int
    inserted: float


class Queue:
    """An open product queue. LDM's tools can neither insert at a set pace nor show insertion times."""

    def __init__(self, path: Path) -> None:
        self._handle = ctypes.c_void_p()
        _check(_library().pq_open(bytes(path), 0, ctypes.byref(self._handle)), "pq_open")

    def close(self) -> None:
        _check(_library().pq_close(self._handle), "pq_close")

    def insert(
        self,
        sequence: int,
        data: bytes,
        *,
        feedtype: int = _EXP_FEEDTYPE,
        identifier: bytes = b"",
        wake_own_group: bool = False,
    ) -> None:
        """Add a product. Its signature is random, which LDM cannot tell from a digest."""
        product = _Product(
            created=_Timestamp(*divmod(time.time_ns() // 1000, 1_000_000)),
            signature=(ctypes.c_ubyte * 16).from_buffer_copy(random.randbytes(16)),
            origin=b"ldm.invalid",
            feedtype=feedtype,
            sequence=sequence,
            identifier=identifier or b"benchmark/%010d" % sequence,
            size=len(data),
            data=data,
        )
        insert = _library().pq_insert if wake_own_group else _library().pq_insertNoSig
        _check(insert(self._handle, ctypes.byref(product)), "pq_insert")

    def is_full(self) -> bool:
        """Whether a product has ever been deleted to make room."""
        full = ctypes.c_int()
        _check(_library().pq_isFull(self._handle, ctypes.byref(full)), "pq_isFull")
        return bool(full)

    def newest_first(self) -> Iterator[Entry]:
        found: list[Entry] = []

        def visit(
            product: "ctypes._Pointer[_Product]", inserted: "ctypes._Pointer[_Timestamp]", _: object
        ) -> None:
            header, stamp = product.contents, inserted.contents
            found.append(Entry(header.sequence, header.size, stamp.seconds + stamp.microseconds / 1e6))

        library, visitor = _library(), _Visitor(visit)
        every_product = ctypes.byref(ctypes.c_char.in_dll(library, "_clss_all"))
        library.pq_cset(self._handle, ctypes.byref(_Timestamp.in_dll(library, "TS_ENDT")))
        while (status := library.pq_next(self._handle, True, every_product, visitor, False, None)) != _PQ_END:
            _check(status, "pq_next")
            yield found.pop()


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

    def request_line(self, feedtype: str = "EXP") -> str:
        """The ldmd.conf line with which a downstream asks this LDM for a whole feed."""
        return f"REQUEST {feedtype} .* {self.address}:{self.port}"

    def wrap_queue(self) -> None:
        """Touch the whole queue and leave it full, as it is in service, of products that are not EXP."""
        filler = bytes(self._product_size + _FILLER_PADDING_BYTES)
        while not self.queue.is_full():
            self.queue.insert(_FILLER_SEQUENCE, filler, feedtype=_FILLER_FEEDTYPE)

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

    def spawn(self, tool: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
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
        return [*self._prefix, str(_installed(f"bin/{tool}")), *arguments]

    def _environment(self) -> dict[str, str]:
        search_path = os.pathsep.join([str(_installed("bin")), *os.get_exec_path()])
        return {**os.environ, "LDMHOME": str(self.home), "PATH": search_path}

    def _is_ready(self) -> bool:
        if not any(line.upper().startswith(("ALLOW", "ACCEPT")) for line in self._config):
            return "Starting Up" in self.log()
        # The log line shows that the port is this ldmd's, but is written just before it listens.
        listening = f":{self.port:04X} 00000000:0000 0A "
        return (
            "Using local address" in self.log() and listening in Path(f"/proc/{self.pid}/net/tcp").read_text()
        )


def drain(directory: Path, size: int, count: int) -> float:
    """Products per second while one downstream catches up on a backlog of `count` products."""
    if count < 2:
        raise ValueError("a rate needs at least two products")
    with _pair(directory, size, count) as (upstream, downstream):
        for sequence in range(count):
            upstream.queue.insert(sequence, os.urandom(size))
        upstream.start()
        downstream.start()
        _await_product(count - 1, upstream, downstream)
        arrivals = _insertion_times(downstream, range(count), size)
    return (count - 1) / (arrivals[-1] - arrivals[0])


def latency(directory: Path, size: int, rate: float, count: int) -> list[float]:
    """Seconds from insertion upstream to insertion downstream, for `count` products at `rate` a second."""
    sequences = range(1, count + 1)
    with _pair(directory, size, count) as (upstream, downstream):
        _connect([upstream, downstream])
        inserter = multiprocessing.get_context("fork").Process(
            target=_insert_steadily, args=(upstream, sequences, size, rate), daemon=True
        )
        inserter.start()
        inserter.join()
        if inserter.exitcode != 0:
            raise LdmError(f"the inserter exited with status {inserter.exitcode}")
        _await_product(sequences[-1], upstream, downstream)
        departures = _insertion_times(upstream, sequences, size)
        arrivals = _insertion_times(downstream, sequences, size)
    return [arrival - departure for departure, arrival in zip(departures, arrivals, strict=True)]


def hops(directory: Path, chain: Sequence[Host], size: int) -> float:
    """Seconds from a product's insertion at the first host of `chain` to its insertion at the last."""
    with ExitStack() as stack:
        ldms: list[Ldm] = []
        for host in chain:
            config = [_ALLOW_ALL, ldms[-1].request_line()] if ldms else [_ALLOW_ALL]
            ldm = Ldm(
                directory, config, product_size=size, capacity=1, address=host.address, prefix=host.prefix
            )
            ldms.append(stack.enter_context(ldm))
            ldm.wrap_queue()
        _connect(ldms)
        first, last = ldms[0], ldms[-1]
        first.queue.insert(1, os.urandom(size))
        _await_product(1, first, last)
        [departure] = _insertion_times(first, range(1, 2), size)
        [arrival] = _insertion_times(last, range(1, 2), size)
    return arrival - departure


@contextmanager
def _pair(directory: Path, size: int, count: int) -> Iterator[tuple[Ldm, Ldm]]:
    with (
        Ldm(directory, [_ALLOW_ALL], product_size=size, capacity=count) as upstream,
        Ldm(directory, [upstream.request_line()], product_size=size, capacity=count) as downstream,
    ):
        upstream.wrap_queue()
        downstream.wrap_queue()
        yield upstream, downstream


def _connect(ldms: Sequence[Ldm]) -> None:
    """Start a line of LDMs and see product 0 through it, since a feeder idles for its first second."""
    ldms[0].queue.insert(0, b"probe")
    for ldm in ldms:
        ldm.start()
    _await_product(0, ldms[0], ldms[-1])


def _insert_steadily(ldm: Ldm, sequences: range, size: int, rate: float) -> None:
    os.setpgid(0, ldm.pid)  # An insertion wakes only the feeders in the inserter's own group.
    start = time.monotonic()
    for position, sequence in enumerate(sequences):
        data = os.urandom(size)
        time.sleep(max(0, start + position / rate - time.monotonic()))
        ldm.queue.insert(sequence, data, wake_own_group=True)


def _await_product(sequence: int, source: Ldm, destination: Ldm) -> None:
    def has_arrived() -> bool:
        # A feeder misses a wake-up that comes while it awaits a reply, and would then sleep for 30 s.
        source.wake_feeders()
        newest = next(destination.queue.newest_first(), None)
        return newest is not None and newest.sequence == sequence

    destination.wait_until(has_arrived, f"receive product {sequence}", _DELIVERY_SECONDS)


def _insertion_times(ldm: Ldm, sequences: range, size: int) -> list[float]:
    inserted = {entry.sequence: entry.inserted for entry in ldm.queue.newest_first() if entry.size == size}
    if missing := sum(sequence not in inserted for sequence in sequences):
        raise LdmError(f"{missing} of {len(sequences)} products are not in the queue:\n{ldm.log()}")
    return [inserted[sequence] for sequence in sequences]
