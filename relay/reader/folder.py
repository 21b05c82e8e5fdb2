"""Writing products to DIR/GROUP/NAME. Whatever its name, each survives, whole, and inside DIR.

The newest product of a name has the plain name. Earlier ones, and late ones, have a hash of their content
before the extension. Writing the same thing twice changes nothing, so a crash leaves no extra copies.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from blake3 import blake3

from relay import files
from relay.errors import Reason
from relay.product import Buffer, Product, encode_name
from relay.reports import log
from relay.words import printable, without_nul

STATE_DIRECTORY = ".relay"

_DRAFT = b".relay-draft"
_LONGEST_PART = 255
_LONGEST_PATH = 1000
_DEEPEST = 32


class Folder:
    def __init__(self, directory: Path, protected: Callable[[str], str | None] = lambda _: None) -> None:
        """`protected` says what a real path is, if no product may take its place."""
        self.protected = protected
        self._real_root = os.fsencode(directory.resolve())
        self._root = os.fsencode(directory)
        self._unsynced: set[bytes] = set()

    def write(self, product: Product) -> str:
        """Gives the file's path."""
        *parents, leaf = path_parts(encode_name(product.name))
        directory = self._directory([product.group.encode(), *parents])
        draft, path = directory + b"/" + _DRAFT, directory + b"/" + leaf
        try:
            _fill(draft, product.chunks())
            if what := self.protected(os.fsdecode(self._real_root + path[len(self._root) :])):
                detail = f"{os.fsdecode(path)} is {what}, so the product of that name is put beside it"
                log.warning("%s: %s", Reason.NO_RIGHT, printable(detail))
                self._put(draft, path := _place(directory, leaf, _tag_of_file(draft)))
            elif _mode(path):
                path = self._share_name(directory, leaf, draft, late=product.late)
            else:
                self._put(draft, path)
        except OSError as error:
            _remove(draft)
            raise OSError(error.errno, error.strerror, path) from None
        return os.fsdecode(path)

    def _directory(self, parts: list[bytes]) -> bytes:
        directory = self._root
        for part in parts:
            # A file or a link that has the name is left alone: a link could lead out of the directory.
            while (mode := _mode(directory + b"/" + part)) and not stat.S_ISDIR(mode):
                part = _tagged(part, _tag([part]))
            if not mode:
                os.makedirs(directory + b"/" + part)
                self._unsynced.add(directory + b"/" + part)
            directory += b"/" + part
        return directory

    def _share_name(self, directory: bytes, leaf: bytes, draft: bytes, *, late: bool) -> bytes:
        path, tag = directory + b"/" + leaf, _tag_of_file(draft)
        holder = _tag_of_file(path)
        if holder == tag:
            os.unlink(draft)
            self._unsynced.add(path)
            return path
        if late or not holder:
            path = _place(directory, leaf, tag)
            self._put(draft, path)
            return path
        self._keep_too(path, _place(directory, leaf, holder), draft + b"-old")
        self._put(draft, path)
        _remove(_place(directory, leaf, tag))
        return path

    def _keep_too(self, path: bytes, aside: bytes, draft: bytes) -> None:
        """Not moved, so that the plain name is never missing. It will not be sent again after a power cut."""
        try:
            os.link(path, aside)
        except OSError:  # Some file systems have no links.
            _remove(draft)
            shutil.copy2(path, draft)
            files.sync(os.fsdecode(draft))
            os.replace(draft, aside)
        self._unsynced.add(aside)

    def _put(self, draft: bytes, path: bytes) -> None:
        os.replace(draft, path)
        self._unsynced.add(path)

    def sync(self) -> None:
        """Make what has been written durable. Any thread may call this."""
        paths = [os.fsdecode(self._unsynced.pop()) for _ in range(len(self._unsynced))]
        device_of = cache(_device_of)
        files.sync_many({path: device_of(path.rpartition("/")[0]) for path in paths})


def path_parts(name: bytes) -> list[bytes]:
    """The folders and file name for a product's name. Ordinary names come out as they went in."""
    parts = name.split(b"/")
    if len(_usable(name)) > _LONGEST_PATH or len(parts) > _DEEPEST:
        return [_tagged(_usable(b"_".join(parts)), _tag([name]))]
    return [
        each if len(each := _usable(part)) <= _LONGEST_PART else _tagged(each, _tag([part])) for part in parts
    ]


def _usable(part: bytes) -> bytes:
    """A part that only looks as if it had been changed is changed too, so that no two become one."""
    bare = part.lstrip(b"_")
    reserved = bare in (b"", b".", b"..") or bare.startswith(_DRAFT)
    return b"_" * reserved + without_nul(part)


def _place(directory: bytes, leaf: bytes, tag: bytes) -> bytes:
    """A path for content with this tag, at which there is nothing else."""
    mark = tag
    while _mode(path := directory + b"/" + _tagged(leaf, mark)) and _tag_of_file(path) != tag:
        mark = _tag([mark])
    return path


def _tagged(name: bytes, tag: bytes) -> bytes:
    stem, extension = os.path.splitext(name)
    if len(extension) > 16:
        stem, extension = name, b""
    if len(stem) > (room := _LONGEST_PART - len(extension) - len(tag) - 1):
        stem, tag = stem[:room].decode(errors="ignore").encode(), _tag([name, tag])
    return stem + b"~" + tag + extension


def _tag(content: Iterable[Buffer]) -> bytes:
    hasher = blake3()
    for piece in content:
        hasher.update(piece)
    return hasher.hexdigest(8).encode()


def _tag_of_file(path: bytes) -> bytes:
    """Empty for anything but a regular file."""
    if not stat.S_ISREG(_mode(path)):
        return b""
    with open(path, "rb") as file:
        return _tag(iter(lambda: file.read(1 << 20), b""))


def _fill(draft: bytes, content: Iterable[Buffer]) -> None:
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:  # A crash left it.
        os.unlink(draft)
        return _fill(draft, content)
    try:
        offset = 0
        for chunk in content:
            files.write_at(descriptor, offset, chunk)
            offset += len(chunk)
    finally:
        os.close(descriptor)


def _remove(path: bytes) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _device_of(directory: str) -> int:
    try:
        return os.stat(directory).st_dev
    except FileNotFoundError, NotADirectoryError:
        return 0


def _mode(path: bytes) -> int:
    """0 if there is nothing of that name."""
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0
