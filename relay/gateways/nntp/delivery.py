"""Handing staged bundles to the daemon, and forgetting each once the daemon has it on disk."""

import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.gateways.nntp import letters
from relay.gateways.nntp.gathering import Gathering, Line
from relay.gateways.nntp.letters import Label
from relay.gateways.nntp.session import PASSING
from relay.gateways.nntp.staging import Staging
from relay.local import control
from relay.local.directory import Site
from relay.product import Buffer
from relay.reports import Report

Request = tuple[control.FromGateway, Buffer]


class Delivery:
    def __init__(self, site: Site, staging: Staging, report: Report) -> None:
        self.open: dict[bytes, Gathering] = {}
        self._site = site
        self._staging = staging
        self._report = report
        self._client: control.Client | None = None
        self._lines: dict[tuple[bytes, str], Line] = {}
        self._seal_bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.open) >= limits.NNTP_OPEN_BUNDLES or self._seal_bytes >= limits.NNTP_OPEN_SEAL_BYTES

    def ask(self, requests: Iterable[Request]) -> list[control.Reply]:
        """Raises OSError if the daemon cannot answer."""
        if not self._client:
            if not (connection := self._site.connect()):
                raise ConnectionResetError("relayd is not running")
            self._client = control.Client(connection)
        try:
            count = self._client.send_many(requests)
            replies = [self._client.receive() for _ in range(count)]
        except RelayError as error:
            raise OSError(str(error)) from None
        if failure := next((each for each in replies if isinstance(each, control.Failed)), None):
            raise OSError(failure.message)
        return replies

    def begin(self, gathering: Gathering, fate: control.Fate) -> None:
        """Its seal has been verified, so the letters that came before it can be."""
        gathering.needs_chunks, gathering.chunks_asked = bool(fate.chunks) or fate.waiting, fate.chunks
        self.open[gathering.tag] = gathering
        self._seal_bytes += len(gathering.sealing.seal)
        line = self._lines.setdefault(_key(gathering), Line())
        line.add(gathering)
        line.following = fate.following
        for row, packed in self._staging.labels(gathering.tag):
            label = letters.unpack_label(packed)
            assert isinstance(label, Label)
            try:
                letters.check_against_seal(label, gathering.bundle)
                gathering.add(label, row, time.monotonic())
            except Refusal as refusal:
                self._staging.drop([row])
                self._report(refusal.reason, f"dropped an article: {refusal.detail}", 1)

    def turn(self, wait: float) -> bool:
        """Within a transaction: hand over some of what is due, and say whether more may be due at once."""
        now, endings = time.monotonic(), dict[Gathering, int]()
        replies = self.ask(self._requests(now, wait, endings))
        moved = [self._conclude(gathering, replies[index], now) for gathering, index in endings.items()]
        return any(moved)

    def _requests(self, now: float, wait: float, endings: dict[Gathering, int]) -> Iterator[Request]:
        """`endings` is given the index of the last request about each bundle."""
        count = size = 0
        for key, line in list(self._lines.items()):
            for gathering in line.due(now, wait):
                for request in self._requests_for(gathering, max(0.0, gathering.progress_at + wait - now)):
                    endings[gathering], count, size = count, count + 1, size + len(request[1])
                    yield request
                size += len(gathering.sealing.seal)
                if size >= limits.NNTP_TURN_BYTES or len(endings) >= limits.NNTP_TURN_BUNDLES:
                    self._lines[key] = self._lines.pop(key)  # The other streams go first next time.
                    return

    def _requests_for(self, gathering: Gathering, patience: float) -> Iterator[Request]:
        absent, rows = gathering.absent, gathering.rows
        if gathering.is_waiting:
            yield gathering.request(absent, None), b""
            return
        if not gathering.bundle.large:
            bodies = b"".join(self._staging.data(rows[place][0]) for place in sorted(rows))
            yield gathering.request(absent, patience), bodies
            return
        if gathering.chunks_asked and not absent:
            yield gathering.request(absent, None), b""
            read = lru_cache(1)(self._staging.data)
            for number in gathering.chunks_asked:
                row, offset = rows[number]
                chunk = memoryview(read(row))[offset * limits.CHUNK_BYTES :][: limits.CHUNK_BYTES]
                yield control.SealedChunk(number), chunk
        yield gathering.request(absent, patience), b""

    def _conclude(self, gathering: Gathering, reply: control.Reply, now: float) -> bool:
        if isinstance(reply, control.Refused):
            return self._refused(gathering, reply, now)
        assert isinstance(reply, control.Fate)
        self._lines[_key(gathering)].following = reply.following
        if reply.complete:
            self._staging.settle(gathering.tag)
        elif not reply.stored:
            self._notice_stall(gathering, reply, now)
            return gathering.ask_at <= now
        elif not gathering.bundle.large:
            self._staging.drop(row for row, _ in self._staging.labels(gathering.tag))
        self._end(gathering)
        return True

    def _notice_stall(self, gathering: Gathering, fate: control.Fate, now: float) -> None:
        was_sent = gathering.is_whole and fate.chunks and fate.chunks == gathering.chunks_asked
        gathering.note(fate, now)
        if was_sent:
            self._report(Reason.DISK, f"cannot store a large product in {gathering.bundle.group} yet", 1)
            gathering.ask_at = now + limits.STORAGE_RETRY

    def _refused(self, gathering: Gathering, reply: control.Refused, now: float) -> bool:
        bundle = gathering.bundle
        if reply.reason in PASSING:
            self._report(reply.reason, reply.detail, 1)
            gathering.is_waiting, gathering.ask_at = False, now + limits.STORAGE_RETRY
            return False
        self._report(reply.reason, f"dropped articles in {bundle.group}: {reply.detail}", bundle.count)
        self._staging.forget(gathering.tag)
        self._end(gathering)
        return True

    def _end(self, gathering: Gathering) -> None:
        del self.open[gathering.tag]
        self._seal_bytes -= len(gathering.sealing.seal)
        line = self._lines[_key(gathering)]
        line.gatherings.remove(gathering)
        if not line.gatherings:
            del self._lines[_key(gathering)]

    def close(self) -> None:
        if self._client:
            self._client.close()


def _key(gathering: Gathering) -> tuple[bytes, str]:
    return gathering.bundle.header.pass_id, gathering.bundle.group
