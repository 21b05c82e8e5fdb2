"""Feeding one peer: pushing or announcing what it subscribes to, and serving what it asks for."""

from functools import partial
from itertools import islice

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.flows import AnswerFlow, ChunkFlow, StreamFlow
from relay.peer.link import Link
from relay.peer.marks import Marks
from relay.peer.messages import Frame, Have, Offer, Push, bounds_of, read_ranges
from relay.peer.outbox import Outbox, Priority
from relay.peer.routes import Routes
from relay.peer.thinning import Sifter, Step, Thinning
from relay.peer.witness import Witness
from relay.queue.entries import Entry, StreamKey
from relay.queue.store import Mark, Store
from relay.ranges import Ranges
from relay.subscriptions.subscription import Terms

_OFFERS_PER_MESSAGE = 100
_STREAMS_FOR_LAG = 8
_IDLE_MARK_INTERVAL = 60.0


class Feed:
    def __init__(self, context: Context, store: Store, link: Link, witness: Witness, sifter: Sifter) -> None:
        self.link = link
        self.store = store
        self.generation = 0
        """Tells the sender whether its audiences have taken this feed's subscription into account."""
        self.outbox = Outbox(link, context.clock)
        self._context = context
        self._witness = witness
        self._clock = context.clock
        self.routes = Routes()
        self.marks = Marks(context.network.key)
        self._openings = 0
        self._streams: dict[StreamKey, StreamFlow] = {}
        self._chunks: dict[str, ChunkFlow] = {}
        self._answers = AnswerFlow()
        self._sifter = sifter
        self.thinning = Thinning(store, sifter, {}, self._send)
        self._unhurried: dict[StreamKey, Ranges] = {}
        """News of groups that the peer takes at its own pace."""
        self._unhurried_alarm = Alarm(self._clock, self._announce)
        self._introduced: set[bytes] = set()
        self._news: dict[StreamKey, Ranges] = {}
        self._unannounced: dict[StreamKey, Ranges] = {}
        """Due to be pushed, unknown to the peer. If that takes a while, they are announced as coming."""
        self._announce_at = self._marked_at = self._clock.now
        self._announce_alarm = Alarm(self._clock, lambda: link.wake())
        self._marked: Mark | None = None
        self._was_offered = False

    def open(self, backlog: dict[StreamKey, Ranges], *, latest: bool) -> None:
        """Answer a subscription with what there is to catch up on."""
        for key, flow in self._streams.items():
            flow.due = Ranges()
            self._unannounced.pop(key, None)
        self._streams.clear()
        self._openings += 1
        self.thinning.is_abandoned = True
        self.thinning = Thinning(self.store, self._sifter, backlog if latest else {}, self._send)
        self._unhurried = {}
        self._news = backlog
        self._announce(self.store.mark, opening=True)

    def on_start(self) -> None:
        self._openings = max(0, self._openings - 1)

    def offer(self, entry: Entry, terms: Terms) -> None:
        """Pass on a new entry."""
        key, start, end = entry.key, entry.bundle.start, entry.bundle.end
        self._was_offered = True
        if terms.every:
            self._unhurried.setdefault(key, Ranges()).add(start, end)
            self._unhurried_alarm.set(terms.every / 10)
            return
        is_early = self._openings or key[1] in self.thinning.waiting
        if is_early or not self.routes.pushes(key) or self.link.peer.stamp in entry.path:
            self._news.setdefault(key, Ranges()).add(start, end)
            self._announce_soon()
            return
        if key in self._news:
            self._announce()  # The peer must hear of earlier numbers first, to keep them in order.
        # A late entry may hold only the rest of a bundle, which a flow joins to the first part.
        is_prompt = not entry.late and self.outbox.has_room_for(len(entry.bundle.bodies))
        if is_prompt and (frame := self.frame(entry.bundle, entry.path, terms, Priority.LIVE, None)):
            self.outbox.push(frame)
            return
        if not self._unannounced and not self._news:
            self._announce_at = self._clock.now + limits.ANNOUNCE_INTERVAL
        self._unannounced.setdefault(key, Ranges()).add(start, end)
        self._flow(key, terms, Priority.LIVE).due.add(start, end)

    def _flow(self, key: StreamKey, terms: Terms, priority: Priority) -> StreamFlow:
        if (flow := self._streams.get(key)) is None:
            flow = self._streams[key] = StreamFlow(self, key, terms)
        self.outbox.schedule(flow, self._priority(key[1], terms, priority))
        return flow

    def _priority(self, group: str, terms: Terms | None, otherwise: Priority) -> Priority:
        own = self._context.settings.subscription.terms(group)
        return Priority.URGENT if (terms and terms.urgent) or (own and own.urgent) else otherwise

    def flow_moved(self, flow: StreamFlow) -> None:
        if unannounced := self._unannounced.get(flow.key):
            unannounced.remove(*flow.sending)
            if not unannounced:
                del self._unannounced[flow.key]
        if not flow and self._streams.get(flow.key) is flow:
            del self._streams[flow.key]

    def frame(
        self, bundle: Bundle, path: bytes, terms: Terms, channel: int, step: Step | None
    ) -> Frame | None:
        """A bundle as this peer wants it, unless its origin has been revoked."""
        if not self.introduce(bundle):
            return None
        if not terms.unfiltered:
            bundle = bundle.without(terms.unwanted_bodies(bundle.columns, self._clock.wall))
        if step:
            bundle = bundle.without(set(range(bundle.count)).difference(step.kept))
        self._witness.sent(bundle, self.link.peer)
        push = Push(int(channel), bundle.seal, sorted(bundle.absent), path)
        if step:
            push.superseded = step.superseded(bundle.first)
        return Frame(push, bundle.bodies)

    def introduce(self, bundle: Bundle) -> bool:
        """See that the peer can check a seal. Say whether it is still worth checking."""
        network = self._context.network
        origin = network.passes.get(bundle.header.pass_id)
        if not origin or (network.is_revoked(origin) and bundle.header.sealed >= network.cut_off(origin)):
            return False
        if origin.id not in self._introduced:
            self._introduced.add(origin.id)
            self.link.send(messages.Introduce(network.freshest(origin).chain))
        return True

    def is_behind(self, key: StreamKey) -> bool:
        return bool(self._openings or self._streams.get(key))

    def oldest_due(self) -> int | None:
        """The position of the bundle that has waited longest, among the streams that fell behind first."""
        spans = ((key, flow.due.bounds) for key, flow in islice(self._streams.items(), _STREAMS_FOR_LAG))
        firsts = (self.store.locate(key, due[0], due[1], newest_first=False) for key, due in spans if due)
        return min((first.positions[0] for first in firsts if first), default=None)

    def on_want(self, message: messages.Want) -> None:
        key, numbers = (message.origin, message.group), read_ranges(message.numbers)
        terms = self.link.terms(message.group)
        if not terms or not self.store.has_stream(key):
            self.link.send_numbers(messages.Lack, key, numbers)
            return
        due = self._streams[key].due if key in self._streams else Ranges()
        if len(due) + len(self.thinning.waiting.get(key[1], {}).get(key, ())) > 16 * limits.STREAM_RANGES:
            raise Refusal(Reason.OVER_LIMIT, f"it asks for too many ranges of {message.group}")
        self.thinning.want(key, numbers | due if terms.every else numbers, paced=bool(terms.every))

    def _send(self, key: StreamKey, numbers: Ranges) -> None:
        if terms := self.link.terms(key[1]):
            flow = self._flow(key, terms, Priority.BACKLOG if self._openings else Priority.LIVE)
            flow.due |= numbers - Ranges.span(*flow.sending)

    def on_cancel(self, message: messages.Cancel) -> None:
        key = message.origin, message.group
        if flow := self._streams.get(key):
            cancelled = flow.due & read_ranges(message.numbers)
            flow.due -= cancelled
            if unheard := self._unannounced.get(key, Ranges()) & cancelled:
                self._unannounced[key] -= unheard
                self._news[key] = unheard | self._news.get(key, Ranges())
                self._announce_soon()

    def on_get_chunks(self, message: messages.GetChunks) -> None:
        group = message.group
        if not self.link.peer.may_read(group):
            self.link.send(messages.NoChunks(message.digest))
            return
        if (flow := self._chunks.get(group)) is None:
            flow = ChunkFlow(self.link, self.store, group, partial(self._chunks.pop, group))
            self._chunks[group] = flow
        flow.due.extend((message.digest, number) for number in message.numbers)
        if len(flow.due) > 64 * limits.CHUNK_REQUESTS or len(self._chunks) > limits.STREAMS:
            raise Refusal(Reason.OVER_LIMIT, "it asks for too many chunks at once")
        self.outbox.schedule(flow, self._priority(group, self.link.terms(group), Priority.BACKLOG))

    def answer(self, bundle: Bundle, path: bytes, request: bytes) -> None:
        is_busy = len(self._answers.due) >= limits.FETCHES
        if not is_busy and self.introduce(bundle):
            push = partial(Push, seal=bundle.seal, absent=sorted(bundle.absent), path=path, request=request)
            self._answers.due.append(lambda channel: Frame(push(channel), bundle.bodies))
            self._witness.sent(bundle, self.link.peer)
            self.outbox.schedule(self._answers, Priority.LIVE)
        else:
            self.link.send(messages.NotFound(request, is_busy))

    def send_mark(self) -> None:
        mark = self.store.mark
        # Each mark costs a reader a write to its disk, which what it does not take is not worth.
        has_moved = mark != self._marked if self.link.is_site else self._was_offered
        stale = has_moved or self._clock.now > self._marked_at + _IDLE_MARK_INTERVAL
        if self.thinning.waiting and self.link.data_sent < self.link.credit:
            self.link.send(messages.Part(0))  # An empty part says that the promised data is being prepared.
        if stale and self.link.subscription:
            self._announce(mark)

    def take(self) -> list[Frame]:
        if (self._news or self._unannounced) and self._clock.now >= self._announce_at:
            self._announce()
        frames = self.outbox.take()
        if self._news or self._unannounced:
            self._announce_alarm.set(self._announce_at - self._clock.now)
        return frames

    def _announce_soon(self) -> None:
        if self._clock.now >= self._announce_at:
            self.link.wake()
        else:
            self._announce_alarm.set(self._announce_at - self._clock.now)

    def _announce(self, mark: Mark | None = None, *, opening: bool = False) -> None:
        offers = [
            Offer(*key, bounds, coming)
            for coming, streams in ((True, self._unannounced), (False, self._news), (False, self._unhurried))
            for key, numbers in streams.items()
            for bounds in bounds_of(numbers)
        ]
        self._news, self._unannounced, self._unhurried = {}, {}, {}
        self._announce_at = self._clock.now + limits.ANNOUNCE_INTERVAL
        last = max(0, len(offers) - 1) // _OFFERS_PER_MESSAGE * _OFFERS_PER_MESSAGE
        for start in range(0, last, _OFFERS_PER_MESSAGE):
            self.link.send(Have(offers[start : start + _OFFERS_PER_MESSAGE]), _OFFERS_PER_MESSAGE)
        if offers or mark:
            self.link.send(
                Have(offers[last:], mark and self.marks.hide(mark), opening), 1 + len(offers) - last
            )
        if mark:
            self._marked, self._marked_at, self._was_offered = mark, self._clock.now, False
