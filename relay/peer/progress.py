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
    def __init__(self, context: Context) -> None:
        self._context = context
        self._marks = context.sink.recall("mark")
        since = context.settings.since
        first = context.clock.wall - limits.NEWCOMER_BACKLOG if since is None else since
        self._floor, self._caught_up_at = context.sink.recall("progress").get(b"", (first, 0.0))
        if since is not None and since < self._floor:
            self._floor, self._caught_up_at = since, 0.0
            for site in self._marks:
                context.sink.remember("mark", site, None)
            self._marks = {}
        self._save()

    def subscription_for(self, link: Link) -> messages.Subscribe:
        context = self._context
        wanted, mark = self._marks.get(link.peer.site, (None, None))
        since = max(self._floor, self._caught_up_at - limits.NEWCOMER_BACKLOG)
        return messages.Subscribe(
            context.settings.subscription.text,
            tuple(mark) if wanted == self._wanted() else None,
            max(0.0, context.clock.wall - since),
            context.rate_cap(link),
        )

    def reached(self, link: Link, mark: Mark) -> None:
        sink, site = self._context.sink, link.peer.site
        self._marks[site] = self._wanted(), mark
        self._caught_up_at = self._context.clock.wall
        sink.remember("mark", site, self._marks[site])
        self._save()
        sink.when_durable(partial(link.send, messages.Ack(mark)))

    def _save(self) -> None:
        self._context.sink.remember("progress", b"", (self._floor, self._caught_up_at))

    def _wanted(self) -> bytes:
        """A mark is of no use for a subscription, or rights, other than those it was reached with."""
        return blake3(
            self._context.network.own.id + self._context.settings.subscription.text.encode()
        ).digest(8)
