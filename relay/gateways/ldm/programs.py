"""Supervising the programs of EXEC entries.

async with trio.open_nursery() as nursery:
    programs = Programs(nursery, worker.site.directory)
    programs.configure(setup)  # Again after each reload. Cancelling the nursery stops them all.
    worker.publish({"problems": programs.problems()})
"""

import os
import shlex
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import trio

from relay import limits
from relay.backoff import Backoff
from relay.gateways.ldm.conf.entries import Exec
from relay.gateways.ldm.conf.execs import NEED_QUEUE
from relay.gateways.ldm.setup import Setup, environment, tools_folder
from relay.gateways.ldm.tools.links import link_tools
from relay.reports import log
from relay.words import format_duration, format_ending, printable

# This leads a program's process group, and ends the group when its input closes, however the worker died.
_GUARD = f"trap '' TERM; read _; kill -TERM 0; sleep {limits.LDM_PROGRAM_STOP_WAIT}; kill -KILL 0"


class Programs:
    def __init__(self, nursery: trio.Nursery, site: Path) -> None:
        self._nursery = nursery
        self._site = site
        self._running: dict[tuple[Exec, Path, int], _Program] = {}
        self._left_out: list[dict[str, str]] = []

    def configure(self, setup: Setup) -> None:
        """Start what is new and stop what is gone. The rest is left running."""
        counts = Counter(setup.execs.programs)
        wanted = [(entry, setup.home, copy) for entry, count in counts.items() for copy in range(count)]
        for key in self._running.keys() - wanted:
            self._running.pop(key).scope.cancel()
        if wanted or setup.execs.pqacts:
            link_tools(tools_folder(self._site), self._site)
        for key in wanted:
            if key not in self._running:
                self._running[key] = _Program(key[0].words, setup.home, environment(setup.home, self._site))
                self._nursery.start_soon(self._running[key].run)
        self._left_out = [
            {"cause": f"{name} is not started: it needs LDM's own queue file.", "fix": NEED_QUEUE[name]}
            for name in dict.fromkeys(entry.program for entry in setup.execs.need_queue)
        ]
        for problem in self._left_out:
            log.warning("%s %s", problem["cause"], problem["fix"])

    def problems(self) -> list[dict[str, str]]:
        fix = "See its lines in the log, and correct or remove its EXEC entry."
        failing = [{"cause": each.problem, "fix": fix} for each in self._running.values() if each.problem]
        return self._left_out + failing


class _Program:
    def __init__(self, words: tuple[str, ...], home: Path, environment: dict[str, str]) -> None:
        self.scope = trio.CancelScope()
        self.problem = ""
        self._words = words
        self._name = printable(Path(words[0]).name)
        self._home = home
        self._environment = os.environ | environment

    async def run(self) -> None:
        backoff = Backoff(limits.LDM_PROGRAM_FIRST_PAUSE, limits.LDM_PROGRAM_PAUSE)
        with self.scope:
            while True:
                try:
                    ending = format_ending(await self._run_guarded())
                except OSError as error:
                    ending = f"could not be started in {self._home}: {error.strerror}"
                pause = backoff.next_pause()
                self.problem = printable(f"{shlex.join(self._words)} {ending}.")
                log.error("%s It starts again in %s", self.problem, format_duration(pause))
                await trio.sleep(pause)

    async def _run_guarded(self) -> int:
        """Returns only if the program fails."""
        nowhere = subprocess.DEVNULL
        guard = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, process_group=0
        )
        assert guard.stdin
        async with guard.stdin:
            try:
                return await self._run_in(guard.pid)
            finally:
                os.killpg(guard.pid, signal.SIGKILL)
                with trio.CancelScope(shield=True):
                    await guard.wait()

    async def _run_in(self, group: int) -> int:
        process = await trio.lowlevel.open_process(
            self._words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._home,
            env=self._environment,
            process_group=group,
        )
        assert process.stdout
        self.problem = ""
        output = trio.CancelScope(shield=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._copy_to_log, process.stdout, output)
            try:
                if not await process.wait():
                    log.info("%s has finished", self._name)
                    await trio.sleep_forever()  # It may have left a daemon of its own behind.
            finally:
                # The output closes once the whole group has gone.
                os.killpg(group, signal.SIGTERM)
                output.deadline = trio.current_time() + limits.LDM_PROGRAM_STOP_WAIT
                with trio.CancelScope(shield=True, deadline=output.deadline):
                    await process.wait()
        return await process.wait()

    async def _copy_to_log(self, output: trio.abc.ReceiveStream, scope: trio.CancelScope) -> None:
        rest = b""
        with scope, suppress(trio.BrokenResourceError):
            async with output:
                async for piece in output:
                    *lines, rest = (rest + piece).split(b"\n")
                    rest = rest[: limits.LDM_PROGRAM_LINE_BYTES]
                    for line in lines:
                        self._log(line)
        self._log(rest)

    def _log(self, line: bytes) -> None:
        if text := line[: limits.LDM_PROGRAM_LINE_BYTES].decode(errors="backslashreplace").rstrip():
            log.info("%s: %s", self._name, printable(text))
