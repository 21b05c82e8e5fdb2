"""Getting a site's views, whether or not its daemon is running. Each call blocks until it is answered."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from relay import limits
from relay.errors import RelayError
from relay.insight.snapshot import Group, Member, Point, Problem, Snapshot
from relay.local import control
from relay.local.directory import Site

if TYPE_CHECKING:
    from relay.trust.passes import Pass


_STOPPED = Problem("critical", "stopped", "relayd is not running.", "Start it with relayd.")
_FROZEN = Problem(
    "critical",
    "frozen",
    f"relayd has not answered for {limits.STATUS_WAIT:.0f} s.",
    "See its log, and whether its disk responds. If not, restart it.",
)


def read_snapshot(site: Site, identity: Callable[[], tuple[str, Sequence[Pass]]] | None = None) -> Snapshot:
    """`identity` gives the site's name and passes, and is called only if the daemon cannot tell them."""
    try:
        answer, trouble = control.ask(site, control.Status(), limits.STATUS_WAIT), _STOPPED
    except RelayError:
        answer, trouble = None, _FROZEN
    if answer:
        return msgspec.convert(answer.result, Snapshot)
    from relay.insight.stored import stored_snapshot

    name, passes = identity() if identity else (site.directory.name, ())
    return stored_snapshot(site, name, passes, trouble)


def read_groups(site: Site) -> Sequence[Group]:
    """Every group that has come to this site, by name. There may be thousands, so ask every few seconds."""
    if (groups := _rows(site, "groups", Group)) is None:
        from relay.insight.stored import stored_groups

        groups = stored_groups(site)
    # Of a group that is in several networks, the busiest stands.
    groups.sort(key=lambda group: (group.name, group.hourly_bytes))
    return list({group.name: group for group in groups}.values())


def read_members(site: Site) -> Sequence[Member]:
    """The sites of all its networks, itself included. There may be thousands, so ask every few seconds."""
    return _rows(site, "members", Member) or []


def read_series(site: Site, *, whole_day: bool = False) -> Sequence[Point]:
    """Volume and latency, oldest first: an hour in steps of 10 s, or a day in steps of 5 minutes."""
    return msgspec.convert(ask_view(site, "series", whole_day=whole_day) or [], list[Point])


def ask_view(site: Site, view: str, **arguments: Any) -> Any:
    """None if the daemon is not running."""
    answer = control.ask(site, control.View(view, arguments))
    return answer and answer.result


def _rows[T](site: Site, view: str, kind: type[T]) -> list[T] | None:
    rows: list[T] = []
    while (page := ask_view(site, view, start=len(rows))) is not None:
        rows += (msgspec.convert(row, kind) for row in page)
        if len(page) < limits.VIEW_ROWS:
            return rows
    return None
