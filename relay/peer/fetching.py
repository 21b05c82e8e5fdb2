"""Getting one product that is not held here, back along its notices, and caching it on the way."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Excusable, Reason, Refusal
from relay.peer import messages
from relay.peer.assembly import Assembler, Assembly
from relay.peer.clock import Alarm
from relay.peer.context import Context, honest_path
from relay.peer.link import Link
from relay.peer.sender import Sender
from relay.peer.source import Source
from relay.product import ID_BYTES, Buffer
from relay.queue.entries import Entry, Query
from relay.ranges import Ranges
from relay.subscriptions.patterns import covers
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


class _Answer(NamedTuple):
    match: Match
    source: Source
    is_whole: bool
    """Whether the source has all of its chunks."""


class _Errand:
    """One request at this node. Links are asked in turn, each a little after the one before."""

    def __init__(
        self,
        fetcher: Fetcher,
        fetch: messages.Fetch,
        asker: Link | None,
        done: Callable[[Match | None], None],
    ) -> None:
        self.fetch = fetch
        self.asker = asker
        self.done = done
        self.query = fetch.query
        """What links are being asked, which may be narrower than what was wanted."""
        self.notice: Match | None = None
        self.fallback: Match | None = None
        self.claim: _Answer | None = None
        """The first answer that has the wanted id without content to prove it."""
        self.refusal: Refusal | None = None
        """Set if some site had no room to look."""
        self.untried: deque[tuple[Link, int]] = deque()
        self.waiting_for: set[Link] = set()
        self.assemblies: dict[Assembly, None] = {}
        self.arriving: tuple[Match, Assembly] | None = None
        self.deadline = fetcher.context.clock.now + limits.FETCH_WAIT
        self.advance = lambda: fetcher.advance(self)
        self.alarm = Alarm(fetcher.context.clock, self.advance)


class Fetcher:
    def __init__(self, context: Context, sender: Sender | None, assembler: Assembler) -> None:
        self.context = context
        self._sender = sender
        self._assembler = assembler
        self._errands: dict[bytes, _Errand] = {}

    def fetch(self, query: Query, done: Callable[[Match | Refusal | None], None]) -> None:
        """Call back once the product is in this node's store, or cannot be had, or not just now."""
        request = messages.Fetch(self.context.random.randbytes(16), query, limits.BLIND_FETCH_HOPS)
        errand = _Errand(self, request, None, lambda match: done(match or errand.refusal))
        if self._count_for(None) < limits.FETCHES:
            self._begin(errand)
        else:
            self._turn_away(errand, "this site's programs")

    def on_fetch(self, link: Link, message: messages.Fetch) -> None:
        def answer(match: Match | None) -> None:
            feed = self._sender and self._sender.feeds.get(link)
            if match and feed and not errand.arriving:
                feed.answer(match.alone, match.entry.path, message.request)
            elif not match:
                link.send(messages.NotFound(message.request, bool(errand.refusal)))

        _check(message.query)
        errand = _Errand(self, message, link, answer)
        if not self._sender or message.request in self._errands:
            answer(None)
        elif self._has_room_for(link):
            self._begin(errand)
        else:
            self._turn_away(errand, link.label)

    def _count_for(self, asker: Link | None) -> int:
        return sum(each.asker is asker for each in self._errands.values())

    def _turn_away(self, errand: _Errand, asker: str) -> None:
        errand.refusal = _busy("this site")
        self.context.report(Reason.FULL, f"a fetch for {asker} was turned away: {errand.refusal.detail}", 1)
        errand.done(None)

    def _has_room_for(self, link: Link) -> bool:
        """One peer may have four fifths of what the others leave."""
        return self._count_for(link) < 4 * (limits.FETCHES - len(self._errands))

    def _may_read(self, errand: _Errand, group: str) -> bool:
        return self.context.network.own.may_read(group) and (
            not errand.asker or errand.asker.peer.may_read(group)
        )

    def _may_ask(self, errand: _Errand, link: Link) -> bool:
        """An id alone may be of any group that the asker reads, so the peer must have all its rights."""
        if errand.query.group:
            return link.peer.may_read(errand.query.group)
        rights = (*self.context.network.own.read, *(errand.asker.peer.read if errand.asker else ()))
        return covers(link.peer.read, rights)

    def _begin(self, errand: _Errand) -> None:
        query = errand.query
        if query.group and not self._may_read(errand, query.group):
            errand.done(None)
            return
        found = self._sender and self._sender.store.search(query, lambda group: self._may_read(errand, group))
        match = Match(*found) if found else None
        if match and match.held and query.id and self._settles(errand, match):
            errand.done(match)
            return
        if match and match.held:
            # A peer may have one of that name that is nearer to the time, or the content that gives the id.
            errand.fallback = match
            if query.id:
                self._hurry(errand)
            else:
                query = query._replace(after=match.entry.bundle.columns.created[match.place])
        elif match:
            errand.notice = match
            query = Query(match.entry.bundle.id(match.place), match.entry.bundle.group)
        self._errands[errand.fetch.request] = errand
        self._plan(errand, query)
        self.advance(errand)

    def _settles(self, errand: _Errand, match: Match) -> bool:
        """Any publisher can claim an id. Only content proves it, unless the asker has named the group."""
        return bool(errand.fetch.query.group) or match.entry.bundle.gives_its_id(match.place)

    def _hurry(self, errand: _Errand) -> None:
        errand.deadline = min(errand.deadline, self.context.clock.now + limits.SLOW_SUPPLIER)

    def _plan(self, errand: _Errand, query: Query) -> None:
        errand.query, hops = query, errand.fetch.blind_hops
        errand.untried.clear()
        followed = split_path(errand.notice.entry.path)[-2:-1] if errand.notice else []
        for link in sorted(self.context.links.values(), key=lambda link: link.round_trip):
            if not link.is_site or link is errand.asker or not self._may_ask(errand, link):
                continue
            if link.peer.stamp in followed:
                errand.untried.appendleft((link, hops))
            elif hops:
                errand.untried.append((link, hops - 1))

    def advance(self, errand: _Errand) -> None:
        if self._errands.get(errand.fetch.request) is not errand:
            return
        errand.waiting_for = {link for link in errand.waiting_for if link.is_open}
        if errand.arriving:
            self._check_arrival(errand, *errand.arriving)
            return
        is_exhausted = not (errand.untried or errand.waiting_for)
        if errand.query.group and not errand.fetch.query.group and (errand.claim or is_exhausted):
            self._plan(errand, errand.fetch.query)  # The notice may have been a squatter's.
        self._ask_next(errand, everyone=bool(errand.fetch.query.id and (errand.claim or errand.fallback)))
        if errand.waiting_for and self.context.clock.now < errand.deadline:
            errand.alarm.set(limits.STALL)
        elif errand.claim and not errand.fallback:
            self._take(errand, errand.claim)
        else:
            self._finish(errand, errand.fallback)

    def _ask_next(self, errand: _Errand, *, everyone: bool) -> None:
        for _ in range(len(errand.untried) if everyone else min(1, len(errand.untried))):
            link, hops = errand.untried.popleft()
            link.send(messages.Fetch(errand.fetch.request, errand.query, hops))
            errand.waiting_for.add(link)

    def on_not_found(self, source: Source, message: messages.NotFound) -> None:
        if (errand := self._errands.get(message.request)) and source.link in errand.waiting_for:
            errand.waiting_for.remove(source.link)
            if message.busy:
                errand.refusal = _busy(f"{source.link.label}, or a site behind it,")
            if errand.arriving:
                self._assembler.on_no_chunks(source, messages.NoChunks(errand.arriving[1].digest))
            self.advance(errand)

    def on_answer(self, source: Source, message: messages.Push, body: Buffer) -> None:
        errand = self._errands.get(message.request)
        if not errand or source.link not in errand.waiting_for:
            return
        match = None
        with self.context.excusing():
            match = self._read_answer(errand, source.link, message, body)
        answer = match and _Answer(match, source, not message.early)
        if answer and errand.arriving:
            if answer.match.entry.bundle.columns.digests == errand.arriving[1].digest:
                self._assemble(errand, answer)
        elif answer and self._settles(errand, answer.match):
            self._take(errand, answer)
        else:
            if answer and not errand.claim:
                errand.claim = answer
                self._hurry(errand)
                if answer.match.entry.bundle.large:
                    self._assemble(errand, answer)  # The source says only once which chunks it has.
            self.on_not_found(source, messages.NotFound(message.request))

    def _read_answer(self, errand: _Errand, link: Link, message: messages.Push, body: Buffer) -> Match | None:
        context, bundle = self.context, Bundle(message.seal, body, message.absent)
        origin = context.network.origin_of(bundle)
        was_listed = bool(errand.notice and errand.notice.entry.bundle.seal == bundle.seal)
        is_past = was_listed or context.network.is_catching_up_on(origin, context.clock.wall)
        context.network.verify(bundle, 0.0, is_past=is_past)
        place = errand.query.best_in(bundle, bundle.present)
        if place is None:
            raise Excusable(Reason.MALFORMED, f"{link.label} answered a fetch with another product")
        if misfit := context.sink.misfit(bundle.columns):
            raise Excusable(Reason.TOO_BIG, misfit)
        match = Match(context.entry(bundle, origin, honest_path(message.path, origin, link)), place)
        match.entry.bundle, match.entry.cached = match.alone, True
        if match.entry.bundle.absent != bundle.absent:
            match.entry.bundle.check_bodies()
        return match if self._may_read(errand, bundle.group) else None

    def _take(self, errand: _Errand, answer: _Answer) -> None:
        bundle, asker = answer.match.entry.bundle, errand.asker
        if not bundle.large:
            self._cache(errand, answer.match)
            return
        assembly = self._assemble(errand, answer)
        errand.arriving = answer.match, assembly
        feed = self._sender.feeds.get(asker) if self._sender and asker else None
        if feed and feed.introduce(bundle):
            path = answer.match.entry.path
            feed.link.send(messages.Push(0, bundle.seal, [], path, True, errand.fetch.request))
            self._assembler.add_watchers(assembly, [feed.link])
        self.advance(errand)

    def _assemble(self, errand: _Errand, answer: _Answer) -> Assembly:
        assembly = self._assembler.start(answer.match.entry.bundle.columns)
        assembly.claims[errand.advance] = errand.assemblies[assembly] = None
        if answer.source.link.is_open:
            self._assembler.add_holder(assembly, answer.source, assembly.all if answer.is_whole else Ranges())
        return assembly

    def _check_arrival(self, errand: _Errand, match: Match, assembly: Assembly) -> None:
        if self._assembler.confirm_whole(assembly):
            self._cache(errand, match)
            return
        idle = self.context.clock.now - assembly.progress_at
        if idle > limits.BARREN_WAIT or not assembly.holders:
            self._ask_next(errand, everyone=True)
        if (assembly.holders or errand.waiting_for) and idle < limits.FETCH_WAIT:
            errand.alarm.set(1.0)
        else:
            self._finish(errand, None)

    def _cache(self, errand: _Errand, match: Match) -> None:
        try:
            self.context.sink.commit(match.entry)
        except (OSError, Refusal) as error:
            self.context.report_failure(error)
            self._finish(errand, None)
        else:
            self._finish(errand, match)

    def _finish(self, errand: _Errand, match: Match | None) -> None:
        del self._errands[errand.fetch.request]
        for assembly in errand.assemblies:
            self._assembler.release(assembly, errand.advance)
        errand.done(match)


def _busy(site: str) -> Refusal:
    return Refusal(Reason.FULL, f"{site} has no room among its {limits.FETCHES} fetches at once. Try again")


def _check(query: Query) -> None:
    is_too_long = len(query.name) > limits.NAME_BYTES or len(query.group) > limits.GROUP_LENGTH
    if is_too_long or len(query.id) not in (0, ID_BYTES) or not (query.id or query.group):
        raise Refusal(Reason.MALFORMED, "it fetches what no product could be")
