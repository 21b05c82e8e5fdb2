"""Driving the engine in the test's own process."""

import os
import sqlite3
import time
from contextlib import closing, contextmanager
from itertools import count

from relay import Publisher
from relay.demo.sandbox import wait_until
from relay.pqact.engine import Engine
from relay.pqact.setup import Setup
from relay.product import Product

IDS = count(1)
# It gives up after a minute, so that a failed test leaves nothing running.
GATE = "for i in $(seq 3000); do if [ -e open ]; then break; fi; sleep 0.02; done"


def made(name, data=b"", *, group="wx.text", created=1709273220.25, late=False, attributes=None):
    pieces = [data[start : start + 262144] for start in range(0, len(data), 262144)]
    header = (f"{next(IDS):032x}", group, name, len(data), created, time.time(), "home", ("home",))
    return Product(*header, attributes or {}, late, False, pieces.copy)


@contextmanager
def running(directory, rules=None):
    if rules is not None:
        (directory / "pqact.conf").write_text(rules)
    with Engine(Setup.of((directory / "pqact.conf",), directory / "data"), directory / "state") as engine:
        try:
            yield engine
        finally:
            engine.stop()


def until(engine, condition):
    def step():
        engine.act()
        return condition()

    wait_until(step, "the rules", interval=0.002)


def finish(engine, *products):
    engine.take(products)
    until(engine, lambda: engine.is_idle)
    until(engine, lambda: not engine.stop())


def acted(directory, rules, *products):
    with running(directory, rules) as engine:
        finish(engine, *products)
    return written(directory / "data")


def written(directory):
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(directory) for name in names)
    return {os.path.relpath(path, directory): content(path) for path in paths if "/.relay" not in path}


def content(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def publish(site, contents, group="wx.text"):
    with Publisher(site.directory) as publisher:
        for name, data in contents.items():
            publisher.send(group, name, data)


def wait_to_outgrow(path, size):
    wait_until(lambda: path.exists() and path.stat().st_size > size, f"{path.name} to grow", interval=0.001)


def wait_for(path, expected):
    if expected:
        wait_to_outgrow(path, len(expected) - 1)
    assert content(path) == expected


def add_migration(path):
    """Make a database look as a newer relay would leave it."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "insert into _sqlite_migrations (migration_set, name, applied_at) "
            "select migration_set, 'later', applied_at from _sqlite_migrations limit 1"
        )
