"""The notifications whose data is still to be got: kept on disk, and worked on by threads.

Several caches announce the same data. Each is a row, and the first to deliver settles them all.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
from blake3 import blake3

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.mqtt import topics
from relay.gateways.mqtt.setup import Broker
from relay.gateways.mqtt.state import State
from relay.gateways.mqtt.wis2 import notifications
from relay.gateways.mqtt.wis2.fetching import Fetch, check_size, target_of
from relay.gateways.mqtt.wis2.setup import Feed
from relay.local.directory import Site
from relay.local.inlet import RefusableInlet
from relay.reports import Report

_INLINE = ""
_LOOK_INTERVAL = 0.25
_WORTH_RETRYING = (Reason.GAP, Reason.DAMAGED, Reason.DISK)


class _Job(msgspec.Struct):
    topic: str
    group: str
    notification: notifications.Notification

    @property
    def key(self) -> bytes:
        return blake3(f"{self.group} {self.notification.properties.data_id}".encode()).digest(16)

    @property
    def digest(self) -> str:
        return integrity.value if (integrity := self.notification.properties.integrity) else ""

    def __str__(self) -> str:
        return f"{self.group} {self.notification.properties.data_id[:300]!r}"


@dataclass
class _Attempt:
    row: int
    host: str
    number: int
    job: _Job
    fetch: Fetch
    started: float = field(default_factory=time.monotonic)
    failure: Refusal | None = None
    is_over: bool = False


class Downloads:
    def __init__(
        self, site: Site, broker: Broker, state: State, report: Report, wake: Callable[[], None]
    ) -> None:
        self._site = site
        self._broker = broker
        self._execute = state.sql.execute
        self._report = report
        self._wake = wake
        self._rows = Counter(dict(self._execute("select host, count(*) from downloads group by host")))
        self._active: dict[bytes, _Attempt] = {}
        self._look_at = 0.0

    @property
    def pending(self) -> int:
        return self._rows.total()

    def take(self, topic: str, payload: bytes) -> bool:
        """Note a notification, unless no feed has its topic. It is safe once the state is committed."""
        feeds = {
            feed.group: feed for feed in reversed(self._broker.feeds) if topics.matches(feed.topic, topic)
        }
        if feeds and (notification := notifications.read(payload)):
            for feed in feeds.values():
                self._add(feed, _Job(topic, feed.group, notification))
        return bool(feeds)

    def _add(self, feed: Feed, job: _Job) -> None:
        link, properties = job.notification.link, job.notification.properties
        assert link
        topics.check_place(job.group, properties.data_id)
        check_size(link.length or 0, feed)
        if self._is_settled(job):
            return
        host = _INLINE if properties.content else target_of(link.href, feed).address
        if self.pending >= limits.WIS2_PENDING:
            raise Refusal(Reason.FULL, f"{limits.WIS2_PENDING:,} downloads are waiting already")
        row = job.key, job.notification.published, host, job.digest, time.time(), msgspec.json.encode(job)
        self._rows[host] += self._execute(
            "insert or ignore into downloads values (null, ?, ?, ?, ?, ?, 0, ?)", row
        ).rowcount
        self._look_at = 0.0

    def _is_settled(self, job: _Job) -> bool:
        """Whether the queue has this data, or a later version that it must not replace."""
        query = "select published, digest from downloaded where key = ?"
        if not (done := self._execute(query, [job.key]).fetchone()):
            return False
        published, digest = done
        if job.digest == digest and (digest or job.notification.published == published):
            return True
        if is_older := job.notification.published < published:
            self._report(Reason.TOO_OLD, f"{job} was not taken in: a later version came first", 1)
        return bool(is_older)

    def advance(self) -> None:
        for key, attempt in list(self._active.items()):
            if attempt.is_over:
                self._conclude(self._active.pop(key))
                self._look_at = 0.0
            elif time.monotonic() > attempt.started + limits.WIS2_DOWNLOAD_TIME:
                attempt.fetch.abort()
        if self._rows and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_INTERVAL
            self._rows = +self._rows
            for host in list(self._rows):
                self._start_due(host)

    def _start_due(self, host: str) -> None:
        busy = sum(each.host == host for each in self._active.values())
        # A host that has none gets one even when slow hosts have taken all the rest.
        spare = max(
            limits.WIS2_DOWNLOADS - len(self._active),
            not busy and len(self._active) < 4 * limits.WIS2_DOWNLOADS,
        )
        for _ in range(min(limits.WIS2_HOST_DOWNLOADS - busy, spare)):
            query = f"""select id, attempts, job from downloads where host = ? and due <= ?
                and key not in ({", ".join("?" * len(self._active))}) order by due limit 1"""
            if not (found := self._execute(query, [host, time.time(), *self._active]).fetchone()):
                return
            self._start(found[0], host, found[1], msgspec.json.decode(found[2], type=_Job))

    def _start(self, row: int, host: str, number: int, job: _Job) -> None:
        feeds = (
            each
            for each in self._broker.feeds
            if each.group == job.group and topics.matches(each.topic, job.topic)
        )
        if not (feed := next(feeds, None)):
            self._report(Reason.GAP, f"{job} was not taken in: its wis2_receive table is gone", 1)
        if not feed or self._is_settled(job):
            self._delete(row, host)
            self._look_at = 0.0
            self._wake()
        else:
            attempt = self._active[job.key] = _Attempt(row, host, number, job, Fetch(feed, job.notification))
            threading.Thread(target=self._try, args=(attempt,), daemon=True).start()

    def _try(self, attempt: _Attempt) -> None:
        attempt.failure = Refusal(Reason.GAP, "the download broke off")
        try:
            self._fetch_and_publish(attempt.fetch, attempt.job)
            attempt.failure = None
        except Refusal as refusal:
            attempt.failure = refusal
        except (RelayError, OSError) as error:
            attempt.failure = Refusal(Reason.DISK, str(error))
        finally:
            attempt.is_over = True
            self._wake()

    def _fetch_and_publish(self, fetch: Fetch, job: _Job) -> None:
        with TemporaryFile(dir=self._site.directory / "mqtt") as file:
            fetch.write_to(file)
            with RefusableInlet(self._site.directory, network=self._broker.network) as inlet:
                inlet.publish(
                    job.group,
                    job.notification.properties.data_id,
                    Path(f"/proc/self/fd/{file.fileno()}"),  # Given an open file, it would make a copy.
                    created=job.notification.published,
                    attributes={notifications.SOURCE: job.topic[: limits.ATTRIBUTE_LENGTH]},
                )

    def _conclude(self, attempt: _Attempt) -> None:
        job, failure, now = attempt.job, attempt.failure, time.time()
        if failure and failure.reason in _WORTH_RETRYING and attempt.number < len(limits.WIS2_RETRY_PAUSES):
            due = now + limits.WIS2_RETRY_PAUSES[attempt.number]
            self._execute(
                "update downloads set attempts = attempts + 1, due = ? where id = ?", [due, attempt.row]
            )
            self._report(Reason.BROKEN_PROMISE, f"{job} will be tried again: {failure.detail}", 1)
            return
        self._delete(attempt.row, attempt.host)
        if failure:
            self._report(failure.reason, f"{job} was not taken in: {failure.detail}", 1)
            return
        self._execute(
            "replace into downloaded values (?, ?, ?, ?)",
            [job.key, job.notification.published, job.digest, now],
        )
        self._execute("delete from downloaded where time < ?", [now - limits.DUPLICATE_WINDOW])
        copies = "select id, host from downloads where key = ? and published = ? and digest = ?"
        for row, host in self._execute(copies, [job.key, job.notification.published, job.digest]).fetchall():
            self._delete(row, host)

    def _delete(self, row: int, host: str) -> None:
        self._rows[host] -= self._execute("delete from downloads where id = ?", [row]).rowcount

    def close(self) -> None:
        for attempt in self._active.values():
            attempt.fetch.abort()
