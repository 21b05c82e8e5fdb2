"""One member's part in one network. Frames and time go in; frames to send and dials to make come out."""

from collections.abc import Callable
from functools import partial
from typing import Any

from relay import limits
from relay.errors import Excusable, Reason, Refusal, RelayError
from relay.peer import messages
from relay.peer.balancing import Balancer
from relay.peer.context import Context, Settings, disk_refusal
from relay.peer.dialling import Dial, Dialler
from relay.peer.fetching import Fetcher
from relay.peer.handshake import Handshake
from relay.peer.link import Link
from relay.peer.messages import Frame, State
from relay.peer.pool import Pool
from relay.peer.receiver import Receiver
from relay.peer.sender import Sender
from relay.peer.standing import Standing
from relay.peer.turns import Turns
from relay.queue.store import Store
from relay.subscriptions.parsing import parse_subscription
from relay.words import printable

_ORDINARY = {Reason.LEAVING, Reason.REDUNDANT}
_BEAT_GRID = 0.05  # With a crowd of links, many heartbeats then share one waking.


class Node:
    """With a `Store` it is a site. With only a `Sink` it is a reader, which forwards nothing."""

    def __init__(self, context: Context, request: Callable[[Dial], None]) -> None:
        self.context = context
        self.sender = Sender(context, context.sink) if isinstance(context.sink, Store) else None
        self.receiver = Receiver(context, self.sender)
        self.fetcher = Fetcher(context, self.sender, self.receiver.assembler)
        is_site = self._serves = self.sender is not None and not context.settings.shadow
        release = partial(self.close, refusal=Refusal(Reason.LEAVING, "the link is no longer needed"))
        self.dialler = Dialler(context, is_site=is_site, request=request, release=release)
        self.directory = self.dialler.directory
        if self.sender:
            self.directory.on_newcomer = self.sender.note_newcomer
        self.standing = Standing(context, self.sender, self.receiver, self.directory, self.close)
        self.pool = Pool(context, self.dialler, self._is_caught_up)
        self.balancer = Balancer(context, self.pool, self.dialler, self.close)
        self._stopped = False
        self._turns = Turns(context)
        self._handshake = Handshake(context, is_site=is_site)
        self._handlers: dict[type[messages.Message], Callable[[Link, Any], None]] = {
            messages.Hello: self._handshake.on_hello,
            messages.Welcome: self._handshake.on_welcome,
            messages.Proof: self._on_proof,
            messages.Accept: lambda link, _: self._open(link, State.WITH_SITE),
            messages.Bye: self._on_bye,
            messages.Ping: Link.on_ping,
            messages.Pong: Link.on_pong,
            messages.Credit: Link.on_credit,
            messages.Note: self._on_note,
            messages.Introduce: lambda _, message: context.learn(context.network.read(message.chain)),
            messages.Revoked: lambda link, message: self.standing.revoke(message.revocations, link),
            messages.Renewed: lambda link, message: self.standing.renew(message.chains, link),
            messages.Subscribe: self._on_subscribe,
            messages.Fetch: self._on_fetch,
            messages.Roster: self.directory.on_roster,
            messages.Presences: self.directory.on_presences,
            messages.Beat: self.pool.on_beat,
            messages.Finished: self.pool.on_finished,
            messages.Referral: lambda link, message: self.dialler.refer(link.address, message.address),
        }
        self._source_handlers: dict[type[messages.Message], Callable[[Any, Any], None]] = {
            messages.Have: self.receiver.on_have,
            messages.Lack: self.receiver.on_lack,
            messages.Holding: self.receiver.assembler.on_holding,
            messages.NoChunks: self.receiver.assembler.on_no_chunks,
            messages.NotFound: self.fetcher.on_not_found,
        }
        for chain in context.sink.recall("pass").values():
            member = context.network.read(tuple(chain))
            with context.excusing():
                context.network.learn(member)
            context.names[member.stamp] = member.name
        context.names[context.network.own.stamp] = context.network.own.name

    def dialled(self, address: str, certificate_key: bytes) -> Link:
        link = self._new_link(address, dialled=True)
        own = self.context.network.own
        if certificate_key == own.key and address in self.context.settings.pool:
            link.site = own.site
            self.lost(link, "it is this site")
        else:
            self._handshake.begin(link, certificate_key)
        return link

    def _is_caught_up(self, link: Link) -> bool:
        return link in self.receiver.sources and self.receiver.sources[link].caught_up

    def accepted(self, address: str) -> Link:
        return self._new_link(address, dialled=False)

    def _new_link(self, address: str, *, dialled: bool) -> Link:
        link = Link(self.context.clock, address, dialled=dialled)
        self._next_heartbeat(link)
        return link

    def receive(self, link: Link, frame: Frame) -> None:
        if link.state is State.CLOSED:
            return
        try:
            if whole := link.admit(frame):
                self._dispatch(link, whole)
        except (Refusal, OSError) as error:
            self._on_error(link, error)

    def _on_error(self, link: Link, error: Refusal | OSError) -> None:
        if isinstance(error, Excusable) and link.is_open:
            self.context.report(error.reason, f"from {link.label}: {error.detail}", 1)
        else:
            self.close(link, error if isinstance(error, Refusal) else disk_refusal(error))

    def _in_turn(self, link: Link, search: Callable[[Link], None]) -> None:
        def job() -> None:
            try:
                search(link)
            except (Refusal, OSError) as error:
                self._on_error(link, error)

        self._turns.add(link, job)

    def _dispatch(self, link: Link, frame: Frame) -> None:
        message = frame.message
        if handler := self._handlers.get(type(message)):
            handler(link, message)
        elif source_handler := self._source_handlers.get(type(message)):
            source_handler(self.receiver.sources[link], message)
        elif isinstance(message, messages.Push):
            take = self.fetcher.on_answer if message.request else self.receiver.on_push
            take(self.receiver.sources[link], message, frame.body)
        elif isinstance(message, messages.Chunk):
            self.receiver.assembler.on_chunk(self.receiver.sources[link], message, frame.body)
        elif self.sender:
            self.sender.handle(link, message)

    def take(self, link: Link) -> list[Frame]:
        """What to send next. Call it when the link wakes its driver, as soon as the connection has room."""
        feed = self.sender.feeds.get(link) if self.sender else None
        data: list[Frame] = []
        try:
            data = feed.take() if feed else []
        except OSError as error:
            self.close(link, Refusal(Reason.DISK, f"cannot read products: {error.strerror or error}"))
        return link.take_control() + data

    def grant_credit(self, link: Link) -> None:
        """Call this after receiving, and when the sink is no longer congested."""
        if link.is_site and not self.context.sink.congested:
            link.grant_credit()

    def _on_proof(self, link: Link, message: messages.Proof) -> None:
        self._handshake.check_proof(link, message)
        self.balancer.admit(link, is_site=message.is_site)
        is_known = link.peer.site in self.context.links or link.peer.site in self.dialler.mates
        if self.directory.is_full and not (is_known or self.context.draining):
            others = self.dialler.alternatives(link.peer, is_site=message.is_site)
            # A site that has nowhere else to go is let in, lest the network split.
            if others or not message.is_site:
                self.directory.tell(link, self.context.random.sample(others, min(len(others), limits.PROBES)))
                raise Refusal(
                    Reason.FULL, f"{self.context.network.own.name} has all the downstreams that it takes"
                )
        self._open(link, State.WITH_SITE if message.is_site else State.WITH_READER)

    def _open(self, link: Link, state: State) -> None:
        context = self.context
        if self._stopped:
            raise Refusal(Reason.LEAVING, f"{context.network.own.name} is stopping")
        if other := context.links.get(link.peer.site):
            # Of two links dialled from opposite ends, both ends keep the one that the lower key dialled.
            crossed = other.instance == link.instance and other.dialled != link.dialled
            if crossed and link.dialled != (context.network.own.site < link.peer.site):
                raise Refusal(Reason.REDUNDANT, "the two are already linked")
            self.close(other, Refusal(Reason.REDUNDANT, "a newer link replaces it"))
        if state is State.WITH_SITE:
            context.learn(link.peer)
        link.state = state
        context.links[link.peer.site] = link
        context.log.info("linked to %s", link.label)
        if not link.dialled:
            link.send(messages.Accept())
        self.standing.greet(link)
        link.send(messages.Ping(context.clock.now))
        self.directory.greet(link)
        if self.sender and self._serves:
            self.sender.add(link)
        if link.is_site:
            link.grant_credit()
            self.receiver.add(link)
        else:
            link.send(messages.Subscribe(context.subscription_for(link), None, 0.0, 0))
        self.directory.check_load()
        self.dialler.opened(link)
        self.pool.opened(link)

    def _on_subscribe(self, link: Link, message: messages.Subscribe) -> None:
        try:
            link.subscription = parse_subscription(message.text)
        except RelayError as error:
            raise Refusal(Reason.MALFORMED, f"its subscription is bad: {error}") from None
        if self.sender and self._serves:
            self.sender.on_subscribe(link, message)
            self._in_turn(link, self.sender.answer_subscription)

    def _on_fetch(self, link: Link, message: messages.Fetch) -> None:
        if self._turns.count_for(link) < 2 * limits.FETCHES:  # A site's own, and as many for its peers.
            self._in_turn(link, partial(self.fetcher.on_fetch, message=message))
        else:
            self.context.report(Reason.FULL, f"a fetch for {link.label} was turned away: too many wait", 1)
            link.send(messages.NotFound(message.request, busy=True))

    def _on_note(self, link: Link, message: messages.Note) -> None:
        link.notes = [*link.notes[-7:], printable(message.text)]
        (self.context.log.warning if link.dialled else self.context.log.debug)(
            "%s says: %s", link.label, link.notes[-1]
        )

    def _next_heartbeat(self, link: Link) -> None:
        moment = round((self.context.clock.now + limits.HEARTBEAT) / _BEAT_GRID) * _BEAT_GRID
        self.context.clock.at(moment, partial(self._heartbeat, link))

    def _heartbeat(self, link: Link) -> None:
        now = self.context.clock.now
        if link.state is State.CLOSED:
            return
        if not link.is_open and now > link.opened_at + limits.HANDSHAKE_WAIT:
            self.close(link, Refusal(Reason.SILENT, "it did not finish the handshake"))
        elif now > link.heard_at + limits.SILENCE:
            self.close(link, Refusal(Reason.SILENT, f"it has said nothing for {limits.SILENCE:.0f} s"))
        elif link.is_backed_up:
            self.close(link, Refusal(Reason.OVER_LIMIT, "it does not read what it is sent"))
        elif link.is_open and self.standing.check(link):
            if self.sender or self.receiver.sources[link].needs_ping:  # An idle reader only answers.
                link.send(messages.Ping(now))
            if link.is_site and link.is_quiet:
                self.dialler.replan_soon()
            if self.sender and self._serves:
                self.sender.feeds[link].send_mark()
        self._next_heartbeat(link)

    def _on_bye(self, link: Link, message: messages.Bye) -> None:
        reason = message.known_reason
        problem = f"it says: {printable(message.detail)}"
        if reason not in _ORDINARY:
            self.context.report(reason, f"{link.label} ended the link, and {problem}", 1)
        self.lost(link, f"{problem} ({reason})", reason)

    def close(self, link: Link, refusal: Refusal) -> None:
        """End a link, telling the peer why."""
        if link.state is not State.CLOSED:
            if refusal.reason is Reason.REVOKED and link.site and link.state is not State.DIALLED:
                self.standing.prove_revoked(link)
            link.send(messages.Bye(refusal.reason.value, refusal.detail[:2000]))
            if refusal.reason not in _ORDINARY:
                self.context.report(refusal.reason, f"refused {link.label}: {refusal.detail}", 1)
            self.lost(link, str(refusal), refusal.reason)

    def lost(self, link: Link, problem: str, reason: Reason | None = None) -> None:
        """The connection has ended."""
        if link.state is State.CLOSED:
            return
        was_open, was_site = link.is_open, link.is_site
        link.state = State.CLOSED
        link.wake()
        if was_open:
            self.context.log.info("unlinked from %s: %s", link.label, problem)
            del self.context.links[link.peer.site]
            self._turns.drop(link)
            self.directory.part(link)
            self.directory.check_load()
            self.pool.lost(link)
            if self.sender and self._serves:
                self.sender.remove(link)
            if was_site:
                self.receiver.remove(link)
                self.dialler.replan()
        if link.dialled:
            self.dialler.failed(link.address, problem, reason, link.site)

    def reconfigure(self, settings: Settings) -> None:
        before, self.context.settings = self.context.settings, settings
        if (before.subscription.text, before.rate_caps) != (settings.subscription.text, settings.rate_caps):
            self.receiver.resubscribe()
            for link in self.context.links.values():
                if not link.is_site:
                    link.send(messages.Subscribe(self.context.subscription_for(link), None, 0.0, 0))
        self.directory.announce_soon()
        self.dialler.start_afresh()
        self.pool.beat()

    def stop(self) -> None:
        self._stopped = True
        self.dialler.stop()
        self.directory.announce(leaving=True)
        for link in list(self.context.links.values()):
            self.close(link, Refusal(Reason.LEAVING, f"{self.context.network.own.name} is stopping"))
