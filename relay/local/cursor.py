"""Reading a site's queue and archive from another process, without a lock."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

from relay.archive.archive import whole_log
from relay.consumer import Products, Supply
from relay.errors import RelayError
from relay.files import replacing
from relay.local import control
from relay.local.directory import Site
from relay.product import Product
from relay.queue.entries import Entry
from relay.queue.log import RING_FILE
from relay.queue.records import Kind, Record
from relay.ranges import ENDLESS
from relay.reports import log
from relay.subscriptions.subscription import Subscription
from relay.words import counted, format_time

_REPORT_INTERVAL = 0.5
_POLL_INTERVAL = 0.1
_REMEMBERED_GROUPS = 10_000
_FIRST_SEARCH_BYTES = 1 << 20


class Place(NamedTuple):
    """Just after a record, or after some of its products."""

    position: int
    done: int
    """How many products of the record at `position` have been dealt with."""
    epoch: int
    ordinal: int
    latest: float


class Cursor(Supply):
    def __init__(
        self,
        site: Site,
        subscription: Subscription,
        since: float,
        *,
        name: str | None = None,
        with_bodies: bool = True,
        follow: bool = True,
        until: float | None = None,
        sync: Callable[[], None] = lambda: None,
        first_position: int | None = None,
        in_background: bool = False,
        admits: Callable[[Entry], bool] = lambda _: True,
        on_gap: Callable[[str, int], None] = lambda detail, _: log.warning("gap: %s", detail),
    ) -> None:
        """With a `name` it is durable. `sync` is then called before each new place is saved, and must make
        durable what was done with every product that has been taken off `unfinished`. With
        `in_background`, both happen in another thread, and reading goes on meanwhile. `on_gap` is told in a
        clause what was lost, and how many products that is.
        """
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise RelayError(f"{name!r} cannot name a place to resume from. Use letters, digits and . - _")
        self._lock = site.lock(f"cursor-{name}") if name else None
        if name and not self._lock:
            raise RelayError(f"Another program is resuming from {name!r}. Give each one a name of its own.")
        super().__init__()
        self._site = site
        self.subscription = subscription
        self._sync = sync
        self._admits = admits
        self._on_gap = on_gap
        self._name = name
        self._with_bodies = with_bodies
        self._file = site.directory / "cursors" / f"{name}.v1" if name else None
        self._log = whole_log(site.directory)
        self._scanned = 0
        self._client: control.Client | None = None
        self._reported_at = 0.0
        self._waking = False
        self._unmatched: set[str] | None = set()
        self._saved = self._load()
        self._since = 0.0 if self._saved else since
        if first_position is None:
            first_position = self._log.position_at(since)
        self._place = self._saved or Place(first_position, 0, ENDLESS, -1, since)
        self._batch: tuple[Place, list[int]] | None = None
        self._end = ENDLESS if follow else self._log.ring.head
        if until is not None:
            self._end = self._log.position_at(until)
        self._ahead: Iterator[Record] = iter(())
        self._saver: ThreadPoolExecutor | None = None
        self._saving: Future[None] | None = None
        self._report()
        self._saver = ThreadPoolExecutor(1) if in_background else None

    def _load(self) -> Place | None:
        if not self._file or not self._file.exists():
            return None
        try:
            place = Place(*json.loads(self._file.read_bytes()))
        except (ValueError, TypeError):
            raise RelayError(
                f"{self._file} is damaged. Delete it, and give `since` to say where to start."
            ) from None
        # After a power cut, or in a new queue file, a later epoch may use the same positions again.
        head = self._log.ring.head
        first = self._log.seek(self._log.position_past(lambda record: record.epoch <= place.epoch))
        later = first.position if first else head
        return place._replace(position=later, done=0) if later < place.position + bool(place.done) else place

    def skip_past(self, clues: Iterable[bytes], is_last: Callable[[Product], bool]) -> bool:
        """Go on from just after the newest such product in the queue or the spool. Say whether there is one.

        Only bundles whose headers contain one of the `clues` are looked into.
        """
        clues = tuple(clues)
        end, span = self._log.ring.head, _FIRST_SEARCH_BYTES
        while end > 0:
            start, found = max(0, end - span), None
            for record in self._log.records(start, end):
                if record.kind == Kind.ENTRY and any(map(record.meta.__contains__, clues)):
                    found = self._place_after(record, is_last) or found
            if found:
                self._place, self._since, self._ahead = found, 0.0, iter(())
                self._report()
                return True
            end, span = start, 2 * span
        return False

    def _place_after(self, record: Record, is_last: Callable[[Product], bool]) -> Place | None:
        entry = Entry.load(record)
        indexes = entry.shown if self._admits(entry) else ()
        for index, product in zip(indexes, self._log.products(record, entry, indexes), strict=True):
            if is_last(product):
                return Place(record.position, index + 1, record.epoch, record.ordinal, record.latest)
        return None

    @property
    def starts_late(self) -> bool:
        """Before it has been read: whether products received since `since` have already been let go."""
        oldest = self._log.seek(0)
        if not (oldest and oldest.ordinal and oldest.latest > self._since):
            return False
        return not self._log.archive.is_complete(
            self._place.position, oldest.position, self.subscription.groups
        )

    def refill(self) -> None:
        self.advance(self._offer)

    def advance(self, take: Callable[[Record, Entry | None], bool]) -> bool:
        """Pass each record to `take` until it says that it has enough. Say whether it did."""
        self._batch = None
        if time.monotonic() > self._reported_at + _REPORT_INTERVAL:
            self._report()
            self._check_not_replaced()
        return self._pass_on(self._ahead, take) or self._pass_on(self._records(), take)

    def _pass_on(self, records: Iterator[Record], take: Callable[[Record, Entry | None], bool]) -> bool:
        self._ahead = iter(())  # After an exception, start again from the place.
        for record in records:
            entry = Entry.load(record) if record.kind == Kind.ENTRY else None
            enough = take(record, entry)
            shown = entry.counted if entry else 0
            self._place = Place(record.end, 0, record.epoch, record.ordinal + shown, record.latest)
            if enough:
                self._ahead = records
                return True
        return False

    def _records(self) -> Iterator[Record]:
        """A record is archived before the queue lets it go, so looking there first misses none."""
        self._scanned = self._log.ring.head
        end = min(self._end, self._scanned)
        for record in self._log.records(self._place.position, end):
            if record.position > self._place.position:
                self._report_gap(record)
                yield from self._archived(record.position)
            yield record
        if self._place.position < end:
            yield from self._archived(end)

    def _archived(self, end: int) -> Iterator[Record]:
        groups = self.subscription.groups
        return self._log.archive.records(self._place.position, end, groups, self._with_bodies)

    def _offer(self, record: Record, entry: Entry | None) -> bool:
        done = self._place.done if record.position == self._place.position else 0
        if entry and self._admits(entry) and (indexes := self._select(record, entry, done)):
            self.unfinished.extend(self._log.products(record, entry, indexes))
            self._batch = Place(record.position, 0, record.epoch, record.ordinal, record.latest), indexes
        return self._batch is not None

    def _check_not_replaced(self) -> None:
        path = self._site.directory / RING_FILE
        drained = not self._log.seek(self._place.position)
        if drained and self._log.ring.is_replaced:
            raise RelayError(f"{path} has been replaced with a new queue. Start again, to read that one.")

    def _select(self, record: Record, entry: Entry, done: int) -> list[int]:
        columns = entry.bundle.columns
        if not (terms := self.subscription.terms(columns.group)):
            if self._unmatched is not None and len(self._unmatched) < _REMEMBERED_GROUPS:
                self._unmatched.add(columns.group)
            return []
        self._unmatched = None
        skipped = terms.filtered(columns) | terms.too_old(columns, time.time())
        indexes = [index for index in entry.shown if index >= done and index not in skipped]
        if not indexes or record.received < self._since:
            return []
        whole = self._log.read(record.position) if self._with_bodies and not record.body else record
        if whole and self._log.is_whole(entry):
            entry.bundle.bodies = whole.body
            return indexes
        if self._with_bodies:
            lost = counted(len(indexes), "product")
            self._on_gap(f"{lost} in {columns.group} could no longer be read from the queue", len(indexes))
        return []

    def _report_gap(self, following: Record) -> None:
        archive, place = self._log.archive, self._place
        if not 0 <= place.ordinal < following.ordinal:
            return
        if not archive.is_complete(place.position, following.position, self.subscription.groups):
            count = following.ordinal - place.ordinal
            self._on_gap(
                f"{counted(count, 'product')}, received between {format_time(place.latest)} and "
                f"{format_time(following.latest)}, left the queue before this subscription reached them"
                + "; it gets only those that were archived"
                * (archive.end > place.position),
                count,
            )

    @property
    def is_caught_up(self) -> bool:
        self._explain_if_empty()
        return True

    def _explain_if_empty(self) -> None:
        for note in self.subscription.near_misses(self._unmatched or ()):
            log.warning("%s", note)
            self._unmatched = None

    def idle(self) -> tuple[int | None, float]:
        self._explain_if_empty()
        if self._client and self._waking:
            self._take_wakeup(self._client)
        if not self._waking:
            self._tell(read=self._scanned)
        return (self._client.socket.fileno(), _REPORT_INTERVAL) if self._client else (None, _POLL_INTERVAL)

    def _take_wakeup(self, client: control.Client) -> None:
        try:
            client.receive()
            self._waking = False
        except BlockingIOError:
            pass
        except ConnectionError:
            self._hang_up()

    def _tell(self, read: int | None) -> None:
        if not self._client and (connection := self._site.connect()):
            self._client = control.Client(connection, timeout=0)
        if self._client:
            try:
                self._client.send(control.Follow(self._name, (self._saved or self._place).position, read))
                self._waking |= read is not None
            except (ConnectionError, BlockingIOError):
                self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client, self._waking = None, False

    def _report(self) -> None:
        if not self._saver:
            self._save(self._place)
        elif not self._saving or self._saving.done():
            if self._saving:
                self._saving.result()
            self._saving = self._saver.submit(self._save, self._place)
        self._tell(read=None)
        self._reported_at = time.monotonic()

    def _save(self, place: Place) -> None:
        if self._file and place != self._saved:
            if self._saved:
                self._sync()
            self._file.parent.mkdir(exist_ok=True)
            with replacing(self._file) as file:
                file.write(json.dumps(place).encode())
            self._saved = place

    def close(self) -> None:
        if self.unfinished and self._batch:
            start, indexes = self._batch
            self._place = start._replace(done=indexes[-len(self.unfinished)])
        with self._lock or nullcontext():
            if self._saver:
                self._saver.shutdown()
                self._saver = None
            if self._saving:
                self._saving.result()
            self._report()
            self._hang_up()
            self._log.archive.close()


def replay(site: Site, subscription: Subscription, since: float, until: float | None = None) -> Products:
    """The products that were received from `since` up to `until`, from the archive and the queue alike."""
    return Products(Cursor(site, subscription, since, until=until, follow=False), follow=False)
