"""Starting `relay` commands as forks of a process that has already imported them.

Importing is most of what a short-lived process costs. A fork is a process in every other way: it has its own
id, files, locks and signals. Whatever needs more than that, or an interpreter's own start, gets a real start.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from pkgutil import walk_packages
from tempfile import TemporaryFile

import relay
from relay import linux
from relay.demo.sandbox import RELAY
from relay.process import prepare_process

NOT_PRELOADED = ("relay.__main__", "relay.demo", "relay.gateways", "relay.web")
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")
STREAMS = ("stdin", "stdout", "stderr")
LONGEST_REQUEST = 100_000

_forker = None


@contextmanager
def forks():
    """Within this, `popen` and `run` fork where they can."""
    global _forker
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # Forks keep its `sys.stdout`, which must not expect to be able to seek.
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.PIPE), ours:
        theirs.close()
        _forker = Forker(ours)
        try:
            yield
        finally:
            _forker = None


def popen(command, **options):
    return Fork(command, **options) if can_fork(command, options) else subprocess.Popen(command, **options)


def run(command, input, **options):
    """Like `subprocess.run` with `capture_output`."""
    if not can_fork(command, options):
        return subprocess.run(command, input=input, capture_output=True, **options)
    reading, writing = os.pipe()
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        with open(reading) as stdin:
            fork = Fork(command, stdin=stdin, stdout=stdout, stderr=stderr, **options)
        try:
            with suppress(BrokenPipeError), open(writing, "wb") as pipe:
                pipe.write(input)
            fork.wait()
        finally:
            fork.kill()
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(command, fork.returncode, stdout.read(), stderr.read())


def can_fork(command, options):
    return (
        _forker
        and tuple(command[: len(RELAY)]) == RELAY
        and options.keys() <= {*STREAMS, "cwd", "process_group"}
        and not {options.get(each) for each in STREAMS} & {subprocess.PIPE, subprocess.STDOUT}
        and start_settings() == _forker.settings
    )


def start_settings():
    return {name: value for name, value in os.environ.items() if name.startswith(READ_AT_START)}


class Forker:
    """The tests' end of the process that forks."""

    def __init__(self, channel):
        self.settings, self._channel, self._turn = start_settings(), channel, threading.Lock()

    def ask(self, request, descriptors=()):
        with self._turn:
            socket.send_fds(self._channel, [json.dumps(request, default=os.fsdecode).encode()], descriptors)
            return int(self._channel.recv(100))


class Fork:
    """Stands in for a `Popen` that has no pipes."""

    def __init__(self, command, cwd=".", process_group=None, **streams):
        self.args, self.returncode, self._forker = command, None, _forker
        start = {"command": command, "cwd": os.path.abspath(cwd), "group": process_group}
        with open(os.devnull, "r+b") as nothing:
            files = [streams.get(name, number) for number, name in enumerate(STREAMS)]
            files = [nothing if each == subprocess.DEVNULL else each for each in files]
            descriptors = [each if isinstance(each, int) else each.fileno() for each in files]
            self.pid = _forker.ask(start | {"environment": dict(os.environ)}, descriptors)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            waiter, ending = select.poll(), linux.pidfd_open(self.pid)
            try:
                waiter.register(ending, select.POLLIN)
                if not waiter.poll(timeout and timeout * 1000):
                    raise subprocess.TimeoutExpired(self.args, timeout)
            finally:
                os.close(ending)
            self.returncode = self._forker.ask({"reap": self.pid})
        return self.returncode

    def send_signal(self, how):
        if self.poll() is None:
            os.kill(self.pid, how)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve(channel):
    """Returns only in a fork."""
    while True:
        message, descriptors, *_ = socket.recv_fds(channel, LONGEST_REQUEST, len(STREAMS))
        request = json.loads(message) if message else sys.exit()
        if "reap" in request:
            answer = os.waitstatus_to_exitcode(os.waitpid(request["reap"], 0)[1])
        elif not (answer := os.fork()):
            return become(descriptors, **request)
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(b"%d" % answer)


def become(descriptors, command, cwd, group, environment):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if group is not None:
        os.setpgid(0, group)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.orig_argv, sys.argv[1:] = command, command[len(RELAY) :]


def preload():
    prepare_process()
    for module in walk_packages(relay.__path__, "relay."):
        if not module.name.startswith(NOT_PRELOADED):
            import_module(module.name)
    import_module("cryptography.hazmat.primitives.serialization")  # pyOpenSSL leaves it until it is needed.
    gc.freeze()


if __name__ == "__main__":
    preload()
    with socket.socket(fileno=os.dup(0)) as requests:
        serve(requests)
    runpy.run_module("relay", run_name="__main__")
