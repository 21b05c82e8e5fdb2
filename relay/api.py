"""Subscribing and fetching, from a site's queue or, with an invitation, straight from the network."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

from relay import limits
from relay.consumer import AsyncProducts, Products, Supply
from relay.errors import RelayError
from relay.local.directory import Site
from relay.product import Product, encode_name, parse_group, parse_id
from relay.queue.entries import Query
from relay.subscriptions.parsing import load_subscription, parse_subscription
from relay.subscriptions.subscription import Subscription
from relay.words import parse_time

type Location = str | os.PathLike[str]
type Moment = str | float | datetime
"""Text like `10m` or `2027-01-02T08:00`, Unix seconds, or a datetime."""


def subscribe(
    patterns: Location = "*",
    *,
    site: Location | None = None,
    invitation: Location | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    resume: Location | None = None,
    follow: bool = True,
    latest: bool = False,
) -> Products:
    """Iterate over the products that match, starting an hour back unless `since` says otherwise.

    `resume` makes it continue where it last stopped: at a site it is a name, and with an invitation a
    directory. Without `follow`, it ends once it has caught up. `until` ends it at a time in the past,
    and needs a site. With `latest` it starts with only the newest product of each name, however old.
    """
    follow = follow and until is None
    return Products(_supply(patterns, site, invitation, since, until, resume, follow, latest), follow=follow)


def subscribe_async(
    patterns: Location = "*",
    *,
    site: Location | None = None,
    invitation: Location | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    resume: Location | None = None,
    follow: bool = True,
    latest: bool = False,
) -> AsyncProducts:
    """`subscribe`, for trio."""
    follow = follow and until is None
    return AsyncProducts(
        _supply(patterns, site, invitation, since, until, resume, follow, latest), follow=follow
    )


def _supply(
    patterns: Location,
    site: Location | None,
    invitation: Location | None,
    since: Moment | None,
    until: Moment | None,
    resume: Location | None,
    follow: bool,
    latest: bool,
) -> Supply:
    subscription = load_subscription(os.fspath(patterns))
    start = (0.0 if latest else None) if since is None else _unix_seconds(since)
    end = None if until is None else _unix_seconds(until)
    if end is not None and (invitation is not None or start is None or start > end):
        raise RelayError("`until` works only at a site, and with an earlier `since`. Give both.")
    if invitation is None:
        from relay.local.cursor import Cursor
        from relay.local.latest import LatestCursor

        start = time.time() - limits.NEWCOMER_BACKLOG if start is None else start
        return (LatestCursor if latest else Cursor)(
            Site.existing(site),
            subscription,
            start,
            name=None if resume is None else os.fspath(resume),
            follow=follow,
            gather=0,
            until=end,
        )
    reader = reader_for(os.fspath(invitation), subscription, start, latest=latest, patient=follow)
    return reader(directory=Path(resume) if resume else None)


def reader_for(
    source: str, subscription: Subscription, since: float | None, *, latest: bool, patient: bool
) -> Callable[..., Supply]:
    """What receives from an invitation or an `ldm://` address, given its `directory` and `sync`."""
    if source.strip().lower().startswith("ldm://"):
        from relay.gateways.ldm.supply import LdmSupply

        if latest:
            raise RelayError("An LDM cannot give only the newest of each name. Leave out --latest.")
        return partial(LdmSupply, source, subscription, since=since, patient=patient)
    from relay.reader.reader import Reader
    from relay.trust.invitations import load_invitation

    invitation = load_invitation(source)
    invitation.check_readable(subscription.groups)
    return partial(Reader, invitation, subscription, since=since, latest=latest, patient=patient)


def _unix_seconds(moment: Moment) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    return parse_time(moment) if isinstance(moment, str) else float(moment)


def fetch(
    id: str | None = None,
    *,
    group: str | None = None,
    name: str | None = None,
    at: Moment | None = None,
    site: Location | None = None,
    invitation: Location | None = None,
) -> Product:
    """Get one product from whoever holds it: by id, or the newest of a group and name created by a time."""
    query = query_for(id, group, name, at)
    product = _fetch_at(Site.existing(site), query) if invitation is None else _fetch_with(invitation, query)
    if not product:
        raise RelayError(
            "No site within reach holds that product, or this member may not read its group. "
            "Peers with narrower rights are asked only if the group is given."
        )
    return product


def query_for(id: str | None, group: str | None, name: str | None, at: Moment | None) -> Query:
    if id is not None and name is None and at is None:
        return Query(parse_id(id), parse_group(group) if group else "")
    if id is None and group is not None and name is not None:
        query = Query(b"", parse_group(group), encode_name(name))
        return query if at is None else query._replace(time=_unix_seconds(at))
    raise RelayError("Say which product: by its id, or by its group and name and perhaps a time.")


def _fetch_at(site: Site, query: Query) -> Product | None:
    from relay.archive.archive import whole_log
    from relay.local import control

    log = whole_log(site.directory)
    found = log.search(query, log.positions_of(query.id)) if query.id else None
    # Any publisher can claim an id, so without the group or the content to prove it, peers are asked too.
    if not (found and found.held and (query.group or log.gives_its_id(found))):
        if answer := control.ask(site, control.Fetch(*query[:4]), timeout=None):
            fetched = Query(answer.result, query.group)
            found = log.search(fetched, log.positions_of(fetched.id)) if answer.result else None
        elif not (found and found.held):
            raise RelayError("Fetching needs the site's daemon. Start relayd.")
    return next(log.products(found.record, found.entry, [found.place])) if found else None


def _fetch_with(invitation: Location, query: Query) -> Product | None:
    from relay.reader.reader import Reader
    from relay.trust.invitations import load_invitation

    reader = Reader(
        load_invitation(os.fspath(invitation)), parse_subscription(""), patient=False, query=query
    )
    with Products(reader, follow=False) as products:
        return next(products, None)


async def fetch_async(
    id: str | None = None,
    *,
    group: str | None = None,
    name: str | None = None,
    at: Moment | None = None,
    site: Location | None = None,
    invitation: Location | None = None,
) -> Product:
    """`fetch`, for trio."""
    import trio

    fetching = partial(fetch, id, group=group, name=name, at=at, site=site, invitation=invitation)
    return await trio.to_thread.run_sync(fetching, abandon_on_cancel=True)
