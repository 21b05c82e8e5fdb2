"""The worker that takes an LDM's place. Each connection has a thread, and this one looks after them."""

import os
import resource
import threading
import time
import traceback
from functools import partial

import trio

from relay import limits
from relay.errors import Reason, RelayError
from relay.gateways.ldm.callers import Caller, Callers
from relay.gateways.ldm.conf.execs import Rtstats
from relay.gateways.ldm.context import Context
from relay.gateways.ldm.intake import Intake
from relay.gateways.ldm.marks import MARKS_FILE, Mark, load_marks, save_marks
from relay.gateways.ldm.programs import Programs
from relay.gateways.ldm.protocol.messages import Spec
from relay.gateways.ldm.rtstats import Reporter
from relay.gateways.ldm.setup import Setup, parse
from relay.gateways.ldm.upstream import Family, Source, Upstream
from relay.local.listening import Port
from relay.local.worker import Worker
from relay.reports import log

_LOOK_INTERVAL = 0.2
_SAVE_INTERVAL = 1.0
_STOP_WAIT = 0.4
_DESCRIPTORS = 8 * limits.LDM_CLIENTS


def work(worker: Worker) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    threading.excepthook = _give_up
    trio.run(Gateway(worker).run)


def _give_up(failure: threading.ExceptHookArgs) -> None:
    """A feed must not stay dead while the rest looks well. relayd starts the worker again."""
    if isinstance(failure.exc_value, RelayError | OSError):
        log.critical("%s", failure.exc_value)
    else:
        traceback.print_exception(failure.exc_value)
    os._exit(1)


class Gateway:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._context = Context(worker.site, self._load(), worker.tally.report, worker.may_export)
        self._marks_file = worker.site.directory / MARKS_FILE
        self._saved = load_marks(self._marks_file, worker.tally.report)
        self._upstreams: dict[Source, Upstream] = {}
        self._reporters: dict[Rtstats, Reporter] = {}
        self._callers = Callers(self._context)
        self._port = Port("ldm", "LDMs", self._callers.admit, self._context.report)
        self._conf_problems: list[dict[str, str]] = []

    def _load(self) -> Setup:
        setup = parse(self._worker.table, self._worker.site.directory)
        setup.check()
        _ = setup.sorter  # Its table is read now, while that is known to be sound.
        return setup

    async def run(self) -> None:
        worker = self._worker
        async with trio.open_nursery() as nursery:
            programs = Programs(nursery, worker.site.directory)
            self._configure(programs)
            nursery.start_soon(self._port.run)
            nursery.start_soon(self._keep_saving)
            while not worker.stopping:
                if worker.take_reload():
                    self._reload(programs)
                problems = self._conf_problems + self._port.problems + programs.problems()
                worker.publish({"peers": self._peers(), "problems": problems})
                with trio.move_on_after(_LOOK_INTERVAL):
                    await trio.lowlevel.wait_readable(worker.wakeup)
            nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._stop)

    def _reload(self, programs: Programs) -> None:
        try:
            self._context.setup = self._load()
        except RelayError as error:
            log.error("%s The gateway goes on as it was.", error)
            self._conf_problems = [{"cause": str(error), "fix": "Correct it, and run `relay reload`."}]
            return
        self._conf_problems = []
        self._configure(programs)
        for caller in self._callers.present():
            caller.reconsider()

    def _configure(self, programs: Programs) -> None:
        setup = self._context.setup
        self._port.move_to(setup.listen)
        for entry in self._reporters.keys() - setup.execs.rtstats:
            self._reporters.pop(entry).stop()
        for entry in set(setup.execs.rtstats) - self._reporters.keys():
            self._reporters[entry] = Reporter(self._context, entry)
            self._reporters[entry].start()
        self._configure_upstreams(setup)
        programs.configure(setup)

    def _configure_upstreams(self, setup: Setup) -> None:
        requests, registry = setup.conf.requests, setup.registry
        sources = [Source(each.host, each.port, (Spec(each.feedtypes, each.pattern),)) for each in requests]
        families = {source.specs: each.family for source, each in self._upstreams.items()}
        for source in self._upstreams.keys() - sources:
            self._upstreams.pop(source).stop()
        for source in sources:
            if source not in self._upstreams:
                family = families.setdefault(source.specs, Family(partial(Intake, self._context)))
                mark = self._saved.get(str(source)) or Mark(max(0.0, time.time() - registry.time_offset))
                self._upstreams[source] = Upstream(
                    source, family, mark, registry.max_latency, self._context.report
                )
                self._upstreams[source].start()

    def _peers(self) -> list[dict[str, object]]:
        standings = [each.standing for each in self._upstreams.values()]
        standings += [each.standing for each in self._callers.present() if each.standing.state == "up"]
        standings += [each.standing for each in self._reporters.values() if each.standing.state != "dialling"]
        return [each.row() for each in standings]

    async def _keep_saving(self) -> None:
        while True:
            await trio.sleep(_SAVE_INTERVAL)
            await trio.to_thread.run_sync(self._save, self._marks())

    def _marks(self) -> dict[str, Mark]:
        return {str(source): each.mark for source, each in self._upstreams.items()}

    def _save(self, marks: dict[str, Mark]) -> None:
        try:
            if marks != self._saved:
                save_marks(self._marks_file, marks)
                self._saved = marks
        except OSError as error:
            self._context.report(Reason.DISK, f"cannot save {self._marks_file}: {error.strerror}")

    def _stop(self) -> None:
        threads: list[Upstream | Caller] = [*self._upstreams.values(), *self._callers.present()]
        for each in threads:
            each.stop()
        deadline = time.monotonic() + _STOP_WAIT
        for each in threads:
            each.join(max(0.0, deadline - time.monotonic()))
        self._save(self._marks())
