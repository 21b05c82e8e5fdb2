"""Bounds on what the NNTP gateway has under way. At each, it waits, and all still arrives."""

from contextlib import closing
from unittest.mock import Mock, patch

from relay.errors import Reason
from relay.gateways.nntp.backlog import Backlog
from relay.gateways.nntp.delivery import Delivery
from relay.gateways.nntp.exports import Exports
from relay.gateways.nntp.importer import Importer
from relay.gateways.nntp.offering import Outcome
from relay.gateways.nntp.session import Arrival
from relay.gateways.nntp.staging import History, Staging
from relay.local import control
from relay.subscriptions.patterns import parse_patterns
from tests.gateways.nntp.test_protocol import peer
from tests.promises.limits.rows import NAMES, bound
from tests.promises.limits.small_site import new_site, publish

ALL = parse_patterns("*")
SOME = NAMES[:6]


def offered(directory):
    """The drafts that are offered before each round of answers. Each is a bundle of its own."""
    publish(site := new_site(directory), ((f"wx.{name}", name, b"x") for name in SOME))
    exports = Exports(worker := Mock(site=site), lambda _: "")
    exports.path_name, exports._chain = "here", lambda *_: [b"pass"]
    rounds = []
    with closing(Backlog(worker, exports, peer(), ALL)) as backlog:
        while backlog.has_more:
            rounds.append(backlog.more() + backlog.more())
            for draft in rounds[-1]:
                backlog.settle(draft, Outcome.TAKEN, "")
    assert sorted(draft.label.name.decode() for each in rounds for draft in each) == SOME
    return rounds


def seal_bytes(drafts):
    return sum(len(draft.shipment.entry.bundle.seal) for draft in drafts)


@bound("NNTP_WINDOW", 2)
@bound("NNTP_WINDOW_BUNDLES", 2)
def articles_unanswered(directory):
    return max(map(len, offered(directory)))


@bound("NNTP_WINDOW_SEAL_BYTES", 300, slack=200)
def seals_unanswered(directory):
    return max(map(seal_bytes, offered(directory)))


def admitted(directory):
    """The drafts that are taken while the daemon stores nothing. The peer is asked to keep the others."""
    drafts = [draft for each in offered(directory) for draft in each]
    fate = control.Fate(stored=False, complete=False, waiting=False, chunks=[], following=0)
    importer, taken = Importer(Mock(), Staging(directory / "staging.db", Mock()), Mock(), Mock()), []
    with patch.object(Delivery, "ask", lambda _, requests: [fate for _ in requests]):
        for draft in drafts:
            arrival = Arrival(peer(accept="*"), draft.message_id, True, draft.head() + b"\r\n" + draft.body())
            [refusal] = importer.admit([arrival], Mock(publish=ALL, reorder_wait=5.0))
            assert not refusal or refusal.reason is Reason.FULL
            taken += [] if refusal else [draft]
    return taken


@bound("NNTP_OPEN_BUNDLES", 2)
def bundles_open(directory):
    return len(admitted(directory))


@bound("NNTP_OPEN_SEAL_BYTES", 300, slack=200)
def seals_open(directory):
    return seal_bytes(admitted(directory))


@bound("NNTP_HISTORY_BUNDLES", 2)
def bundles_remembered(directory):
    """One that is forgotten is only taken again."""
    path, tags = directory / "staging.db", [name.encode() for name in SOME]
    staging, history = Staging(path, Mock()), History(path)
    with staging.transaction(durable=False):
        for tag in tags:
            staging.settle(tag)
    staging.tidy(())
    assert history.is_known(tags[-1], b"")
    return sum(history.is_known(tag, b"") for tag in tags)
