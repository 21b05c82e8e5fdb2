"""Getting one product that is not held here, back along its notices, and caching it on the way."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.assembly import Assembler, Assembly
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.link import Link
from relay.peer.sender import Sender
from relay.peer.source import Source
from relay.product import Buffer
from relay.queue.entries import Entry, Query
from relay.ranges import Ranges
from relay.trust.keys import split_path


class Match(NamedTuple):
    entry: Entry
    place: int

    @property
    def held(self) -> bool:
        return self.place not in self.entry.bundle.absent

    @property
    def alone(self) -> Bundle:
        return self.entry.bundle.without(set(range(self.entry.bundle.count)) - {self.place})


class _Errand:
    """One request at this node. Links are asked in turn, each a little after the one before."""

    def __init__(
        self,
        fetcher: "Fetcher",
        fetch: messages.Fetch,
        asker: Link | None,
        done: Callable[[Match | None], None],
    ) -> None:
        self.fetch = fetch
        self.asker = asker
        self.done = done
        self.fallback: Match | None = None
        self.untried: deque[tuple[Link, int]] = deque()
        self.waiting_for: set[Link] = set()
        self.arriving: tuple[Match, Assembly] | None = None
        self.started = fetcher.context.clock.now
        self.advance = lambda: fetcher.advance(self)
        self.alarm = Alarm(fetcher.context.clock, self.advance)


class Fetcher:
    def __init__(self, context: Context, sender: Sender | None, assembler: Assembler) -> None:
        self.context = context
        self._sender = sender
        self._assembler = assembler
        self._errands: dict[bytes, _Errand] = {}

    def fetch(self, query: Query, done: Callable[[Match | None], None]) -> None:
        """Call back once the product is in this node's store, or cannot be had."""
        request = messages.Fetch(self.context.random.randbytes(16), query, limits.BLIND_FETCH_HOPS)
        self._begin(_Errand(self, request, None, done))

    def on_fetch(self, link: Link, message: messages.Fetch) -> None:
        def answer(match: Match | None) -> None:
            feed = self._sender and self._sender.feeds.get(link)
            if match and feed and not errand.arriving:
                feed.answer(match.alone, match.entry.path, message.request)
            elif not match:
                link.send(messages.NotFound(message.request))

        errand = _Errand(self, message, link, answer)
        if self._sender and message.request not in self._errands and len(self._errands) < limits.FETCHES:
            self._begin(errand)
        else:
            answer(None)

    def _may_read(self, errand: _Errand, group: str) -> bool:
        return self.context.network.own.may_read(group) and (
            not errand.asker or errand.asker.peer.may_read(group)
        )

    def _begin(self, errand: _Errand) -> None:
        query, hops = errand.fetch.query, errand.fetch.blind_hops
        found = self._sender and self._sender.store.search(query, lambda group: self._may_read(errand, group))
        match = Match(*found) if found else None
        if match and query.id and match.held:
            errand.done(match)
            return
        followed = split_path(match.entry.path)[-2:-1] if match and not match.held else []
        if match and match.held:
            # A peer may have a product of that name that is nearer to the time.
            errand.fallback = match
            query = query._replace(after=match.entry.bundle.columns.created[match.place])
        elif match:
            query = Query(match.entry.bundle.id(match.place), match.entry.bundle.group)
        errand.fetch = messages.Fetch(errand.fetch.request, query, hops)
        for link in sorted(self.context.links.values(), key=lambda link: link.round_trip):
            if not link.is_site or link is errand.asker:
                continue
            if link.peer.stamp in followed:
                errand.untried.appendleft((link, hops))
            elif hops and (not query.group or link.peer.may_read(query.group)):
                errand.untried.append((link, hops - 1))
        self._errands[errand.fetch.request] = errand
        self.advance(errand)

    def advance(self, errand: _Errand) -> None:
        if self._errands.get(errand.fetch.request) is not errand:
            return
        if errand.arriving:
            self._check_arrival(errand, *errand.arriving)
            return
        errand.waiting_for = {link for link in errand.waiting_for if link.is_open}
        if errand.untried:
            link, hops = errand.untried.popleft()
            link.send(messages.Fetch(errand.fetch.request, errand.fetch.query, hops))
            errand.waiting_for.add(link)
        if errand.waiting_for and self.context.clock.now < errand.started + limits.FETCH_WAIT:
            errand.alarm.set(limits.STALL)
        else:
            self._finish(errand, errand.fallback)

    def on_not_found(self, source: Source, message: messages.NotFound) -> None:
        if (errand := self._errands.get(message.request)) and source.link in errand.waiting_for:
            errand.waiting_for.remove(source.link)
            if errand.arriving:
                self._finish(errand, None)
            else:
                self.advance(errand)

    def on_answer(self, source: Source, message: messages.Push, body: Buffer) -> None:
        context, errand = self.context, self._errands.get(message.request)
        if not errand or errand.arriving or source.link not in errand.waiting_for:
            return
        bundle = Bundle(message.seal, body, message.absent)
        context.network.verify(bundle, 0.0)
        place = errand.fetch.query.best_in(bundle, bundle.present)
        if place is None:
            raise Refusal(Reason.MALFORMED, "it answered a fetch with another product")
        if misfit := context.sink.misfit(bundle.columns):
            context.report(Reason.TOO_BIG, misfit, 1)
        if misfit or not self._may_read(errand, bundle.group):
            self._finish(errand, None)
            return
        match = Match(context.entry(bundle, context.network.origin_of(bundle), message.path), place)
        match.entry.bundle, match.entry.cached = match.alone, True
        if bundle.large:
            self._assemble(errand, match, source, whole=not message.early)
        else:
            self._cache(errand, match)

    def _assemble(self, errand: _Errand, match: Match, source: Source, *, whole: bool) -> None:
        bundle, asker = match.entry.bundle, errand.asker
        assembly = self._assembler.start(bundle.columns)
        assembly.claims[errand.advance] = None
        errand.arriving, errand.waiting_for = (match, assembly), {source.link}
        feed = self._sender.feeds.get(asker) if self._sender and asker else None
        if feed and feed.introduce(bundle):
            feed.link.send(messages.Push(0, bundle.seal, [], match.entry.path, True, errand.fetch.request))
            self._assembler.add_watchers(assembly, [feed.link])
        self._assembler.add_holder(assembly, source, assembly.all if whole else Ranges())
        self.advance(errand)

    def _check_arrival(self, errand: _Errand, match: Match, assembly: Assembly) -> None:
        if self._assembler.confirm_whole(assembly):
            self._cache(errand, match)
        elif assembly.holders and self.context.clock.now < assembly.progress_at + limits.FETCH_WAIT:
            errand.alarm.set(1.0)
        else:
            self._finish(errand, None)

    def _cache(self, errand: _Errand, match: Match) -> None:
        with self.context.reporting_failure(then=lambda: self._finish(errand, None)):
            self.context.sink.commit(match.entry)
            self._finish(errand, match)

    def _finish(self, errand: _Errand, match: Match | None) -> None:
        del self._errands[errand.fetch.request]
        if errand.arriving:
            self._assembler.release(errand.arriving[1], errand.advance)
        errand.done(match)
