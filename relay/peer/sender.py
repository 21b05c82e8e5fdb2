"""A site's feeds together: who subscribes to what, where each starts, and what is kept for them."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.context import Context
from relay.peer.feed import Feed
from relay.peer.link import Link
from relay.peer.thinning import Sifter
from relay.peer.visits import Host
from relay.peer.witness import Witness
from relay.queue.entries import Entry, StreamKey
from relay.queue.holds import Hold, owed_from
from relay.queue.store import Mark, Store
from relay.ranges import ENDLESS, Ranges
from relay.subscriptions.patterns import example
from relay.subscriptions.subscription import Subscription, Terms
from relay.trust.passes import Pass


class Sender:
    def __init__(self, context: Context, store: Store) -> None:
        self.feeds: dict[Link, Feed] = {}
        self.store = store
        self.witness = Witness()
        """Replace it before any link opens."""
        self._context = context
        self._host = Host(context)
        self._generation = 0
        self._unanswered: dict[Link, list[tuple[messages.Subscribe, float]]] = {}
        self._sifter = Sifter(context.clock)
        self._audiences: dict[str, tuple[int, dict[Feed, Terms]]] = {}

    def add(self, link: Link) -> None:
        self.feeds[link] = Feed(self._context, self.store, link, self.witness, self._sifter)

    def remove(self, link: Link) -> None:
        self.feeds.pop(link).thinning.is_abandoned = True
        self._unanswered.pop(link, None)
        self._generation += 1
        if hold := self.store.holds.get(self._hold_key(link)):
            hold.until = self._context.clock.wall + limits.CONSUMER_GRACE
            self.store.hold(
                self._hold_key(link), None if self._context.network.is_revoked(link.peer) else hold
            )

    def forward(self, entry: Entry, source: Link | None = None) -> None:
        for feed, terms in self._audience(entry.bundle.group).items():
            if feed.link is not source:
                feed.offer(entry, terms)
        if source:
            clock = self._context.clock
            source.delivered_at, source.delivery_lag = clock.now, clock.wall - entry.bundle.header.sealed
        self.witness.arrived(entry)

    def preview(self, bundle: Bundle, key: StreamKey, path: bytes) -> Iterator[Link]:
        """Tell peers of a large product that is not whole here yet, and yield those that were told."""
        for feed, terms in self._audience(bundle.group).items():
            wanted = not (terms.every or terms.unwanted_bodies(bundle.columns, self._context.clock.wall))
            if (
                wanted
                and feed.link.peer.stamp not in path
                and not feed.is_behind(key)
                and feed.introduce(bundle)
            ):
                feed.link.send(messages.Push(0, bundle.seal, [], path, early=True))
                yield feed.link

    def _audience(self, group: str) -> dict[Feed, Terms]:
        generation, audience = self._audiences.get(group, (-1, {}))
        if generation != self._generation:
            wanted = (
                (feed, feed.link.terms(group) if feed.generation > generation else audience.get(feed))
                for feed in self.feeds.values()
                if feed.generation
            )
            audience = {feed: terms for feed, terms in wanted if terms}
            if len(self._audiences) * len(self.feeds) > 10 * limits.STREAMS:
                self._audiences.clear()
            self._audiences[group] = self._generation, audience
        return audience

    def on_subscribe(self, link: Link, message: messages.Subscribe) -> None:
        """The link is told of nothing new until its turn comes, and then of all that it has missed."""
        unanswered = self._unanswered.setdefault(link, [])
        if len(unanswered) >= limits.WAITING_SUBSCRIPTIONS:
            detail = f"it has over {limits.WAITING_SUBSCRIPTIONS} subscriptions waiting to be answered"
            raise Refusal(Reason.OVER_LIMIT, detail)
        unanswered.append((message, self._context.clock.now))
        self.feeds[link].generation = 0
        self._generation += 1

    def answer_subscription(self, link: Link) -> None:
        message, asked_at = self._unanswered[link].pop(0)
        if self._unanswered[link] or not link.subscription:
            self.feeds[link].open({}, latest=False)  # A later one has replaced it.
        else:
            age = message.age + (self._context.clock.now - asked_at)
            self._subscribe(link, link.subscription, replace(message, age=age))

    def _subscribe(self, link: Link, subscription: Subscription, message: messages.Subscribe) -> None:
        feed, store = self.feeds[link], self.store
        feed.generation = self._generation = self._generation + 1
        feed.outbox.rate_cap = min(filter(None, (message.rate, self._context.rate_cap(link))), default=0)
        resumed = store.position_of(feed.marks.reveal(message.resume)) if message.resume else None
        since = self._context.clock.ago(message.age)
        start = store.position_at(since) if resumed is None else resumed
        backlog: dict[StreamKey, Ranges] = {}
        needs_from = store.mark[1]
        for key, stream in store.streams.items():
            if not link.terms(key[1]):
                continue
            position = min(start, self._owed_from(key)) if link.is_site and stream.born < start else start
            numbers = stream.since(position)
            if resumed is not None:
                numbers |= stream.lost(began=stream.born >= start, grew=stream.last >= start)
            elif message.resuming:
                numbers |= stream.lost(began=stream.born_at >= since, grew=stream.touched >= since)
            elif numbers and position <= stream.positions[0]:
                numbers = self._still_held(key, numbers)
            if message.resuming and stream.missed.bounds and stream.touched >= since:
                # A loss that no seal shows yet is believed only if each link upstream speaks of it.
                numbers |= stream.missed.within(stream.next, ENDLESS)
            if numbers:
                backlog[key] = numbers
                needs_from = min(needs_from, max(position, stream.born))
        for key, numbers in store.archived_since(start).items():
            if link.terms(key[1]):
                backlog[key] = numbers | backlog.get(key, Ranges())
        for note in self._notes(link, subscription):
            link.send(messages.Note(note))
        self._hold(link, subscription, needs_from)
        feed.open(backlog, latest=message.latest)

    def _still_held(self, key: StreamKey, numbers: Ranges) -> Ranges:
        """The index lists what has just been overwritten, wholly or in part. That is no newcomer's gap."""
        first = next(self.store.headers(key, numbers.start, numbers.end, skim=False), None)
        return numbers.within(first.bundle.start, numbers.end) if first else Ranges()

    def _owed_from(self, key: StreamKey) -> int:
        """What no site has taken yet goes to the first that comes, however old it is."""
        network = self._context.network
        return (
            owed_from(self.store.holds.values(), network.id, key[1])
            if key[0] == network.own.site
            else ENDLESS
        )

    def _notes(self, link: Link, subscription: Subscription) -> Iterator[str]:
        own, wanted = self._context.network.own, (subscription.groups, *link.peer.read)
        carried = (self._context.settings.subscription.unfiltered_groups, *own.read)
        if group := example(wanted, outside=carried):
            yield (
                f"{own.name} does not carry in full all that you ask for, such as a group named {group}. "
                "Of those groups it has only what it publishes itself, or a part."
            )
        yield from subscription.near_misses(
            {group for _, group in self.store.streams if link.peer.may_read(group)}
        )

    def _hold(self, link: Link, subscription: Subscription, position: int) -> None:
        key, peer, holds = self._hold_key(link), link.peer, self.store.holds
        if key in holds or link.is_site or len(holds) < limits.KNOWN_PEERS:
            wanted, whole = (subscription.groups, *peer.read), (subscription.unfiltered_groups, *peer.read)
            hold = Hold(peer.name, peer.network, position, wanted, whole, link.is_site)
            self.store.hold(key, hold, promptly=link.is_site and key not in holds)
        else:
            detail = (
                f"nothing is kept for {link.label}: this site keeps for {limits.KNOWN_PEERS} peers at most"
            )
            self._context.report(Reason.OVER_LIMIT, detail, 1)
        # Holds that stood in for a peer yet to be met have done their work.
        self._stop_expecting(peer)
        if link.is_site and peer.network in holds:
            self.store.hold(peer.network, None, promptly=True)

    def note_newcomer(self, member: Pass) -> None:
        """An invitee has joined. If it does not link here while it chooses its sources, it has others."""
        if member.invitations and member.invitations[-1] in self.store.holds:
            clock = self._context.clock
            clock.at(clock.now + limits.INVITEE_WAIT, partial(self._stop_expecting, member))

    def _stop_expecting(self, member: Pass) -> None:
        invited = self.store.holds.get(member.invitations[-1]) if member.invitations else None
        if invited and invited.position != ENDLESS:
            invited.position = ENDLESS
            self.store.hold(member.invitations[-1], invited)

    def drop_revoked(self) -> None:
        """Any member can name another's key in a pass, so one pass in force is enough to keep a hold."""
        network = self._context.network
        in_force = {each.site for each in network.passes.values() if not network.is_revoked(each)}
        for member in network.passes.values():
            if network.id + member.site in self.store.holds and not (
                member.site in in_force or member.site in self._context.links
            ):
                self.store.hold(network.id + member.site, None)

    def handle(self, link: Link, message: messages.Message) -> None:
        if not (feed := self.feeds.get(link)):
            self._host.handle(link, message, self.witness)
            return
        match message:
            case messages.Want():
                feed.on_want(message)
            case messages.Cancel():
                feed.on_cancel(message)
            case messages.Route():
                feed.routes.apply(message)
            case messages.GetChunks():
                feed.on_get_chunks(message)
            case messages.Start():
                feed.on_start()
            case messages.Ack():
                self._on_ack(link, feed.marks.reveal(message.mark))

    def _on_ack(self, link: Link, mark: Mark) -> None:
        position = self.store.position_of(mark)
        if position is not None and (hold := self.store.holds.get(self._hold_key(link))):
            hold.position = position
            self.store.hold(self._hold_key(link), hold)

    def _hold_key(self, link: Link) -> bytes:
        return link.peer.network + link.peer.site
