"""Keeping the statistics and the trail as products pass."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import trio

from relay import limits
from relay.codec.bundle import Bundle, Columns, ids_at
from relay.errors import Reason, Refusal
from relay.insight.statistics import Passing, entries_between, load_statistics, save_statistics
from relay.insight.trail import DUPLICATE_INSERT, KEY_BYTES, Arrival, Departure, Trail
from relay.local import control
from relay.peer.context import Context
from relay.peer.messages import Listed
from relay.peer.witness import Witness
from relay.product import SITES_GROUP, Buffer
from relay.queue.entries import Entry
from relay.queue.publishing import Verdict
from relay.queue.writer import Queue
from relay.site.intake import Intake, Outlet
from relay.trust.passes import Pass

_TICK = 1.0
_TURN = 0.002
_BUNDLE_WEIGHT = (
    7  # In names. It keeps the pause for a block of small bundles to a fraction of a millisecond.
)


class Recorder(Witness):
    def __init__(self, directory: Path, queue: Queue) -> None:
        self.statistics = load_statistics(directory, time.time())
        self._directory = directory
        self._queue = queue
        self._arrivals = Trail(directory, Arrival)
        self._departures = Trail(directory, Departure)
        self._unwritten_names = 0
        self._uncounted: list[Passing] = []
        self.unnoted = range(min(self.statistics.position, queue.ring.head), queue.ring.head)
        """The positions of what came while no daemon was counting."""

    def arrived(self, entry: Entry) -> None:
        stream = self._queue.index.streams[entry.network][entry.key]
        self._uncounted.append(Passing.of(entry, stream.touched))
        self._add(Arrival.of(entry, stream.last, stream.touched))

    def count(self) -> None:
        """Bring the statistics up to date. Doing so for each bundle would add to its latency."""
        passings, self._uncounted = self._uncounted, []
        self.statistics.count([each for each in passings if each.group != SITES_GROUP])

    def _add(self, arrival: Arrival) -> None:
        self._arrivals.unwritten.append(arrival)
        self._unwritten_names += len(arrival.names) + _BUNDLE_WEIGHT
        if self._unwritten_names >= limits.TRAIL_BLOCK_NAMES:
            self.flush()

    def sent(self, bundle: Bundle, peer: Pass) -> None:
        departure = Departure(bundle.seal[:KEY_BYTES], time.time(), peer.name)
        if bundle.absent:
            departure.absent = list(bundle.absent)
        self._departures.unwritten.append(departure)
        if len(self._departures.unwritten) >= limits.TRAIL_BLOCK_NAMES:
            self.flush()

    def refused(self, columns: Columns, sender: str, refusal: Refusal) -> None:
        self._add(
            Arrival(
                time.time(), columns.group, columns.names, columns.all_ids, [sender], refusal=str(refusal)
            )
        )

    def inserted_again(self, columns: Columns, sender: str, verdict: Verdict) -> None:
        names = [columns.names[index] for index in verdict.duplicates]
        ids = ids_at(verdict.ids, verdict.duplicates)
        self._add(Arrival(time.time(), columns.group, names, ids, [sender], refusal=DUPLICATE_INSERT))

    def catalogue(self, context: Context) -> Iterator[Listed]:
        self.count()
        now = time.time()
        for (network, name), tracked in list(self.statistics.groups.items()):
            if network == context.network.id:
                group, terms = self.statistics.describe(tracked, now), context.terms(name)
                publishes = (context.network.own.site, name) in context.sink.streams
                rates = group.hourly_products, group.hourly_bytes, group.peak_hourly_bytes
                silence = max(0.0, now - (group.last or now))
                is_whole = publishes or bool(terms and terms.unfiltered)
                yield Listed(name, *rates, group.watched, silence, is_whole, tracked.samples[::-1])

    def flush(self) -> None:
        self.count()
        self._unwritten_names = 0
        room = min(max(self._queue.ring.capacity // 2, limits.TRAIL_SMALLEST), limits.TRAIL_LARGEST)
        try:
            try:
                self._arrivals.write(room)
            finally:
                self._departures.write(min(room, limits.TRAIL_SENDS_BYTES))
        except OSError as error:
            self._queue.report(Reason.DISK, f"cannot keep the trail of products: {error.strerror}", 1)

    async def run(self) -> None:
        await self._catch_up()
        saved_at = ticked_at = trio.current_time()
        while True:
            await trio.sleep(_TICK)
            now = trio.current_time()
            # Time spent frozen or suspended is no silence of any group's.
            self.statistics.uptime += min(now - ticked_at, 5 * _TICK)
            ticked_at = now
            self.flush()
            if now > saved_at + limits.STATISTICS_SAVE_INTERVAL:
                saved_at = now
                self._report(await trio.to_thread.run_sync(self._save, self._encoded()))

    async def _catch_up(self) -> None:
        rest_at = time.monotonic() + _TURN
        for record, entry in entries_between(self._queue.log, self.unnoted.start, self.unnoted.stop):
            self.statistics.count([Passing.of(entry, record.received)])
            self._add(Arrival.of(entry, record.position, record.received))
            self.unnoted = range(record.end, self.unnoted.stop)
            if time.monotonic() > rest_at:
                await trio.sleep(_TURN)
                rest_at = time.monotonic() + _TURN
        self.unnoted = range(0)

    def _encoded(self) -> bytes:
        self.statistics.position = self.unnoted.start if self.unnoted else self._queue.ring.head
        return msgspec.msgpack.encode(self.statistics)

    def _save(self, encoded: bytes) -> OSError | None:
        try:
            save_statistics(self._directory, encoded)
        except OSError as error:
            return error
        return None

    def _report(self, error: OSError | None) -> None:
        if error:
            self._queue.report(Reason.DISK, f"cannot save the statistics: {error.strerror}", 1)

    def close(self) -> None:
        self.flush()
        self._arrivals.close()
        self._departures.close()
        self._report(self._save(self._encoded()))


class RecordedIntake(Intake):
    """Also leaves a trail of the inserts that do not reach the queue."""

    recorder: Recorder

    def outlets_for(self, request: control.Publish) -> list[Outlet]:
        try:
            return super().outlets_for(request)
        except Refusal as refusal:
            self.recorder.refused(request.columns, self.credentials.own.name, refusal)
            raise

    def publish(self, outlet: Outlet, request: control.Publish, bodies: Buffer) -> Verdict:
        verdict = super().publish(outlet, request, bodies)
        if verdict.duplicates:
            self.recorder.inserted_again(request.columns, outlet.network.own.name, verdict)
        return verdict
