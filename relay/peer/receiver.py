"""Taking products in from all links: verifying, suppressing duplicates, and committing in order."""

from collections import defaultdict
from collections.abc import Collection

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Excusable, Reason
from relay.peer import messages
from relay.peer.assembly import Assembler, Assembly
from relay.peer.clock import Alarm
from relay.peer.context import Context, honest_path
from relay.peer.inflow import Inflow
from relay.peer.link import Link
from relay.peer.messages import read_ranges
from relay.peer.pace import Pace
from relay.peer.parcel import Parcel
from relay.peer.progress import Progress
from relay.peer.routing import Routing
from relay.peer.sender import Sender
from relay.peer.source import Source
from relay.product import Buffer
from relay.queue.entries import StreamKey
from relay.queue.store import Mark
from relay.ranges import ENDLESS, Ranges
from relay.subscriptions.subscription import Terms
from relay.trust.passes import Pass
from relay.trust.shares import Shares


class Receiver:
    def __init__(self, context: Context, sender: Sender | None) -> None:
        self.context = context
        self.sources: dict[Link, Source] = {}
        self.routing = Routing(context, self.sources.values())
        self.assembler = Assembler(context)
        self.inflows: dict[StreamKey, Inflow] = {}
        self.waiting_bytes = 0
        self.pace = Pace(context.clock)
        self.relinked_at = context.clock.now
        self._sender = sender
        self._progress = Progress(context)
        self._receiving: defaultdict[str, set[StreamKey]] = defaultdict(set)
        self._watchdog = Alarm(context.clock, self._watch)
        self._room_for_streams: Shares | None = None
        self._forget_unwanted()

    @property
    def suppliers(self) -> Collection[Source]:
        return self.sources.values()

    def add(self, link: Link) -> None:
        self.relinked_at = self.context.clock.now
        self.sources[link] = Source(link, self.context, self._watchdog)
        self._subscribe(self.sources[link])

    def remove(self, link: Link) -> None:
        self.relinked_at = self.context.clock.now
        source = self.sources.pop(link)
        self.assembler.lost(source)
        self.routing.lost(source)
        self._withdraw_all(source)

    def resubscribe(self) -> None:
        for source in self.suppliers:
            self._withdraw_all(source)
        self._forget_unwanted()
        self._progress.note_subscription()
        for source in self.suppliers:
            self._subscribe(source)

    def _subscribe(self, source: Source) -> None:
        source.openings += 1
        source.caught_up = False
        source.link.send(self._progress.subscription_for(source.link))

    def _withdraw_all(self, source: Source) -> None:
        source.mark = source.next_mark = None
        source.before_mark.clear()
        for inflow in [self.inflows[key] for key in source.offered]:
            inflow.lose(source)
            inflow.review()

    def _forget_unwanted(self) -> None:
        """What passes while a group is not wanted must not count as missed if it is wanted again."""
        for (origin, group), stream in self.context.sink.streams.items():
            if stream.next and origin != self.context.network.own.site and not self.context.terms(group):
                stream.next = 0
                self.context.sink.save(stream)

    def _inflow(self, key: StreamKey, terms: Terms) -> Inflow:
        if key not in self.inflows:
            self.inflows[key] = Inflow(self, key, terms)
            self._receiving[key[1]].add(key)
        return self.inflows[key]

    def is_receiving(self, group: str, besides: StreamKey) -> bool:
        return any(self.inflows[key].is_arriving for key in self._receiving[group] if key != besides)

    def on_have(self, source: Source, message: messages.Have) -> None:
        for offer in message.offers:
            key, numbers = (offer.origin, offer.group), read_ranges(offer.numbers)
            stream = self.context.sink.streams.get(key)
            if not stream or not all(stream.seen.covers(*each) for each in numbers):
                self._offer(source, key, numbers, coming=offer.coming and not source.openings)
        if message.opening and source.openings:
            source.openings -= 1
            self._ask_again_for_gaps(source)
            source.link.send(messages.Start())
        if message.mark and not source.openings:
            self._follow(source, message.mark)

    def _offer(self, source: Source, key: StreamKey, numbers: Ranges, *, coming: bool = False) -> None:
        if (terms := self.context.terms(key[1])) and self.context.may_discuss(source.link, key):
            inflow = self._inflow(key, terms)
            try:
                inflow.offer(source, numbers, coming=coming)
            finally:
                inflow.review()

    def ask_again(self) -> None:
        """The store has lost products, and counts them as missed."""
        for source in self.suppliers:
            if not source.openings:
                self._ask_again_for_gaps(source)

    def _ask_again_for_gaps(self, source: Source) -> None:
        for key, stream in list(self.context.sink.streams.items()):
            if stream.missed and source.link.supplies(key):
                self._offer(source, key, stream.missed)

    def on_lack(self, source: Source, message: messages.Lack) -> None:
        if inflow := self.inflows.get((message.origin, message.group)):
            inflow.asking.withdraw(source, read_ranges(message.numbers))
            inflow.review()

    def on_push(self, source: Source, message: messages.Push, body: Buffer) -> None:
        context, bundle = self.context, Bundle(message.seal, body, message.absent)
        origin = context.network.origin_of(bundle)
        key = origin.site, bundle.group
        if not (terms := context.terms(bundle.group)):
            return
        if not context.may_discuss(source.link, key):
            raise Excusable(
                Reason.NO_RIGHT, f"it passed on products of {bundle.group}, which it may not read"
            )
        stream, inflow = context.sink.streams.get(key), self.inflows.get(key)
        superseded, first = Ranges(), bundle.first
        if message.superseded and (terms.every or context.settings.latest):
            superseded = read_ranges(message.superseded)
            first = bundle.start = max(1, min(superseded.start, bundle.start))
        span = Ranges.span(bundle.start, bundle.end)
        if stream and stream.seen.covers(first, bundle.end):
            if not message.early:
                self.routing.duplicated(source, key, span)
            return
        if inflow and not message.early and inflow.waiting.numbers.covers(first, bundle.end):
            self.routing.duplicated(source, key, span)
            self._offer(source, key, span)
            return
        if not self._verify(source, bundle, origin):
            return
        path = honest_path(message.path, origin, source.link)
        parcel = Parcel(context, bundle, origin, path, source, terms, superseded)
        if message.early:
            self._read_ahead(parcel, source)
            return
        source.useful_at = context.clock.now
        self.routing.delivered(source, key, inflow.asking.leader(bundle.first) if inflow else None)
        self.take(parcel)

    def take(self, parcel: Parcel) -> None:
        """Commit a verified bundle if it is next and whole, and otherwise let it wait."""
        bundle, key = parcel.bundle, parcel.key
        stream, inflow = self.context.sink.streams.get(key), self.inflows.get(key)
        follows = not stream or stream.next in (0, bundle.start)
        if follows and parcel.is_whole and (not inflow or inflow.awaits(bundle)):
            self.commit(parcel)
            if inflow:
                inflow.passed(bundle, parcel.source)
            return
        inflow = self._inflow(key, parcel.terms)
        try:
            inflow.accept(parcel)
        finally:
            inflow.review()

    def _verify(self, source: Source, bundle: Bundle, origin: Pass) -> bool:
        key, network, now = (origin.site, bundle.group), self.context.network, self.context.clock.wall
        inflow = self.inflows.get(key)
        try:
            if inflow and source in inflow.asking.asked:
                network.verify(bundle, 0.0, is_past=network.is_catching_up_on(origin, now))
            else:
                network.verify(bundle, now)
        except Excusable as refusal:
            self.context.report(refusal.reason, f"from {source.link.label}: {refusal.detail}", bundle.count)
            if self._sender:
                self._sender.witness.refused(bundle.columns, source.link.peer.name, refusal)
            if inflow:
                inflow.refuse(source, Ranges.span(bundle.start, bundle.end))
                inflow.review()
            return False
        return True

    def _has_room_for_stream(self, origin: Pass) -> bool:
        """Streams leave the table unannounced, so shares are counted anew once many have."""
        count = len(self.context.sink.streams)
        if count < limits.STREAMS // 4:
            self._room_for_streams = None
            return True
        room = limits.STREAMS - count
        if not self._room_for_streams or room >= 2 * self._room_for_streams.free:
            self._room_for_streams = Shares(room, "groups")
        with self.context.excusing():
            self._room_for_streams.take(origin.name, origin.invitations)
            return True
        return False

    def _read_ahead(self, parcel: Parcel, source: Source) -> None:
        if (
            not source.is_doubted
            and len(self.assembler.assemblies) < limits.EARLY_ASSEMBLIES
            and parcel.needs_chunks()
        ):
            self.assembler.add_holder(self.assemble(parcel), source, Ranges())

    def assemble(self, parcel: Parcel) -> Assembly:
        columns = parcel.bundle.columns
        is_new = columns.digests not in self.assembler.assemblies
        assembly = self.assembler.start(columns, newest_first=parcel.terms.newest_first)
        if self._sender and is_new and not assembly.is_whole:
            path = self.context.stamped(parcel.path)
            self.assembler.add_watchers(assembly, self._sender.preview(parcel.bundle, parcel.key, path))
        return assembly

    def commit(self, parcel: Parcel) -> None:
        if parcel.key not in self.context.sink.streams and not self._has_room_for_stream(parcel.origin):
            return
        network, bundle, stream = self.context.network, parcel.bundle, self.context.sink.stream(parcel.key)
        if network.is_revoked(parcel.origin) and bundle.header.sealed >= network.cut_off(parcel.origin):
            self.context.report(
                Reason.REVOKED, f"the pass of {parcel.origin.name} was revoked", parcel.bundle.count
            )
            return
        if stream.missed.bounds and stream.missed.end > bundle.end and bundle.header.sealed > stream.touched:
            # They were said to be lost before they existed. That must not hide a real gap later.
            stream.missed.remove(bundle.end, ENDLESS)
            self.context.sink.save(stream)
        entry = parcel.entry()
        if entry.late and not entry.settled - stream.seen:
            return  # Or sites that all lack a body would pass its header round for ever.
        self.context.sink.commit(entry)
        if self._sender:
            self._sender.forward(entry, parcel.source.link if parcel.source and not entry.lacking else None)

    def reviewed(self, inflow: Inflow) -> None:
        key = inflow.key
        if self.inflows.get(key) is not inflow:
            return  # A finished one's alarm has rung, and another may have taken its place.
        if inflow.is_done:
            del self.inflows[key]
            self._receiving[key[1]].discard(key)
            if not self._receiving[key[1]]:
                del self._receiving[key[1]]
        for source in self.suppliers:
            if key in source.before_mark and not inflow.expected.overlaps(*source.before_mark[key]):
                del source.before_mark[key]
                self._check_mark(source)

    def _follow(self, source: Source, mark: Mark) -> None:
        if source.mark:
            source.next_mark = mark
            return
        source.mark, source.next_mark = mark, None
        source.before_mark = {
            key: span for key, each in self.inflows.items() if (span := each.unsettled_span(source))
        }
        self._check_mark(source)

    def _check_mark(self, source: Source) -> None:
        if source.mark and not source.before_mark:
            self._progress.reached(source.link, source.mark)
            source.mark, source.caught_up = None, True
            if source.next_mark:
                self._follow(source, source.next_mark)

    def _watch(self) -> None:
        for source in [source for source in self.suppliers if source.is_busy]:
            self._watchdog.set(limits.STALL / 4)
            if self.context.sink.congested:
                source.restart_waiting()
            elif source.check_for_stall():
                for key in list(source.asked):
                    self.inflows[key].review()
            self.assembler.review(source)
