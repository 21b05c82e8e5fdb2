"""Three sites, two readers, rules and an archive, with a witness at each, for a test to load and to harm."""

import os
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from relay.demo.sandbox import children_of, wait_until
from tests.promises.crashing import products, witnesses
from tests.promises.crashing.ledger import Ledger
from tests.promises.crashing.programs import Insert, Reader

_LOOK_INTERVAL = 0.3
_STANDSTILL = 90.0
_ALARM = re.compile(r"^.*(?:Traceback|\bgap: |\bdamaged: ).*", re.MULTILINE)
_RULES = """\
groups={taken}\t^.+\tFILE\t-overwrite filed/&
groups={noted}\t^.+\tFILE\tappended
groups={noted}\t^.+\tPYTHON\tproducts:note notes
groups={commanded}\t^.+\tEXEC\t-wait touch touched/&
groups={commanded}\t^.+\tPIPE\t-close sh -c "cat >piped/.$$; mv piped/.$$ piped/&"
"""


class Network:
    """Readers, the archive and files of their own get the groups `taken`. Those `noted` are also appended
    to one file and given to a function, and for those `commanded` two commands are run.
    The last site wants `edge`.
    """

    def __init__(self, sandbox, *, taken, noted, commanded, archive_size, is_triangle, edge="*", **settings):
        self.ledger = Ledger()
        self._sandbox, self._groups = sandbox, {"taken": taken, "noted": noted, "commanded": commanded}
        self._witnesses, self._appended, self._edge = [], [], edge
        # Nothing slows an origin for its peers, so on shared cores it would starve them.
        self.origin = sandbox.site("origin", prefix=("nice",), **settings)
        self.relay, self.edge = (sandbox.site(name, **settings) for name in ("relay", "edge"))
        self.sites = [self.origin, self.relay, self.edge]
        self.relay.join(self.origin.invite("relay", may_invite=True), peers=[self.origin])
        self.edge.join(self.origin.invite("edge"), edge, peers=[self.relay, *[self.origin] * is_triangle])
        self.edge.configure(
            actions={"pqact": [self._rules("the edge's rules", self.edge.directory / "data")]},
            archive={"groups": taken, "max_size": archive_size},
        )
        self._witnesses.append(witnesses.archive(self.ledger.account("the archive", taken), self.edge))
        self.saver, self.actor = self._reader("saver", "--to", "."), self._reader("actor", "--pqact", "rules")
        self._rules("the actor's rules", self.actor.directory)
        self._watch_folder("the saver's folder", taken, self.saver.directory)
        self.programs = [*self.sites, self.saver, self.actor]
        self._is_over, self._threads = threading.Event(), ThreadPoolExecutor(32)

    def _reader(self, name, *arguments):
        invitation, taken = str(self.relay.invite(name)), self._groups["taken"]
        account = self.ledger.account(f"the {name}'s list", taken, may_repeat=True)
        return Reader(self._sandbox, name, account, invitation, taken, *arguments)

    def _rules(self, holder, directory):
        taken, noted, commanded = self._groups.values()
        for name in "filed", "touched", "piped":
            (directory / name).mkdir(parents=True)
        shutil.copy(products.__file__, directory)
        (directory / "rules").write_text(_RULES.format(**self._groups))
        self._watch_folder(f"FILE -overwrite in {holder}", taken, directory / "filed")
        self._watch_folder(f"EXEC in {holder}", commanded, directory / "touched", with_bodies=False)
        self._watch_folder(f"PIPE -close in {holder}", commanded, directory / "piped")
        account = self.ledger.account(f"PYTHON in {holder}", noted, may_repeat=True)
        self._witnesses.append(witnesses.notes(account, directory / "notes"))
        self._appended.append((f"FILE in {holder}", noted, directory / "appended"))
        return str(directory / "rules")

    def _watch_folder(self, holder, groups, directory, **options):
        account = self.ledger.account(holder, groups, may_repeat=True, is_ordered=False)
        self._witnesses.append(witnesses.folder(account, directory, **options))

    def start(self, *inserters, with_bodies):
        """The bodies in the queues of the sites `with_bodies` are checked too."""
        self._sandbox.start()
        wait_until(lambda: self.relay.linked() >= {"origin", "edge"}, "the sites to link")
        for site in self.sites:
            account = self.ledger.account(
                f"the {site.name}'s queue", self._edge if site is self.edge else "*"
            )
            self._witnesses.append(witnesses.queue(account, site, with_bodies=site in with_bodies))
        for program in self.saver, self.actor, *inserters:
            program.start()
        self.programs += inserters
        wait_until(lambda: self.relay.linked() >= {"saver", "actor"}, "the readers to link")
        self._looking = [self._threads.submit(self._look, witness) for witness in self._witnesses]

    def _look(self, witness):
        with closing(witness):
            for _ in witness:
                if self._is_over.wait(_LOOK_INTERVAL):
                    return

    def tend(self):
        """Nothing but `relay insert` may end unless it is killed."""
        for program in self.programs:
            if program.process and (status := program.process.poll()) is not None:
                assert isinstance(program, Insert) and status == 0, program.log_file.read_text()[-3000:]
                if program.unacknowledged:
                    program.stop()
                    program.start()
        for looking in self._looking:
            assert not looking.done(), looking.result()

    def settle(self):
        """Start all that is down, wait while anything moves, stop cleanly, and return the faults."""
        for program in self.programs:
            program.process.send_signal(signal.SIGCONT) if program.process else program.start(wait=False)
        behind, moved_at = None, time.monotonic()
        while behind != 0 and time.monotonic() < moved_at + _STANDSTILL:
            time.sleep(_LOOK_INTERVAL)
            self.tend()
            if behind != (behind := sum(abs(each.behind) for each in self.ledger.accounts)):
                moved_at = time.monotonic()
        for program in self.actor, self.edge:
            program.stop()
        self.close()
        for holder, groups, file in self._appended:
            witnesses.appended(self.ledger.account(holder, groups), file)
        logs = {program.name: program.log_file.read_text() for program in self.programs}
        alarms = [f"{name}: {line}" for name, log in logs.items() for line in _ALARM.findall(log)[:5]]
        return self.ledger.faults() + alarms

    def close(self):
        self._is_over.set()
        self._threads.shutdown()

    def workers(self, name):
        """The ids of the edge's workers of that name: one, or none while it is down."""
        daemon = self.edge.process
        return [pid for pid in (children_of(daemon.pid) if daemon else ()) if name in _arguments(pid)]


def _arguments(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return []


def disk_used(directory, without=None):
    used = 0
    for parent, folders, names in os.walk(directory):
        folders[:] = set(folders) - {without}
        for name in names:
            with suppress(FileNotFoundError):
                used += os.lstat(f"{parent}/{name}").st_blocks * 512
    return used
