"""The actions. A store is written by the engine itself, and a command is a child process that it feeds."""

import os
import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import attrgetter

from relay.pqact import caller, payloads
from relay.pqact.filing import Files
from relay.pqact.jobs import Job, Step
from relay.pqact.rules import Action
from relay.product import Buffer, Product
from relay.reports import log
from relay.words import printable


class Store(ABC):
    @abstractmethod
    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        """Jobs with the same destination are done in order."""

    @abstractmethod
    def write(self, jobs: list[Job], files: Files) -> None:
        """Do jobs that share a destination, removing them from the list. An error leaves those not done."""


class Noop(Store):
    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return ""

    def write(self, jobs: list[Job], files: Files) -> None:
        jobs.clear()


class File(Store):
    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return step.full(args[-1])

    def write(self, jobs: list[Job], files: Files) -> None:
        for step, alike in groupby(jobs.copy(), attrgetter("step")):
            run, options = list(alike), step.options
            if options.overwrite:
                for job in _not_superseded(run):
                    files.replace(job, payloads.filtered(job.product, options))
            else:
                payload = Product.chunks if options.is_raw else partial(payloads.filtered, options=options)
                pieces = chain.from_iterable(map(payload, map(attrgetter("product"), run)))
                files.append(run[0].args[-1], step, pieces, flush=options.flush)
            for job in run if options.log else ():
                log.info("Filed in %s: %s", printable(job.args[-1]), printable(job.product.name))
            del jobs[: len(run)]


def _not_superseded(jobs: list[Job]) -> list[Job]:
    """A job whose file a command waits to read comes alone: see `ties`."""
    return jobs[max((index for index, job in enumerate(jobs) if job.in_turn), default=0) :]


class DbFile(Store):
    _TABLE = """create table if not exists products (
        key text primary key, "group" text, name text, created real, data blob)"""

    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return f"{step.action}\0{step.full(args[0])}"

    def write(self, jobs: list[Job], files: Files) -> None:
        path = files.places.prepare(jobs[0].args[0], jobs[0].step)
        with closing(sqlite3.connect(path, timeout=0)) as database, database:
            database.execute("pragma journal_mode = wal")
            database.execute(self._TABLE)
            for job in jobs:
                self._put(database, job)
        jobs.clear()

    def _put(self, database: sqlite3.Connection, job: Job) -> None:
        product, name = job.product, printable(job.product.name)
        key = printable(job.args[1]) if job.args[1:] else name
        held = database.execute("select created from products where key = ?", [key]).fetchone()
        if held and not job.may_replace(held[0]):
            return
        values = (key, product.group, name, product.created, product.size)
        row = database.execute("replace into products values (?, ?, ?, ?, zeroblob(?))", values).lastrowid
        with database.blobopen("products", "data", row or 0) as blob:
            for piece in product.chunks():
                blob.write(piece)


class Command(ABC):
    acknowledges = False
    """The child says when it has dealt with a product. For the others, having read it is enough."""

    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return "\0".join((step.action, step.directory, *args))

    def command(self, job: Job) -> Sequence[str]:
        return job.args

    def is_last(self, job: Job) -> bool:
        """Whether the child's input ends with this job, which its exit status then judges."""
        return job.step.options.close

    def is_raw(self, step: Step) -> bool:
        """Whether the input is just the product's bytes."""
        return False

    @abstractmethod
    def input(self, job: Job) -> Iterable[Buffer]: ...


class Pipe(Command):
    def is_raw(self, step: Step) -> bool:
        return step.options.is_raw

    def input(self, job: Job) -> Iterable[Buffer]:
        return payloads.filtered(job.product, job.step.options)


class FramedPipe(Command):
    def input(self, job: Job) -> Iterable[Buffer]:
        return payloads.framed(job.product)


class XdrPipe(Command):
    def input(self, job: Job) -> Iterable[Buffer]:
        return payloads.xdr(job.product)


class Exec(Command):
    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return super().destination(step, (step.rule,) if step.options.wait else args)

    def is_last(self, job: Job) -> bool:
        return True

    def input(self, job: Job) -> Iterable[Buffer]:
        return ()


class Python(Command):
    acknowledges = True

    def destination(self, step: Step, args: tuple[str, ...]) -> str:
        return super().destination(step, (step.rule,))

    def command(self, job: Job) -> Sequence[str]:
        return [sys.executable, "-P", "-m", caller.__name__, job.args[0], os.path.dirname(job.step.file)]

    def input(self, job: Job) -> Iterable[Buffer]:
        return caller.request(job.product, job.args[1:])


ACTIONS: dict[Action, Store | Command] = {
    Action.NOOP: Noop(),
    Action.FILE: File(),
    Action.STDIOFILE: File(),
    Action.DBFILE: DbFile(),
    Action.PIPE: Pipe(),
    Action.SPIPE: FramedPipe(),
    Action.XPIPE: XdrPipe(),
    Action.EXEC: Exec(),
    Action.PYTHON: Python(),
}
