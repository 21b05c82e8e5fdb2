"""Reading a site's queue and archive from another process, without a lock."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from relay.archive.archive import whole_log
from relay.consumer import Supply
from relay.errors import RelayError
from relay.local.bookmark import Bookmark, Place
from relay.local.directory import Site
from relay.product import Product
from relay.queue.damage import Suspicion, tell_writer
from relay.queue.entries import Entry
from relay.queue.records import Kind, Record
from relay.ranges import ENDLESS
from relay.reports import log
from relay.subscriptions.subscription import Subscription
from relay.words import counted, format_time

_REPORT_INTERVAL = 0.5
_POLL_INTERVAL = 0.1
_GATHER = 0.01
_REMEMBERED_GROUPS = 10_000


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
        gather: float = _GATHER,
        until: float | None = None,
        sync: Callable[[], None] = lambda: None,
        first_position: int | None = None,
        in_background: bool = False,
        is_waited_for: bool = True,
        admits: Callable[[Entry], bool] = lambda _: True,
        on_gap: Callable[[str, int], None] = lambda detail, _: log.warning("gap: %s", detail),
        on_unsaved: Callable[[OSError], None] | None = None,
    ) -> None:
        """With a `name` it is durable. `sync` is then called before each new place is saved, and must make
        durable what was done with every product that has been taken off `unfinished`. With
        `in_background`, both happen in another thread, and reading goes on meanwhile. `on_gap` is told in a
        clause what was lost, and how many products that is. With `on_unsaved`, reading goes on though the
        place cannot be saved, which suits a consumer that takes no harm from repeats. Unless it
        `is_waited_for`, the daemon neither spools for it nor wakes it.

        The first record after a lull wakes it at once. While more keep coming, it takes them every `gather`
        seconds, which costs it and the daemon far less than a wake-up for each.
        """
        super().__init__()
        self.subscription = subscription
        self.held_at: Place | None = None
        """For reading ahead of what has been dealt with: an earlier `place`, which is saved in its stead."""
        self._log = whole_log(site.directory)
        self._bookmark = Bookmark(site, self._log.ring, name, sync, on_unsaved, is_waited_for)
        self._log.on_damage = partial(_note_damage, site, self._bookmark.miss)
        self._admits = admits
        self._on_gap = on_gap
        self._with_bodies = with_bodies
        self._gather = gather
        self._scanned = self._idled_at = 0
        self._reported_at = 0.0
        self._unmatched: set[str] | None = set()
        saved = self._bookmark.saved = self._resumed(
            self._bookmark.load(partial(self._oldest, first_position))
        )
        self._since = 0.0 if saved else since
        # What arrives from now on is after a time that has passed, even if the clock is then set back.
        self._dated_below = self._log.ring.head if since <= time.time() else ENDLESS
        if first_position is None:
            first_position = self._log.position_at(since)
        self._place = saved or self._starting_at(first_position)
        self._batch: tuple[Place, list[int]] | None = None
        self._end = ENDLESS if follow else self._log.ring.head
        if until is not None:
            self._end = self._log.position_at(until)
        self._ahead: Iterator[Record] = iter(())
        self._report()
        if in_background:
            self._bookmark.save_in_background()

    def _starting_at(self, position: int) -> Place:
        """It has the count of earlier products, so that a gap shows even before anything has been read."""
        ordinal, first = self._log.ring.ordinal, self._log.seek(position)
        return Place(
            position, 0, ENDLESS, *((first.ordinal, first.latest) if first else (ordinal, time.time()))
        )

    def _oldest(self, first_position: int | None) -> Place:
        oldest = self._log.seek(first_position or 0)
        return self._starting_at(oldest.position if oldest else self._log.ring.head)

    def _resumed(self, place: Place | None) -> Place | None:
        """In a restored site or a new queue file, a later epoch may use the same positions again."""
        if not place:
            return None
        head = self._log.ring.head
        first = self._log.seek(self._log.position_past(lambda record: record.epoch <= place.epoch))
        later = first.position if first else head
        return place._replace(position=later, done=0) if later < place.position + bool(place.done) else place

    @property
    def place(self) -> Place:
        """How far it has read. While `advance` passes a record on, it is just before that record."""
        return self._place

    def rewind(self) -> None:
        """Read again from `held_at`."""
        self._place, self._ahead, self.held_at = self.held_at or self._place, iter(()), None

    def skip_past(self, clues: Iterable[bytes], is_last: Callable[[Product], bool]) -> bool:
        """Go on from just after such a product in the queue or the spool. Say whether there is one.

        Of several, it takes the first since `since`, which may repeat products where a later one loses them.
        Only bundles whose headers contain one of the `clues` are looked into.
        """
        clues, here = tuple(clues), self._place.position
        for record in chain(self._log.records(here, self._log.ring.head), self._log.records(0, here)):
            is_likely = record.kind == Kind.ENTRY and any(map(record.meta.__contains__, clues))
            if is_likely and (found := self._place_after(record, is_last)):
                self._place, self._since, self._ahead = found, 0.0, iter(())
                self._report()
                return True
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
            if record.position > self._place.position:
                self._bookmark.miss(self._place.position, record.position)
            if entry and entry.replaces is not None:
                entry.cached = entry.replaces not in self._bookmark.missed
            enough = take(record, entry)
            shown = entry.counted if entry else 0
            self._place = Place(record.end, 0, record.epoch, record.ordinal + shown, record.latest)
            if enough:
                self._ahead = records
                return True
        return False

    def _records(self) -> Iterator[Record]:
        self._scanned = self._log.ring.head
        span = self._place.position, min(self._end, self._scanned)
        return self._log.with_archived(*span, self.subscription.groups, self._with_bodies, self._report_gap)

    def _offer(self, record: Record, entry: Entry | None) -> bool:
        done = self._place.done if record.position == self._place.position else 0
        if entry and self._admits(entry) and (indexes := self._select(record, entry, done)):
            self.unfinished.extend(self._log.products(record, entry, indexes))
            self._batch = Place(record.position, 0, record.epoch, record.ordinal, record.latest), indexes
        return self._batch is not None

    def _check_not_replaced(self) -> None:
        path = self._log.ring.path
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
        if not indexes or (record.received < self._since and record.position < self._dated_below):
            return []
        if self.sift and not entry.listed and not (indexes := self.sift(columns, indexes)):
            return []
        whole = self._log.read(record.position) if self._with_bodies and not record.body else record
        if whole and self._log.is_whole(entry):
            entry.bundle.bodies = whole.body
            return indexes
        self._bookmark.miss(record.position, record.end)
        if self._with_bodies:
            self._log.on_damage(Suspicion(record.position, record.end, is_certain=False))
            lost = counted(len(indexes), "product")
            self._on_gap(f"{lost} in {columns.group} could no longer be read from the queue", len(indexes))
        return []

    def _report_gap(self, following: Record) -> None:
        archive, place = self._log.archive, self._place
        if not 0 <= place.ordinal < following.ordinal:
            return
        self._log.on_damage(Suspicion(place.position, following.position, is_certain=False))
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
        if self._gather and self._scanned != self._idled_at:
            self._idled_at = self._scanned
            return None, self._gather
        descriptor = self._bookmark.wakeup(self.held_at or self._place, self._scanned)
        return descriptor, _POLL_INTERVAL if descriptor is None else _REPORT_INTERVAL

    def _report(self) -> None:
        self._bookmark.move_to(self.held_at or self._place)
        self._reported_at = time.monotonic()

    def close(self) -> None:
        if not hasattr(self, "_log"):
            return
        if self.unfinished and self._batch:
            start, indexes = self._batch
            self._place = start._replace(done=indexes[-len(self.unfinished)])
        self._ahead = iter(())
        self._log.archive.close()
        del self._log  # Its files close once the products that were handed out have let go of it too.
        self._bookmark.close(self.held_at or self._place)


def _note_damage(site: Site, miss: Callable[[int, int], None], suspicion: Suspicion) -> None:
    if suspicion.is_certain:
        miss(suspicion.start, suspicion.end)
    tell_writer(site.directory, suspicion)
