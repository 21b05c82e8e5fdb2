"""Pulling large products chunk by chunk from all who hold them, and offering each chunk on as it arrives."""

from bisect import insort
from collections.abc import Callable, Iterable
from itertools import chain, islice

from relay import limits
from relay.codec.bundle import Columns
from relay.errors import Reason
from relay.peer import messages
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.messages import bounds_of, read_ranges
from relay.peer.source import Source
from relay.product import Buffer
from relay.ranges import Ranges

_SHALLOWEST = 4
_PROMPT = 0.2  # A link that answers within this, beyond its round trip, is given more to do.


class Assembly:
    def __init__(self, columns: Columns, rank: float, now: float) -> None:
        self.columns = columns
        self.digest = columns.digests
        self.rank = rank
        self.all = Ranges.span(0, columns.chunk_count)
        self.held = Ranges()
        self.unasked = Ranges()
        self.holders: dict[Source, Ranges] = {}
        self.refusers: set[Source] = set()
        self.watchers: dict[Link, None] = {}
        self.claims: dict[Callable[[], None], None] = {}
        """To be called when it is whole, or a holder has failed. Without any, it is only read ahead."""
        self.progress_at = now
        self.patience = limits.BARREN_WAIT
        """How long a chunk may be awaited. It doubles, or slow links would be sent everything many times."""

    @property
    def is_whole(self) -> bool:
        return self.held.bounds == self.all.bounds


class Assembler:
    def __init__(self, context: Context) -> None:
        self.assemblies: dict[bytes, Assembly] = {}
        self._context = context
        self._clock = context.clock
        self._by_group: dict[str, list[Assembly]] = {}
        self._alarm = Alarm(self._clock, self._expire)

    def start(self, columns: Columns, *, newest_first: bool = False) -> Assembly:
        if (assembly := self.assemblies.get(columns.digests)) is None:
            rank = -columns.created[0] if newest_first else columns.created[0]
            assembly = self.assemblies[columns.digests] = Assembly(columns, rank, self._clock.now)
            insort(self._by_group.setdefault(columns.group, []), assembly, key=lambda each: each.rank)
            self._take_stock(assembly)
            self._alarm.set(limits.PROMISE_WAIT)
        return assembly

    def _take_stock(self, assembly: Assembly) -> None:
        assembly.held = Ranges()
        for number in self._context.sink.chunks_held(assembly.columns):
            assembly.held.add(number, number + 1)
        assembly.unasked = assembly.all - assembly.held

    def confirm_whole(self, assembly: Assembly) -> bool:
        """Whether it can be committed now. Chunks may have left the store since they came."""
        if assembly.is_whole:
            self._take_stock(assembly)
            self._ask(assembly.columns.group)
        return assembly.is_whole

    def add_holder(self, assembly: Assembly, source: Source, numbers: Ranges) -> None:
        if source not in assembly.refusers:
            assembly.holders[source] = assembly.holders.get(source, Ranges()) | (numbers & assembly.all)
            self._ask(assembly.columns.group)

    def add_watchers(self, assembly: Assembly, links: Iterable[Link]) -> None:
        for link in links:
            assembly.watchers[link] = None
            for bounds in bounds_of(assembly.held):
                link.send(messages.Holding(assembly.digest, bounds))

    def release(self, assembly: Assembly, claim: Callable[[], None]) -> None:
        assembly.claims.pop(claim, None)
        if not assembly.claims:
            self._discard(assembly)

    def _discard(self, assembly: Assembly) -> None:
        if self.assemblies.get(assembly.digest) is assembly:
            for source in list(assembly.holders):
                self._take_back(source, assembly)
            del self.assemblies[assembly.digest]
            group = assembly.columns.group
            self._by_group[group].remove(assembly)
            if not self._by_group[group]:
                del self._by_group[group]
            elif not assembly.is_whole:
                self._ask(group)

    def _ask(self, group: str) -> None:
        for assembly in self._by_group.get(group, ()):
            if not assembly.unasked.bounds:
                continue
            able = [source for source in assembly.holders if not source.is_stalled] or assembly.holders
            if any(not each.is_doubted and assembly.holders[each] == assembly.all for each in able):
                able = [each for each in able if not each.is_doubted]
            for source in able:
                # Asking only once half the last batch is in saves messages, and still keeps the link full.
                if 2 * (load := source.chunk_load[group]) <= source.chunk_depth:
                    available = chain.from_iterable(
                        range(*each) for each in assembly.unasked & assembly.holders[source]
                    )
                    self._request(source, assembly, list(islice(available, source.chunk_depth - load)))

    def _request(self, source: Source, assembly: Assembly, numbers: list[int]) -> None:
        if numbers:
            source.expect_data()
            for number in numbers:
                assembly.unasked.remove(number, number + 1)
                source.chunks_asked[assembly.digest, number] = self._clock.now
            source.chunk_load[assembly.columns.group] += len(numbers)
            source.link.send(messages.GetChunks(assembly.columns.group, assembly.digest, numbers))

    def _settle(self, source: Source, assembly: Assembly, number: int) -> float:
        group = assembly.columns.group
        source.chunk_load[group] -= 1
        if not source.chunk_load[group]:
            del source.chunk_load[group]
        return source.chunks_asked.pop((assembly.digest, number))

    def _take_back(self, source: Source, assembly: Assembly) -> None:
        if not source.chunk_load[assembly.columns.group]:
            return
        for number in [number for digest, number in source.chunks_asked if digest == assembly.digest]:
            self._settle(source, assembly, number)
            if number not in assembly.held:
                assembly.unasked.add(number, number + 1)

    def on_holding(self, source: Source, message: messages.Holding) -> None:
        assembly = self.assemblies.get(message.digest)
        if assembly and source.link.peer.may_read(assembly.columns.group):
            self.add_holder(assembly, source, read_ranges(message.numbers))

    def on_chunk(self, source: Source, message: messages.Chunk, chunk: Buffer) -> None:
        assembly, number = self.assemblies.get(message.digest), message.number
        if not assembly or number not in assembly.all or not _is_party_to(source, assembly):
            return
        if number not in assembly.held:
            assembly.columns.check_chunk(number, chunk)
            self._context.sink.put_chunk(assembly.columns, number, chunk)
            assembly.held.add(number, number + 1)
            assembly.unasked.remove(number, number + 1)
            assembly.progress_at = source.useful_at = source.chunk_at = self._clock.now
            holders = [holder.link for holder, numbers in assembly.holders.items() if number in numbers]
            for link in assembly.watchers:
                if link not in holders:
                    link.send(messages.Holding(assembly.digest, [number, number + 1]))
        if (assembly.digest, number) in source.chunks_asked:
            waited = self._clock.now - self._settle(source, assembly, number)
            step = 1 if waited < source.link.round_trip + _PROMPT else -1
            source.chunk_depth = min(max(source.chunk_depth + step, _SHALLOWEST), limits.CHUNK_REQUESTS)
        if 2 * source.chunk_load[assembly.columns.group] <= source.chunk_depth:
            self._ask(assembly.columns.group)
        if assembly.is_whole:
            self._tell_claims(assembly)

    def on_no_chunks(self, source: Source, message: messages.NoChunks) -> None:
        if (assembly := self.assemblies.get(message.digest)) and _is_party_to(source, assembly):
            self._drop_holder(assembly, source)
            self._tell_claims(assembly)

    def _drop_holder(self, assembly: Assembly, source: Source) -> None:
        self._take_back(source, assembly)
        assembly.holders.pop(source, None)
        assembly.refusers.add(source)
        self._ask(assembly.columns.group)

    def _tell_claims(self, assembly: Assembly) -> None:
        for claim in list(assembly.claims):
            claim()
        if not assembly.claims and (assembly.is_whole or not assembly.holders):
            self._discard(assembly)

    def review(self, source: Source) -> None:
        """Turn to other holders if this one has stalled, is slow, or has broken its promise."""
        withholds, oldest = source.withholds, dict[bytes, float]()
        for (digest, _), asked_at in source.chunks_asked.items():
            oldest.setdefault(digest, asked_at)
        for digest, asked_at in oldest.items():
            if not (assembly := self.assemblies.get(digest)):
                continue
            if withholds or source.barren_for > 10 * limits.PROMISE_WAIT:
                self._context.report(
                    Reason.BROKEN_PROMISE, f"{source.link.label} does not send its chunks", 1
                )
                source.doubt()
                self.on_no_chunks(source, messages.NoChunks(digest))
            elif not source.is_stalled:
                self._relieve(source, assembly, self._clock.now - asked_at)
            elif any(not holder.is_stalled for holder in assembly.holders):
                self._take_back(source, assembly)
                self._ask(assembly.columns.group)
                # Chunks cannot be called off. If the link is only thin, it speaks before many come twice.
                if self._clock.now < source.link.heard_at + 4 * limits.STALL:
                    return

    def _relieve(self, source: Source, assembly: Assembly, waited: float) -> None:
        # A link that is working through its chunks, however slowly, gains nothing from being relieved.
        idle = max(min(waited, self._clock.now - source.chunk_at), waited / 60)
        if len(assembly.holders) < 2 or idle < assembly.patience / (5 if source.is_doubted else 1):
            return
        asked = [number for digest, number in source.chunks_asked if digest == assembly.digest]
        for rival, held in assembly.holders.items():
            if (
                rival is source
                or rival.is_stalled
                or rival.is_draining
                or not all(map(held.__contains__, asked))
            ):
                continue
            if not rival.is_busy or idle > 6 * assembly.patience:
                if source.barren_for > limits.BARREN_WAIT:
                    source.doubt()
                source.relieve()
                assembly.patience *= 2
                self._take_back(source, assembly)
                self._request(rival, assembly, [each for each in asked if each not in assembly.held])
                return

    def lost(self, source: Source) -> None:
        for assembly in list(self.assemblies.values()):
            assembly.watchers.pop(source.link, None)
            if source in assembly.holders:
                self._drop_holder(assembly, source)

    def _expire(self) -> None:
        for assembly in list(self.assemblies.values()):
            if not assembly.claims and assembly.progress_at < self._clock.now - limits.PROMISE_WAIT:
                self._discard(assembly)
        if self.assemblies:
            self._alarm.set(limits.PROMISE_WAIT)


def _is_party_to(source: Source, assembly: Assembly) -> bool:
    return source in assembly.holders or source.link.peer.may_read(assembly.columns.group)
