"""Driving the engine in the test's own process."""

import os
import time
from contextlib import contextmanager
from itertools import count

from relay.demo.sandbox import wait_until
from relay.pqact.engine import Engine
from relay.pqact.setup import Setup
from relay.product import Product

IDS = count(1)


def made(name, data=b"", *, created=1709273220.25, late=False, attributes=None):
    pieces = [data[start : start + 262144] for start in range(0, len(data), 262144)]
    header = (f"{next(IDS):032x}", "wx.text", name, len(data), created, time.time(), "home", ("home",))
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
