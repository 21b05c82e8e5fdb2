"""Honest calls to every port of a site, in a crowd of silent and dribbling connections.

It runs in a network namespace, since the LDM gateway asks a name server about each caller.
"""

import resource
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from relay import Publisher, subscribe
from relay.demo.sandbox import Sandbox, wait_until
from relay.words import parse_address
from tests.gateways.ldm.wire import OPEN, Gateway, wanted
from tests.gateways.nntp.news import listening, talking
from tests.web.client import get, wait_for_web

ADDRESSES = [f"127.0.1.{number}" for number in range(1, 13)]
OPENINGS = {
    "native": b"\x16\x03\x01\x3f\xff\x01\x00\x3f\xfb",
    "web": b"GET / HTTP/1.1\r\nX: ",
    "ldm": b"\x80\x00\x20\x00",
    "nntp": b"GROUP ",
}
"""How a message starts that never ends."""


class Crowd:
    """It keeps opening connections to each port, and dribbles on every other one."""

    def __init__(self, ports, size, random):
        self.opened = 0
        self._ports, self._size, self._random = ports, size * len(ports), random
        self._connections = deque()

    @contextmanager
    def pressing(self):
        stopping = threading.Event()
        thread = threading.Thread(target=self._press, args=[stopping])
        thread.start()
        try:
            wait_until(lambda: self.opened >= self._size, "the crowd to gather", timeout=200)
            yield
        finally:
            stopping.set()
            thread.join()
            for connection in self._connections:
                connection.close()

    def _press(self, stopping):
        while not stopping.wait(0.05 if self.opened >= self._size else 0.004):
            for kind, address in self._ports.items():
                self._open(address, OPENINGS[kind] * self._random.randrange(2))
            with suppress(OSError):
                self._random.choice(self._connections).send(b"a")
            while len(self._connections) > self._size:
                self._connections.popleft().close()

    def _open(self, address, opening):
        self._connections.append(connection := socket.socket())
        connection.setblocking(False)
        connection.bind((self._random.choice(ADDRESSES), 0))
        connection.connect_ex(parse_address(address))
        with suppress(OSError):  # The listener's backlog is full, so the kernel will try again.
            connection.send(opening)
            self.opened += 1


def call_in_a_crowd(sandbox, descriptors, size, calls, seed):
    ldm = Gateway(sandbox, "crowded", *OPEN, prefix=["prlimit", f"--nofile={descriptors}"])
    site = ldm.site
    site.web = sandbox.free_address()
    site.configure(web={"listen": site.web}, nntp={"listen": sandbox.free_address(), "newsreaders": "*"})
    invitation = str(site.invite("honest"))
    site.start()
    ldm.listening(), wait_for_web(site)
    ports = {"native": site.address, "web": site.web, "ldm": ldm.table["listen"], "nntp": listening(site)}
    crowd = Crowd(ports, size, Random(seed))
    with subscribe("idd.*", invitation=invitation) as regular:
        wait_until(site.linked, "the regular reader")
        with crowd.pressing():
            for number in range(calls):
                group, name = f"idd.exp.{number}", f"p{number}"
                with Publisher(site.directory) as publisher:
                    path = f"/products/{publisher.publish(group, name, b'Tornado').id}"
                assert next(regular).name == name
                with subscribe(group, invitation=invitation) as newcomer:
                    assert next(newcomer).data == b"Tornado"
                assert get(site, path).body == b"Tornado"
                assert ldm.pull(1, wanted("EXP", f"^{name}$"))[0][1] == b"Tornado"
                with talking(ports["nntp"]) as newsreader:
                    assert len(newsreader.articles(group)) == 1
            site.reload()
    assert not any(worker["restarts"] for worker in site.status()["workers"].values())
    return crowd.opened


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with Sandbox(Path(sys.argv[1])) as sandbox:
        print(call_in_a_crowd(sandbox, *map(int, sys.argv[2:])))
