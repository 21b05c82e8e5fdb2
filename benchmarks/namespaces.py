"""Network namespaces that keep benchmark traffic off every real network."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

LOOPBACK = "127.0.0.1"

_ISOLATED_VARIABLE = "RELAY_BENCHMARK_ISOLATED"

# A private /run lets any user name namespaces, takes the names with it however the process ends, and
# hides the sockets through which nscd and systemd-resolved would carry look-ups to the outside.
# innfeed finds no peer if the only address is 127.0.0.1.
_PREPARE_AND_RUN = (
    'ip link set lo up && ip address add 127.0.0.2/8 dev lo && mount -t tmpfs tmpfs /run && exec "$@"'
)

_MAX_HOSTS = 256
_MIN_BURST_BYTES = 16_384
_BURST_SECONDS = 0.005


@dataclass(frozen=True)
class Host:
    """One namespace in a chain. It listens on `address`, where its downstream neighbour can reach it."""

    name: str
    address: str
    upstream_address: str | None

    @property
    def prefix(self) -> tuple[str, ...]:
        """Runs a command on this host. The command keeps the process id that the prefix started with."""
        return ("ip", "netns", "exec", self.name)


def isolate() -> None:
    """Start this program again in a namespace that has only loopback; return if that has been done.

    With no route to a name server or a portmapper, look-ups fail at once instead of timing out.
    """
    if _ISOLATED_VARIABLE in os.environ:
        return
    # LDM keeps System V segments, which would outlive a killed run without --ipc.
    unshare = ["unshare", "--net", "--mount", "--ipc"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    sys.stdout.flush()
    os.execvpe(
        "unshare",
        [*unshare, "sh", "-c", _PREPARE_AND_RUN, "sh", sys.executable, *sys.orig_argv[1:]],
        {**os.environ, _ISOLATED_VARIABLE: "1", "PATH": search_path},
    )


def has_only_loopback() -> bool:
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    return not routes


@contextmanager
def quickack() -> Iterator[None]:
    """Turn off delayed acknowledgements on loopback, as a site can on the route to its peers."""
    assert _ISOLATED_VARIABLE in os.environ, "call isolate() first"
    route = f"ip route replace local {LOOPBACK} dev lo table local proto kernel scope host src {LOOPBACK}"
    _run(f"{route} quickack 1")
    try:
        yield
    finally:
        _run(route)


@contextmanager
def chain(length: int, bits_per_second: int) -> Iterator[list[Host]]:
    """Make `length` hosts, most upstream first, joined by `length - 1` links of the given rate each way."""
    if not 2 <= length <= _MAX_HOSTS:
        raise ValueError(f"a chain has 2 to {_MAX_HOSTS} hosts, not {length}")
    label = secrets.token_hex(4)
    hosts = [
        Host(
            name=f"relay-{label}-{position}",
            address=_address(link=position, end=1) if position < length - 1 else LOOPBACK,
            upstream_address=_address(link=position - 1, end=1) if position > 0 else None,
        )
        for position in range(length)
    ]
    with ExitStack() as cleanup:
        for host in hosts:
            _run(f"ip netns add {host.name}")
            cleanup.callback(_run, f"ip netns delete {host.name}")
            _run(f"ip -n {host.name} link set lo up")
        for link, (upstream, downstream) in enumerate(pairwise(hosts)):
            _run(f"ip -n {upstream.name} link add outbound type veth peer inbound netns {downstream.name}")
            _bring_up(upstream, "outbound", _address(link, end=1), bits_per_second)
            _bring_up(downstream, "inbound", _address(link, end=2), bits_per_second)
        yield hosts


def _address(link: int, end: int) -> str:
    # 198.18.0.0/15 is reserved for benchmarks, so no configured name server will appear to be on a link.
    return f"198.18.{link}.{end}"


def _bring_up(host: Host, device: str, address: str, bits_per_second: int) -> None:
    burst = max(_MIN_BURST_BYTES, int(bits_per_second / 8 * _BURST_SECONDS))
    limit = f"rate {bits_per_second}bit burst {burst} latency 50ms"
    _run(f"ip -n {host.name} address add {address}/30 dev {device}")
    _run(f"tc -n {host.name} qdisc add dev {device} root tbf {limit}")
    _run(f"ip -n {host.name} link set {device} up")


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
