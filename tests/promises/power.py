"""A disk that loses power, for code that runs in this process.

It keeps its own image of what is durable. A sync brings one file, or the names in one directory, up to date.
Anything else may or may not have reached the image: each sector, each file's length and each name by itself,
and in any version that it had at a `write_back`. SQLite syncs where this cannot see, so its files are taken
to hold what it has committed, provided that it runs with `synchronous = full`.
"""

import os
import shutil
import stat
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

SECTOR = 512
_BLOCK = 64 * SECTOR
_CHANGES = ("pwritev", "posix_fallocate", "ftruncate", "truncate", "replace", "unlink", "mkdir")


class Stopped(BaseException):
    """The process is dead, so nothing that it does from now on has any effect."""


class _Node:
    """A file or a directory. The open descriptor keeps its inode's number from being used again."""

    def __init__(self, path):
        self.descriptor = os.open(path, os.O_RDONLY)
        self.is_directory = stat.S_ISDIR(os.fstat(self.descriptor).st_mode)
        self.names = {}
        self.data = bytearray()

    def cached(self):
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)


class Disk:
    def __init__(self, root, random):
        self.root = root
        self.calls_left = -1
        """The process stops at the call that brings this to 0."""
        self._random = random
        self._nodes = {}
        self._sync_all(self._node(root))

    @contextmanager
    def in_use(self):
        calls = {name: self._counted(getattr(os, name)) for name in _CHANGES}
        sync = self._counted(lambda descriptor: self._sync(self._node(f"/proc/self/fd/{descriptor}")))
        with patch.multiple(os, fsync=sync, fdatasync=sync, **calls):
            yield

    def _counted(self, call):
        def counted(*arguments, **keywords):
            self.calls_left -= self.calls_left > 0
            if not self.calls_left:
                raise Stopped
            return call(*arguments, **keywords)

        return counted

    def _node(self, path):
        inode = os.stat(path).st_ino
        return self._nodes.get(inode) or self._nodes.setdefault(inode, _Node(path))

    def _listing(self, directory):
        folder = Path(f"/proc/self/fd/{directory.descriptor}")
        return {path.name: self._node(path) for path in folder.iterdir() if ".db" not in path.name}

    def _sync(self, node):
        if node.is_directory:
            node.names = self._listing(node)
        else:
            node.data = bytearray(node.cached())

    def _sync_all(self, node):
        self._sync(node)
        for child in node.names.values():
            self._sync_all(child)

    def write_back(self):
        """Let some of what is not synced reach the disk: none, a little, most or all of each file."""
        self._write_back(self._node(self.root))

    def _write_back(self, node):
        share = self._random.choice((0, 0, 0.1, 0.9, 0.99, 1))
        if not node.is_directory:
            self._write_sectors(node, share)
            return
        listing = self._listing(node)
        for name in sorted(listing.keys() | node.names.keys()):
            if self._random.random() < share:
                node.names[name] = listing.get(name)
        node.names = {name: child for name, child in node.names.items() if child}
        for _, child in sorted([*node.names.items(), *listing.items()], key=lambda pair: pair[0]):
            self._write_back(child)

    def _write_sectors(self, node, share):
        cached, random = node.cached(), self._random
        if not share or cached == node.data:
            return
        length = random.choice(
            (len(cached), len(cached), random.randint(*sorted((len(cached), len(node.data)))))
        )
        node.data = node.data[:length].ljust(length, b"\0")
        length = min(length, len(cached))
        for block in range(0, length, _BLOCK):
            end = min(block + _BLOCK, length)
            if cached[block:end] != node.data[block:end]:
                for at in (at for at in range(block, end, SECTOR) if random.random() < share):
                    node.data[at : min(at + SECTOR, end)] = cached[at : min(at + SECTOR, end)]

    def cut(self):
        """Replace the files with what a power cut leaves of them."""
        self.write_back()
        before = self.root.rename(self.root.with_suffix(".cut"))
        _restore(self._node(before), self.root)
        for path in before.rglob("*.db*"):
            if (folder := self.root / path.parent.relative_to(before)).exists():
                path.rename(folder / path.name)
        self.close()
        shutil.rmtree(before)
        self._sync_all(self._node(self.root))

    def close(self):
        while self._nodes:
            os.close(self._nodes.popitem()[1].descriptor)


def _restore(node, path):
    if node.is_directory:
        path.mkdir()
        for name, child in node.names.items():
            _restore(child, path / name)
    else:
        path.write_bytes(node.data)
