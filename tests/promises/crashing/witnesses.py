"""Entering in an account what a queue, an archive, a folder or an action's file holds.

Each is a generator that yields whenever it has caught up.
"""

import os
from contextlib import closing
from pathlib import Path

from relay.archive.archive import whole_log
from relay.local.cursor import Cursor
from relay.queue.entries import Entry
from relay.subscriptions.parsing import parse_subscription
from relay.subscriptions.patterns import parse_patterns
from tests.promises.crashing.products import Label


def queue(account, site, *, with_bodies):
    cursor = Cursor(site.site, parse_subscription("*"), 0.0, name="witness", with_bodies=with_bodies)
    with closing(cursor):
        while True:
            cursor.refill()
            if not cursor.unfinished:
                yield
            while cursor.unfinished:
                _enter(account, cursor.unfinished.popleft(), with_bodies)


def archive(account, site):
    position = 0
    with closing(whole_log(site.directory)) as log:
        while True:
            for record in log.archive.records(position, log.archive.end, parse_patterns("*"), True):
                entry, position = Entry.load(record), record.end
                for product in log.products(record, entry, entry.shown):
                    _enter(account, product, with_body=True)
            yield


def _enter(account, product, with_body):
    label = Label.of(product.name)
    account.enter(label, is_whole=not with_body or product.data == label.content, is_late=product.late)


def folder(account, directory, *, with_bodies=True):
    """It deletes each file that it has checked, as a user's own program might."""
    while True:
        for parent, folders, names in os.walk(directory):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for file in [Path(parent, name) for name in names if not name.startswith(".")]:
                label = Label.of(file.name)
                account.enter(label, is_whole=not with_bodies or file.read_bytes() == label.content)
                file.unlink()
        yield


def notes(account, file):
    with file.open("a+") as lines:
        lines.seek(0)
        while True:
            for name, is_whole in map(str.split, lines):
                account.enter(Label.of(name), is_whole=is_whole == "True")
            yield


def appended(account, file):
    """Not a generator: an append can be undone, so this is for when its writer has stopped."""
    with file.open("rb") as products:
        while line := products.readline():
            label = Label.of(line.decode().strip())
            account.enter(label, is_whole=line + products.read(label.filling) == label.content)
