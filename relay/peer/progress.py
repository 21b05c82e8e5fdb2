"""How far each peer's queue has been followed, so that a new link need not be told of all it holds.

This is only a shortcut. What is received or skipped is always decided by product numbers.
"""

from functools import partial

from blake3 import blake3

from relay import limits
from relay.peer import messages
from relay.peer.context import Context
from relay.peer.link import Link
from relay.queue.store import Mark


class Progress:
    """Without a mark, a peer is asked for all since the floor: the time from which this was wanted.

    Its times are by `Clock.rising`.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._marks = context.sink.recall("mark")
        self._wants_latest = context.settings.latest
        self._started = now = context.clock.rising
        since = context.settings.since and context.settings.since + context.clock.steps.set_back
        first = now - limits.NEWCOMER_BACKLOG if since is None else since
        saved = context.sink.recall("progress").get(b"", (first, first, 0.0, b""))
        self._began, self._floor, self._caught_up_at, self._wanted = saved
        if self._caught_up_at > now:  # The clock was set back while the machine was off, for a time unknown.
            unseen = self._caught_up_at - now + limits.NEWCOMER_BACKLOG
            self._began, self._floor, self._caught_up_at = (each - unseen for each in saved[:3])
        if since is not None and since < self._began:
            self._began, self._floor, self._caught_up_at, self._wanted = since, since, 0.0, b""
        self.note_subscription()

    def note_subscription(self) -> None:
        """Marks are of no use for another subscription, or other rights, than they were reached with."""
        context = self._context
        texts = [context.settings.subscription.text, *(each.text for each in context.network.own.read)]
        wanted = blake3("\0".join(texts).encode()).digest(8)
        if wanted != self._wanted:
            # Groups that are new to it start an hour back, not at the beginning.
            self._wanted, self._floor = wanted, max(self._floor, self._caught_up_at - limits.NEWCOMER_BACKLOG)
            while self._marks:
                context.sink.remember("mark", self._marks.popitem()[0], None)
        self._save()

    def subscription_for(self, link: Link) -> messages.Subscribe:
        context = self._context
        mark = self._marks.get(link.peer.site)
        # Any further back, and streams that have been forgotten here could be taken for new.
        since = max(self._floor, self._caught_up_at - limits.STREAM_MEMORY / 2)
        # The handshake took longer than this message will, so the peer errs on the early side.
        transit = min(context.clock.now - link.opened_at, limits.SILENCE)
        return messages.Subscribe(
            context.subscription_for(link),
            mark and tuple(mark),
            max(0.0, context.clock.rising - since) + transit,
            context.rate_cap(link),
            resuming=bool(self._caught_up_at),
            latest=self._wants_latest,
        )

    def reached(self, link: Link, mark: Mark) -> None:
        sink = self._context.sink
        self._marks[link.peer.site] = mark
        self._caught_up_at = self._context.clock.rising
        if self._wants_latest:
            # Another relay must not send what this one left out.
            self._wants_latest, self._floor = False, self._started
        sink.remember("mark", link.peer.site, mark)
        self._save()
        sink.when_durable(partial(link.send, messages.Ack(mark)))

    def _save(self) -> None:
        progress = self._began, self._floor, self._caught_up_at, self._wanted
        self._context.sink.remember("progress", b"", progress)
