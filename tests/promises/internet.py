"""Hosts in network namespaces of their own, each with its own wall clock, around a router that can fail."""

import json
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from relay.demo.sandbox import RELAY, wait_until
from relay.files import replacing
from tests.conftest import checked_sandbox

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
# With its monotonic fix, a thread that waits for the GIL spins, and a reader is thirty times as slow.
FAKING = "DONT_FAKE_MONOTONIC=1", "FORCE_MONOTONIC_FIX=0", "NO_CACHE=1", "DISABLE_SHM=1"
UNSHARE = "unshare", "--map-root-user", "--net"


@contextmanager
def internet(directory):
    if not (FAKETIME and all(map(shutil.which, ("ip", "tc", "nft", "nsenter")))):
        pytest.skip("this needs iproute2, nftables and libfaketime")
    if subprocess.run([*UNSHARE, "nft", "add table ip trial"], capture_output=True).returncode:
        pytest.skip("this user cannot make network namespaces with a firewall")
    with ExitStack() as stack:
        yield Internet(stack, stack.enter_context(checked_sandbox(directory)))


class Namespace:
    """It lasts as long as a `cat` that waits in it, which ends with this process if not before."""

    def __init__(self, stack, *unshare):
        holder = subprocess.Popen([*unshare, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.pid = stack.enter_context(holder).pid
        holder.stdin.write(b"!")
        assert holder.stdout.read(1) == b"!"
        self.enter = "nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"

    def run(self, *lines):
        subprocess.run([*self.enter, "sh", "-ec", "\n".join(lines)], check=True)


class Internet:
    def __init__(self, stack, sandbox):
        self.stack, self.sandbox = stack, sandbox
        self.hosts = []
        self.router = Namespace(stack, *UNSHARE)
        self.router.run(
            "echo 1 > /proc/sys/net/ipv4/ip_forward",
            "nft 'add table ip faults; add chain ip faults drops { type filter hook forward priority 0; }'",
        )

    def site(self, name, **settings):
        host = Host(self, name)
        site = self.sandbox.site(name, address=f"{host.address}:7388", prefix=host.prefix, **settings)
        site.host = host
        return site

    def reader(self, name, invitation, *options):
        return Reader(Host(self, name), invitation, options)

    def lose(self, sender, receiver, percent=100):
        """Drop packets in one direction, without a word."""
        between = f"ip saddr {sender.host.address} ip daddr {receiver.host.address}"
        self.router.run(
            f"nft 'add rule ip faults drops {between} numgen random mod 100 <= {percent - 1} drop'"
        )

    def partition(self, side, other_side):
        for one in side:
            for other in other_side:
                self.lose(one, other)
                self.lose(other, one)

    def throttle(self, receiver, rate):
        device = receiver.host.device
        self.router.run(f"tc qdisc replace dev {device} root tbf rate {rate} burst 16k latency 200ms")

    def heal(self):
        unthrottle = (f"tc qdisc replace dev {host.device} root pfifo" for host in self.hosts)
        self.router.run("nft flush chain ip faults drops", *unthrottle)


class Host:
    """libfaketime 0.9.10 makes `time.sleep` fail, so only relayd and `relay read` can run on one."""

    def __init__(self, internet, name):
        internet.hosts.append(self)
        self.name, self.stack, self.directory = name, internet.stack, internet.sandbox.directory
        number, router = len(internet.hosts), internet.router
        self.address, self.device, gateway = f"198.18.{number}.2", f"to{number}", f"198.18.{number}.1"
        namespace = Namespace(self.stack, *router.enter, "unshare", "--net")
        router.run(
            f"ip link add {self.device} type veth peer eth0 netns {namespace.pid}",
            f"ip address add {gateway}/30 dev {self.device}",
            f"ip link set {self.device} up",
        )
        namespace.run(
            f"ip address add {self.address}/30 dev eth0",
            "ip link set lo up",
            "ip link set eth0 up",
            f"ip route add default via {gateway}",
        )
        self._clock_file, self.offset = self.directory / f"{name}.clock", 0
        self.step(hours=0)
        faking = *FAKING, f"TIMESTAMP_FILE={self._clock_file}"
        self.prefix = *namespace.enter, "env", f"LD_PRELOAD={FAKETIME}", *(f"FAKETIME_{x}" for x in faking)

    def step(self, hours):
        self.offset += hours * 3600
        with replacing(self._clock_file) as file:
            file.write(b"%+d\n" % self.offset)

    def time(self):
        return time.time() + self.offset


class Reader:
    """`relay read`. While `listening` is clear nobody takes its output, which soon holds it up."""

    def __init__(self, host, invitation, options):
        self.host, self.name = host, host.name
        self.folder, self.log_file = host.directory / self.name, host.directory / f"{self.name}.log"
        self.got, self.process = [], None
        self.listening = threading.Event()
        self.listening.set()
        self._command = *host.prefix, *RELAY, "read", str(invitation), "--to", self.folder, "--json", *options
        host.stack.callback(self.stop, signal.SIGKILL)

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=log, pipesize=4096)
        self._listener = threading.Thread(target=self._listen, args=[self.process.stdout])
        self._listener.start()
        return self

    def _listen(self, output):
        with output:
            for line in output:
                self.listening.wait()
                self.got.append(json.loads(line))

    def names(self):
        return [each["name"] for each in self.got]

    def wait_for(self, name):
        wait_until(lambda: name in self.names(), f"{self.name} to get {name}", timeout=90)

    def finish(self):
        """For one that was given --once."""
        assert self.process.wait(90) == 0, self.log_file.read_text()
        self.stop()
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.listening.set()
            self.process.send_signal(how)
            self.process.wait()
            self._listener.join()
            self.process = None
            print(f"--- {self.name}\n{(log := self.log_file.read_text())[-3000:]}")
            assert "Traceback" not in log
