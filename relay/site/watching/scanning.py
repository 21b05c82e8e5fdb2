"""Finding the files that no event told of."""

import os
from collections.abc import Callable, Iterator

from relay import limits
from relay.site.watching.events import Events
from relay.site.watching.ledger import Ledger
from relay.site.watching.reading import is_remote, stamp_of

_STEP = 256


class Scanner:
    """A scan yields None now and then, so that its caller can see to other things."""

    def __init__(
        self,
        root: str,
        site_directory: str,
        ledger: Ledger,
        events: Events,
        is_new: Callable[[str, bytes], bool],
        on_error: Callable[[str, OSError], None],
    ) -> None:
        self.met_remote = False
        self._device: int | None = None
        self._root = root
        self._site_directory = site_directory
        self._ledger = ledger
        self._events = events
        self._is_new = is_new
        self._on_error = on_error

    def scan(self, top: str) -> Iterator[str | None]:
        """The files below a directory that are not in the ledger as they are now, oldest first."""
        found: list[tuple[int, str]] = []
        files = known = 0
        for files, (path, status) in enumerate(self._walk(top), 1):
            version, stamp = self._ledger.get(path), stamp_of(status)
            known += version is not None
            if not (version and version.stamp == stamp) and self._is_new(path, stamp):
                found.append((status.st_mtime_ns, path))
            if len(found) >= limits.WATCH_SORTED:
                yield from (path for _, path in sorted(found))
                found.clear()
            if files % _STEP == 0:
                yield None
        some_are_gone = not top and self._is_mounted(bool(files)) and known < self._ledger.count()
        yield from (path for _, path in sorted(found))
        if some_are_gone:
            yield from self._prune()

    def _is_mounted(self, has_files: bool) -> bool:
        """An empty mount point must not make the ledger forget the files that will be back."""
        try:
            device = os.stat(self._root).st_dev
        except OSError:
            return False
        if has_files or not self._ledger.count():
            self._device = device
        return device == self._device

    def _walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        directories = [top]
        while directories:
            directory = directories.pop()
            if "/." in f"/{directory}" or self._root + directory == self._site_directory:
                continue
            self._events.watch(directory)  # First, or a file could fall between the listing and the events.
            try:
                self.met_remote |= is_remote(os.stat(self._root + directory).st_dev)
                with os.scandir(self._root + directory) as entries:
                    for entry in entries:
                        try:
                            if entry.is_dir(follow_symlinks=False):
                                directories.append(f"{directory}{entry.name}/")
                            else:
                                yield directory + entry.name, entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
            except OSError as error:
                if not (directory and isinstance(error, FileNotFoundError | NotADirectoryError)):
                    self._on_error(directory, error)

    def _prune(self) -> Iterator[None]:
        for count, path in enumerate(self._ledger.paths(), 1):
            try:
                os.lstat(self._root + path)
            except FileNotFoundError, NotADirectoryError:
                self._ledger.note(path, None)
            except OSError:
                pass  # It may well be there still.
            if count % _STEP == 0:
                yield None
