"""The one way in for a site's own products, whether or not its daemon is running."""

import time
from collections.abc import Callable
from typing import NamedTuple

from relay import limits
from relay.archive.archive import Archive
from relay.errors import Reason, Refusal, RelayError
from relay.local import control
from relay.local.directory import Site
from relay.product import SITES_GROUP, Buffer, decode_name
from relay.queue import publishing
from relay.queue.entries import Entry
from relay.queue.holds import Hold
from relay.queue.shelf import Shelf
from relay.queue.writer import Queue
from relay.reports import Report
from relay.site.config import Config
from relay.site.credentials import Credentials
from relay.trust.network import Network
from relay.trust.passes import Pass
from relay.versions import refuse_newer_files


class Outlet(NamedTuple):
    network: Network
    shelf: Shelf


class Intake:
    """A site's queue, and the networks that it can publish to. The caller holds the writer's lock."""

    def __init__(self, site: Site, config: Config, credentials: Credentials, report: Report) -> None:
        refuse_newer_files(site.directory)
        archive = Archive(site.directory, report)
        self.queue = Queue(
            site.directory, credentials.own.site, config.queue_bytes, config.spool_bytes, report, archive
        )
        self.outlets: dict[bytes, Outlet] = {}
        self.forward: Callable[[Entry], None] = lambda _: None
        self.is_shadow = config.shadow
        self.update(credentials)

    def update(self, credentials: Credentials) -> None:
        self.credentials, self.queue.site = credentials, credentials.own.site
        for own in credentials.passes:
            if own.network not in self.outlets or self.outlets[own.network].network.own.id != own.id:
                outlet = self.outlets[own.network] = Outlet(
                    Network(credentials.key, own), Shelf(self.queue, own.network)
                )
                outlet.shelf.remember("pass", own.id, own.chain)
                outlet.network.restore(outlet.shelf.recall)
        self._hold_for_peers_yet_to_be_met()

    def _hold_for_peers_yet_to_be_met(self) -> None:
        holds = self.queue.overflow.holds
        for own in () if self.is_shadow else self.credentials.passes[1:]:
            if not any(hold.is_site and hold.network == own.network for hold in holds.values()):
                self.queue.hold(
                    own.network, Hold(own.network_name, own.network, 0, is_site=True, own_only=True)
                )
        for ticket in self.credentials.invited:
            until = ticket.grants[-1].issued + limits.NEWCOMER_BACKLOG
            if until > time.time() and ticket.id not in holds:
                self.queue.hold(
                    ticket.id, Hold(ticket.name, ticket.network, 0, ticket.read, own_only=True, until=until)
                )

    def outlets_for(self, request: control.Publish) -> list[Outlet]:
        columns = request.columns
        if columns.group == SITES_GROUP:
            raise Refusal(Reason.NO_RIGHT, f"Only relayd writes to {SITES_GROUP}. Choose another group")
        passes = [self.credentials.named(request.network)] if request.network else self.credentials.active
        if self.is_shadow and request.relayed:
            passes = [self.credentials.own]  # What its LDMs send stays here.
        if self.is_shadow and passes != [self.credentials.own]:
            detail = "This site is a shadow, and publishes nothing. To try its rules, keep the product here"
            raise Refusal(Reason.NO_RIGHT, f"{detail} with --network {self.credentials.own.network_name}")
        allowed = [
            self.outlets[own.network] for own in passes if own.may_publish(columns.group, columns.scope)
        ]
        if not allowed:
            raise Refusal(Reason.NO_RIGHT, _no_right(passes[0], columns.id_space))
        for network, shelf in allowed:
            network.check_standing(network.own, time.time())
            if misfit := shelf.misfit(columns):
                raise Refusal(Reason.TOO_BIG, misfit)
        if self.queue.overflow.is_full and not request.relayed:
            detail = (
                "The spool is full of products that no peer has taken. Restore a link, or raise spool_size"
            )
            raise Refusal(Reason.SPOOL_FULL, detail)
        return allowed

    def publish(self, outlet: Outlet, request: control.Publish, bodies: Buffer) -> publishing.Verdict:
        (network, shelf), columns = outlet, request.columns
        if publishing.was_published(shelf, columns.group, request.batch):
            return publishing.Verdict(columns.all_ids, [])
        first, skipped = publishing.next_numbers(shelf, columns.group)
        verdict = publishing.judge(shelf, columns)
        if len(verdict.duplicates) < len(columns.names):
            if len(shelf.chunks_held(columns) if columns.chunks else ()) < columns.chunk_count:
                raise Refusal(
                    Reason.TOO_BIG, "The queue was overwritten while a large product went in. Try again"
                )
            bundle = network.seal(
                *publishing.without_duplicates(columns, bodies, verdict), first, skipped, time.time()
            )
            own = network.own
            entry = Entry(
                bundle,
                network.id,
                own.site,
                own.stamp,
                [own.name],
                batch=request.batch,
                relayed=request.relayed,
            )
            shelf.commit(entry)
            self.forward(entry)
        return verdict


def _no_right(own: Pass, group: str) -> str:
    rights = " within ".join(repr(patterns.text) for patterns in own.publish)
    allowed = f"only to {rights}" if all(patterns.patterns for patterns in own.publish) else "nothing"
    return (
        f"This site may not publish to {group}: its pass for {own.network_name} lets it publish {allowed}. "
        "Ask for an invitation with --publish, or keep the product here with --network and this site's name"
    )


class Submissions:
    """One publisher's requests, in order. Each gets a reply, which may be sent once the queue is synced."""

    def __init__(self, intake: Intake, report: Report) -> None:
        self._intake = intake
        self._report = report
        self._request: control.Publish | None = None
        self._outlets: list[Outlet] = []
        self._storing: list[Outlet] = []
        self._failure: control.Failed | None = None
        self._uploaded = 0

    def take(self, request: control.Publish | control.Upload, body: Buffer) -> control.Reply | None:
        if isinstance(request, control.Publish):
            self._request, self._failure, self._uploaded = request, None, 0
        elif self._request:
            self._uploaded += 1
        else:
            return control.Failed("A chunk came without its product.")
        current = self._request
        reply = self._failure or self._try(current, body)
        if self._uploaded < current.columns.chunk_count:
            return None
        self._request = None
        return reply

    def _try(self, request: control.Publish, body: Buffer) -> control.Reply | None:
        try:
            return self._advance(request, body)
        except Refusal as refusal:
            self._report(refusal.reason, f"refused an insert: {refusal.detail}", len(request.columns.names))
            self._failure = control.Failed(f"{refusal}.", refusal.reason)
        except RelayError as error:
            self._failure = control.Failed(str(error))
        except OSError as error:
            self._report(Reason.DISK, f"refused an insert: {error.strerror or error}", 1)
            self._failure = control.Failed(
                f"The site's disk cannot take more: {error.strerror or error}. Make room, or check it."
            )
        return self._failure

    def _advance(self, request: control.Publish, body: Buffer) -> control.Reply | None:
        columns = request.columns
        if self._uploaded:
            self._store_chunk(request, body)
        else:
            self._outlets = self._intake.outlets_for(request)
            # A duplicate's chunks are not stored, lest they push other products out of the queue.
            self._storing = [
                each
                for each in self._outlets
                if columns.chunks and not publishing.judge(each.shelf, columns, trial=True).duplicates
            ]
        if self._uploaded < columns.chunk_count:
            return None
        verdicts = [
            self._intake.publish(each, request, b"" if columns.chunks else body) for each in self._outlets
        ]
        duplicates = set(verdicts[0].duplicates).intersection(*(verdict.duplicates for verdict in verdicts))
        return control.Published(
            verdicts[-1].ids, sorted(duplicates), [each.network.name for each in self._outlets]
        )

    def _store_chunk(self, request: control.Publish, chunk: Buffer) -> None:
        columns = request.columns
        try:
            columns.check_chunk(self._uploaded - 1, chunk)
        except Refusal:
            raise RelayError(
                f"{decode_name(columns.names[0])!r} changed while it was being read. Insert it again."
            ) from None
        for outlet in self._storing:
            outlet.shelf.put_chunk(columns, self._uploaded - 1, chunk, own=not request.relayed)
