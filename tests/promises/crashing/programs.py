"""The processes that publish and read. Each can be killed, and takes up its work when started again."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from relay.demo.sandbox import RELAY
from tests.promises.crashing.products import Label


class Program:
    """Has `name`, `process`, `start` and `stop`, as a `LocalSite` does."""

    def __init__(self, sandbox, name):
        self.name, self.process = name, None
        self.directory = sandbox.directory / name
        self.directory.mkdir()
        self.log_file = sandbox.directory / f"{name}.log"
        self._sandbox = sandbox

    def start(self, wait=False):
        with self.log_file.open("ab") as log:
            self.process = self._sandbox.run(
                self._command(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.directory,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
            )
        self._listener = threading.Thread(target=self._listen, args=[self.process.stdout], daemon=True)
        self._listener.start()

    def _listen(self, output):
        with output:
            for line in output:
                if line.endswith(b"\n"):
                    self._hear(line.decode())

    def _hear(self, line):
        pass

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self._listener.join()
            self._close_input()
            self.process = None

    def _close_input(self):
        self.process.stdin.close()


class Reader(Program):
    """What it lists is entered in `account`."""

    def __init__(self, sandbox, name, account, *arguments):
        super().__init__(sandbox, name)
        self._account, self._arguments = account, arguments

    def _command(self):
        return [*RELAY, "read", "--json", *self._arguments]

    def _hear(self, line):
        listed = json.loads(line)
        self._account.enter(Label.of(listed["name"]), is_late=listed["late"])


class Inserter(Program):
    def __init__(self, sandbox, name, site):
        super().__init__(sandbox, name)
        self.unacknowledged = {}
        self._site = site.directory

    def offer(self, label):
        self.unacknowledged[label] = None

    def _hear(self, line):
        self.unacknowledged.pop(Label.of(line.strip()))


class Api(Inserter):
    def start(self, wait=False):
        self._orders = SimpleQueue()
        for label in self.unacknowledged:
            self._orders.put(label)
        super().start()
        self._teller = threading.Thread(target=_tell, args=[self._orders, self.process.stdin], daemon=True)
        self._teller.start()

    def _command(self):
        return [sys.executable, Path(__file__).with_name("publish.py"), self._site]

    def offer(self, label):
        super().offer(label)
        if self.process:
            self._orders.put(label)

    def _close_input(self):
        self._orders.put(None)
        self._teller.join()


def _tell(orders, pipe):
    with suppress(BrokenPipeError), pipe:
        for label in iter(orders.get, None):
            os.write(pipe.fileno(), f"{label.name}\n".encode())


class Insert(Inserter):
    """Each run of `relay insert` takes all that is unacknowledged, and ends."""

    GROUP = "files.insert"

    def _command(self):
        shutil.rmtree(batch := self.directory / "batch", ignore_errors=True)
        batch.mkdir()
        for label in self.unacknowledged:
            (batch / label.name).write_bytes(label.content)
        return [*RELAY, "insert", "--site", self._site, "-g", self.GROUP, batch]

    def _hear(self, line):
        super()._hear(line.split()[1])


class Watch(Inserter):
    """A file is offered only once, by being put in the directory. It is taken away when acknowledged."""

    GROUP = "files.watch"

    def _command(self):
        return [*RELAY, "watch", "--site", self._site, "-g", self.GROUP, self.directory]

    def offer(self, label):
        (self.directory / ".draft").write_bytes(label.content)
        (self.directory / ".draft").rename(self.directory / label.name)

    def _hear(self, line):
        (self.directory / line.split()[2]).unlink(missing_ok=True)
