"""Keeping a cursor's place: in a file, to resume from, and at the daemon, which then keeps what follows."""

import json
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh32_intdigest

from relay import limits
from relay.errors import RelayError
from relay.files import make_directory, replacing
from relay.local import control
from relay.local.directory import Site
from relay.queue import inventory
from relay.queue.damage import tell_writer
from relay.queue.ring import Ring
from relay.ranges import Ranges
from relay.reports import log

_FILE = "cursors/{}.v1"


class Place(NamedTuple):
    """Just after a record, or after some of its products."""

    position: int
    done: int
    """How many products of the record at `position` have been dealt with."""
    epoch: int
    ordinal: int
    latest: float


class Bookmark:
    def __init__(
        self,
        site: Site,
        ring: Ring,
        name: str | None,
        sync: Callable[[], None],
        on_unsaved: Callable[[OSError], None] | None,
        is_waited_for: bool = True,
    ) -> None:
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise RelayError(f"{name!r} cannot name a place to resume from. Use letters, digits and . - _")
        self._lock = site.lock(f"cursor-{name}") if name else None
        if name and not self._lock:
            raise RelayError(f"Another program is resuming from {name!r}. Give each one a name of its own.")
        self.saved: Place | None = None
        self.missed = Ranges()
        """The positions that it had to pass over. It is shown what is fetched again in their stead."""
        self._site = site
        self._ring = ring
        self._name = name
        self._sync = sync
        self._on_unsaved = on_unsaved
        self._is_waited_for = is_waited_for
        self._file = site.directory / _FILE.format(name) if name else None
        self._saver: ThreadPoolExecutor | None = None
        self._saving: Future[None] | None = None
        self._client: control.Client | None = None
        self._waking = self._has_written = False

    def load(self, fallback: Callable[[], Place]) -> Place | None:
        if not self._file:
            return None
        if not self._file.exists():
            for path in inventory.take_missing(self._site.directory, _FILE.format(self._name)):
                self._report(f"{path} was deleted, so its subscription starts as a new one does")
            return None
        inventory.enter(self._site.directory, _FILE.format(self._name))
        if saved := _read(self._file):
            place, self.missed = saved
            return place
        self._report(f"{self._file} was damaged, so its subscription starts earlier, and may repeat products")
        self._write(self._file, place := fallback())
        return place

    def _report(self, damage: str) -> None:
        log.warning("damaged: %s", damage)
        tell_writer(self._site.directory, damage)

    def miss(self, start: int, end: int) -> None:
        self.missed.add(start, end)
        if len(self.missed) > limits.MISSED_RANGES:
            del self.missed.bounds[1:3]

    def save_in_background(self) -> None:
        self._saver = ThreadPoolExecutor(1)

    def move_to(self, place: Place) -> None:
        if not self._saver:
            self._save(place)
        elif not self._saving or self._saving.done():
            if self._saving:
                self._saving.result()
            self._saving = self._saver.submit(self._save, place)
        self._tell(place, read=None)

    def _save(self, place: Place) -> None:
        if not self._file or place == self.saved:
            return
        if self.saved:
            self._sync()
        try:
            self._write(self._file, place)
            self.saved = place
        except OSError as error:
            if not self._on_unsaved:
                raise
            self._on_unsaved(error)

    def _write(self, path: Path, place: Place) -> None:
        # Or a power cut could give the positions before this place to products that it has not seen.
        self._ring.sync_below(place.position + place.done)
        if not (self._has_written and path.parent.exists()):
            make_directory(path.parent)
        fields = [*place, list(self.missed.bounds)]
        with replacing(path) as file:
            file.write(json.dumps([*fields, _checksum(fields)]).encode())
        if not self._has_written:
            inventory.enter(self._site.directory, _FILE.format(self._name))
            self._has_written = True

    def wakeup(self, place: Place, read: int) -> int | None:
        """A descriptor that becomes readable once the queue has grown past `read`, if the daemon runs."""
        if self._client and self._waking:
            self._take_wakeup(self._client)
        if not self._waking:
            self._tell(place, read)
        return self._client.socket.fileno() if self._client else None

    def _take_wakeup(self, client: control.Client) -> None:
        try:
            client.receive()
            self._waking = False
        except BlockingIOError:
            pass
        except ConnectionError:
            self._hang_up()

    def _tell(self, place: Place, read: int | None) -> None:
        if self._is_waited_for and not self._client and (connection := self._site.connect()):
            self._client = control.Client(connection, timeout=0)
        if self._client:
            try:
                self._client.send(control.Follow(self._name, (self.saved or place).position, read))
                self._waking |= read is not None
            except ConnectionError, BlockingIOError:
                self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client, self._waking = None, False

    def close(self, place: Place) -> None:
        with self._lock or nullcontext():
            try:
                if self._saver:
                    self._saver.shutdown()
                    self._saver = None
                if self._saving:
                    self._saving.result()
                self.move_to(place)
            finally:
                self._hang_up()
                del self._ring


def saved_position(site: Site, name: str) -> int | None:
    """How far another process's cursor has durably got, unless its file is missing or damaged."""
    file = site.directory / _FILE.format(name)
    return saved[0].position if file.exists() and (saved := _read(file)) else None


def _read(file: Path) -> tuple[Place, Ranges] | None:
    with suppress(ValueError, TypeError):
        *fields, missed, checksum = json.loads(file.read_bytes())
        if checksum == _checksum([*fields, missed]):
            return Place(*fields), Ranges(missed)
    return None


def _checksum(fields: list[object]) -> int:
    return xxh32_intdigest(json.dumps(fields).encode())
