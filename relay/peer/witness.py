"""What a site may be told of its own traffic, for its statistics and traces."""

from collections.abc import Iterable

from relay.codec.bundle import Bundle, Columns
from relay.errors import Refusal
from relay.peer.context import Context
from relay.peer.messages import Listed
from relay.queue.entries import Entry
from relay.trust.passes import Pass


class Witness:
    """This one takes no notice."""

    def arrived(self, entry: Entry) -> None:
        """An entry has just been committed."""

    def sent(self, bundle: Bundle, peer: Pass) -> None:
        pass

    def refused(self, columns: Columns, sender: str, refusal: Refusal) -> None:
        pass

    def catalogue(self, context: Context) -> Iterable[Listed]:
        """The groups of a network that have been seen here."""
        return ()
