"""Answering a member who only calls to look: `relay groups` and `relay doctor`.

A visit never opens as a link, so it leaves alone any link that the same site has, takes no downstream's
place, and lasts no longer than a handshake may.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from weakref import WeakKeyDictionary

from relay.errors import Reason, Refusal
from relay.peer import messages
from relay.peer.context import Context
from relay.peer.handshake import Handshake
from relay.peer.link import Link
from relay.peer.messages import LISTING_ROWS, VISIT_FILLER_BYTES, State
from relay.peer.witness import Witness


@dataclass
class _Visit:
    unlisted: Iterator[messages.Listed]
    filler_left: int = VISIT_FILLER_BYTES


class Host:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._visits: WeakKeyDictionary[Link, _Visit] = WeakKeyDictionary()

    def handle(self, link: Link, message: messages.Message, witness: Witness) -> None:
        match message:
            case messages.Visit():
                self._admit(link, message, witness)
            case messages.Browse():
                link.send(messages.Listing(list(islice(self._visits[link].unlisted, LISTING_ROWS))))
            case messages.GetFiller():
                self._visits[link].filler_left -= message.size
                if self._visits[link].filler_left < 0:
                    raise Refusal(Reason.OVER_LIMIT, "it asks for too much to time the link with")
                link.send(messages.Filler(bytes(message.size)))

    def _admit(self, link: Link, message: messages.Visit, witness: Witness) -> None:
        context = self._context
        Handshake(context, is_site=True).check_proof(link, message)
        link.state, may_read = State.VISITED, link.peer.may_read
        self._visits[link] = _Visit(each for each in witness.catalogue(context) if may_read(each.group))
        downstreams = sum(not each.dialled for each in context.links.values())
        has_room = link.peer.site in context.links or downstreams < context.settings.max_downstreams
        carries = context.settings.subscription.unfiltered_groups.text
        link.send(messages.Admitted(carries, context.rate_cap(link), has_room))
