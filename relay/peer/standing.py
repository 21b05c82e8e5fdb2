"""Flooding revocations and renewals, and ending the links of those whose passes no longer hold."""

from collections.abc import Callable, Iterable, Sequence

from relay import limits
from relay.errors import Refusal
from relay.peer import messages
from relay.peer.context import Context
from relay.peer.directory import Directory
from relay.peer.link import Link
from relay.peer.receiver import Receiver
from relay.peer.sender import Sender
from relay.trust.passes import Chain, Pass
from relay.words import format_time

_PER_MESSAGE = 16


class Standing:
    def __init__(
        self,
        context: Context,
        sender: Sender | None,
        receiver: Receiver,
        directory: Directory,
        close: Callable[[Link, Refusal], None],
    ) -> None:
        self._context = context
        self._network = context.network
        self._sender = sender
        self._receiver = receiver
        self._directory = directory
        self._close = close

    def greet(self, link: Link) -> None:
        _send(link, messages.Revoked, list(self._network.revocations.values()))
        # A reader needs only its own renewals. An origin's comes with its pass.
        passes_them_on = link.is_site and self._sender
        renewals = self._network.renewals.values()
        _send(
            link,
            messages.Renewed,
            [each.chain for each in renewals if passes_them_on or each.id in link.peer.ids],
        )

    def prove_revoked(self, link: Link) -> None:
        """With the proof in hand, a revoked site refuses inserts that could never leave it."""
        revocations = self._network.revocations
        _send(link, messages.Revoked, [revocations[each] for each in link.peer.ids if each in revocations])

    def check(self, link: Link) -> bool:
        try:
            self._network.check_standing(link.peer, self._context.clock.wall)
        except Refusal as refusal:
            self._close(link, refusal)
        return link.is_open

    def revoke(self, revocations: Iterable[bytes], source: Link | None = None) -> None:
        context, news = self._context, []
        for signed in revocations:
            with context.excusing():
                if target := self._network.learn_revocation(signed):
                    context.sink.remember("revocation", target.id, signed, promptly=True)
                    self._note_revoked(target)
                    if source and self._network.cut_off(target):
                        self._allow_for_catching_up(target)
                    news.append(signed)
        for link in list(context.links.values()) if news else ():
            if self.check(link) and link is not source:
                _send(link, messages.Revoked, news)
        if news and self._sender:
            self._sender.drop_revoked()

    def _allow_for_catching_up(self, target: Pass) -> None:
        if not any(each.caught_up for each in self._receiver.suppliers):
            until = self._network.graces.setdefault(
                target.id, self._context.clock.wall + limits.RETIRED_KEY_GRACE
            )
            self._context.sink.remember("grace", target.id, until, promptly=True)

    def _note_revoked(self, target: Pass) -> None:
        """A name may have other invitations, and a new reader hears of every revocation that ever was."""
        if target.id in self._network.own.ids:
            self._context.log.warning("the pass of %s is revoked", target.name)
        elif self._sender:
            given = format_time(target.grants[-1].issued)
            self._context.log.info("the invitation that %s was given at %s is revoked", target.name, given)

    def renew(self, chains: Iterable[Chain], source: Link | None = None) -> None:
        context, news, expires = self._context, [], self._network.own.expires
        for chain in chains:
            with context.excusing():
                if ticket := self._network.learn_renewal(chain):
                    context.sink.remember("renewal", ticket.id, chain, promptly=True)
                    news.append(chain)
        for link in context.links.values():
            if link is not source:
                _send(link, messages.Renewed, news)
        if self._network.own.expires > expires:
            context.log.info("the pass for %s is renewed", self._network.name)
            self._directory.announce_soon()


def _send[T](link: Link, kind: Callable[[list[T]], messages.Message], items: Sequence[T]) -> None:
    for start in range(0, len(items), _PER_MESSAGE):
        link.send(kind(list(items[start : start + _PER_MESSAGE])))
