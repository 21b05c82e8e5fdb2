"""NATS JetStream: a file-backed stream that a leaf node sources, with duplicates found by Nats-Msg-Id.

Times are those that the leaf's stream stamped. Its defaults sync to disk only every two minutes.
"""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks import sites
from benchmarks.namespaces import LOOPBACK
from benchmarks.needs import program
from benchmarks.systems.node import Action, Node
from benchmarks.systems.pipeline import Pipeline, dial
from benchmarks.workloads import MB, Copy, content, copy_of
from relay.demo.sandbox import wait_until
from relay.demo.workload import Arrival
from relay.errors import RelayError

_ID_HEADER = b"Nats-Msg-Id: "
_READ_BACK_BYTES = 8 * MB


class Client:
    """Just enough of the protocol to publish, and to use JetStream's API. Answers come to `inbox`."""

    def __init__(self, address: str, inbox: str, cleanup: ExitStack) -> None:
        self.connection, self.inbox = cleanup.enter_context(dial(address)), inbox
        self._incoming = cleanup.enter_context(self.connection.makefile("rb"))
        self._incoming.readline()
        self.connection.sendall(f'CONNECT {{"verbose":false,"headers":true}}\r\nSUB {inbox} 1\r\n'.encode())

    def send(self, subject: str, request: object) -> None:
        text = json.dumps(request) if request else ""
        self.connection.sendall(f"PUB $JS.API.{subject} {self.inbox} {len(text)}\r\n{text}\r\n".encode())

    def receive(self) -> tuple[bytes, bytes, bytes]:
        """A message's reply subject, headers and body."""
        while (line := self._incoming.readline()).startswith((b"PING", b"INFO")):
            self.connection.sendall(b"PONG\r\n")
        if not line.startswith((b"MSG", b"HMSG")):
            raise RelayError(f"nats-server said {line!r}.")
        verb, *words = line.split()
        header_bytes = int(words[-2]) if verb == b"HMSG" else 0
        data = self._incoming.read(int(words[-1]) + 2)
        return words[2], data[:header_bytes], data[header_bytes:-2]

    def ask(self, subject: str, request: object = None) -> Any:
        self.send(subject, request)
        if "error" in (answer := json.loads(self.receive()[2])):
            raise RelayError(f"nats-server refused {subject}: {answer['error']}")
        return answer


class Nats(Node):
    upstreams: Sequence[Nats]

    def _create(self) -> None:
        self._program = program("nats-server")
        self._home = Path(mkdtemp(prefix="nats-", dir=self.bed.directory))
        self._address, self._leaf_address = self.bed.free_address(), self.bed.free_address()
        self._domain = f"port{self._address.split(':')[1]}"

    def _leaf_settings(self) -> dict[str, Any]:
        remotes = [{"url": f"nats-leaf://{upstream._leaf_address}"} for upstream in self.upstreams]
        return {"remotes": remotes} if remotes else {"listen": self._leaf_address}

    def launch(self) -> None:
        settings = {
            "listen": self._address,
            "max_payload": 64 * MB,
            "max_pending": 512 * MB,
            "write_deadline": "60s",
            "jetstream": {"store_dir": str(self._home), "domain": self._domain},
            "leafnodes": self._leaf_settings(),
        }
        (config := self._home / "nats.conf").write_text(json.dumps(settings, indent=1))
        self._process = subprocess.Popen([self._program, "-c", config, "-l", self._home / "log"])
        self.bed.cleanup.enter_context(self._process)
        self.bed.cleanup.callback(self._process.kill)
        wait_until(self._is_ready, "nats-server to start")
        self._api = Client(self._address, f"{self._domain}.api", self.bed.cleanup)
        self._publisher = Client(self._address, f"{self._domain}.acks", self.bed.cleanup)
        self._pipeline = Pipeline(self._publisher.connection, b"}")
        self._wrap()
        sources = [{"name": "S", "external": {"api": f"$JS.{each._domain}.API"}} for each in self.upstreams]
        self._add_stream("S", {"sources": sources} if sources else {"subjects": ["idd.>"]})

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RelayError(f"nats-server ended with status {self._process.returncode}.")
        with suppress(FileNotFoundError):
            log = (self._home / "log").read_text()
            return "Server is ready" in log and (not self.upstreams or "Leafnode connection created" in log)
        return False

    def _wrap(self) -> None:
        """A stream has no file to wrap. This touches as much memory and page cache, and gives them back."""
        self._add_stream("FILLER", {"subjects": [f"{self._domain}.filler"]})
        count = sites.room_for(self.room) // MB
        filler = (Arrival(0, f"{self._domain}.filler", str(number), MB) for number in range(count))
        self._pipeline.burst(map(self._message, filler))()
        self._api.ask("STREAM.DELETE.FILLER")

    def _add_stream(self, name: str, settings: dict[str, Any]) -> None:
        self._api.ask(f"STREAM.CREATE.{name}", {"name": name, "storage": "file"} | settings)

    @property
    def pid(self) -> int:
        return self._process.pid

    def _message(self, arrival: Arrival) -> bytes:
        headers = b"NATS/1.0\r\n%b%b\r\n\r\n" % (_ID_HEADER, arrival.name.encode())
        line = (
            f"HPUB {arrival.group} {self._publisher.inbox} {len(headers)} {len(headers) + arrival.size}\r\n"
        )
        return b"".join([line.encode(), headers, content(arrival), b"\r\n"])

    def burst(self, arrivals: Sequence[Arrival]) -> Action:
        return self._pipeline.burst(map(self._message, arrivals))

    def _singly(self, arrivals: Sequence[Arrival]) -> Iterator[Action]:
        return iter([self.burst([arrival]) for arrival in arrivals])

    def _state(self) -> Any:
        return self._api.ask("STREAM.INFO.S")["state"]

    def _await(self, count: int, last: Arrival) -> None:
        goal = f"{count} messages"
        wait_until(lambda: self._state()["messages"] >= count, goal, sites.DELIVERY_SECONDS, interval=0.05)

    def _copies(self) -> Iterator[Copy]:
        consumer = {"stream_name": "S", "config": {"durable_name": "C", "ack_policy": "none"}}
        self._api.ask("CONSUMER.DURABLE.CREATE.S.C", consumer)
        state = self._state()
        batch = max(1, state["messages"] * _READ_BACK_BYTES // state["bytes"])
        for remaining in range(state["messages"], 0, -batch):
            self._api.send("CONSUMER.MSG.NEXT.S.C", {"batch": min(batch, remaining)})
            for _ in range(min(batch, remaining)):
                reply, headers, body = self._api.receive()
                name = headers.partition(_ID_HEADER)[2].partition(b"\r\n")[0]
                yield copy_of(name.decode(), [body], int(reply.split(b".")[-2]) / 1e9)


class TlsNats(Nats):
    """The link between the servers is encrypted, as relay's is."""

    def _leaf_settings(self) -> dict[str, Any]:
        if self.upstreams:
            remotes = [
                {"url": f"tls://{each._leaf_address}", "tls": {"ca_file": str(each._home / "certificate")}}
                for each in self.upstreams
            ]
            return {"remotes": remotes}
        request = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=benchmark"
        command = [*request.split(), "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        subprocess.run(command, cwd=self._home, check=True, capture_output=True)
        files = {"cert_file": str(self._home / "certificate"), "key_file": str(self._home / "key")}
        return {"listen": self._leaf_address, "tls": files}
