"""The site's views, taken at a bounded rate however many ask, and cut down to what a caller may see."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import trio
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from relay import limits
from relay.errors import RelayError
from relay.insight import views
from relay.insight.snapshot import Group, Member, Point, Problem, Snapshot
from relay.local.directory import Site
from relay.subscriptions.patterns import covers, parse_patterns
from relay.web.access import Caller

_EVERYTHING = (parse_patterns("*"),)


class Recent[T]:
    def __init__(self, read: Callable[[], T], lifetime: float) -> None:
        self._read = read
        self._lifetime = lifetime
        self._turn = trio.Lock()
        self._thread = trio.CapacityLimiter(1)
        self._stale_at = -math.inf
        self._value: T

    async def get(self) -> T:
        try:
            with trio.fail_after(limits.WEB_STATUS_WAIT):
                async with self._turn:
                    if trio.current_time() >= self._stale_at:
                        self._value = await trio.to_thread.run_sync(
                            self._read, abandon_on_cancel=True, limiter=self._thread
                        )
                        self._stale_at = trio.current_time() + self._lifetime
        except trio.TooSlowError, RelayError, OSError:
            raise HTTPException(503, "relayd is not answering. See its log.") from None
        return self._value


class Views:
    def __init__(self, site: Site) -> None:
        self.whole = Recent(partial(views.read_snapshot, site), 0.5)
        self._groups = Recent(partial(views.read_groups, site), 4.5)
        self._members = Recent(partial(views.read_members, site), 2.5)
        self._hour = Recent(partial(views.read_series, site), 2.5)
        self._day = Recent(partial(views.read_series, site, whole_day=True), 30.0)

    async def snapshot(self, caller: Caller) -> Snapshot:
        _require_status(caller)
        return snapshot_for(caller, await self.whole.get())

    async def groups(self, caller: Caller) -> list[Group]:
        return _groups_for(caller, await self.whole.get(), await self._groups.get())

    async def members(self, caller: Caller) -> Sequence[Member]:
        _require_status(caller)
        members = await self._members.get()
        if _reads_all(caller, await self.whole.get()):
            return members
        return [replace(member, carries="") for member in members]

    async def series(self, caller: Caller, whole_day: bool) -> Sequence[Point]:
        _require_status(caller)
        return await (self._day if whole_day else self._hour).get()


def _require_status(caller: Caller) -> None:
    if not caller.sees_status:
        status, headers = (403, {}) if caller.name else (401, {"WWW-Authenticate": 'Basic realm="relay"'})
        raise HTTPException(status, "This needs a token made by `relay web token --status`.", headers)


def _takes_every_network(caller: Caller, snapshot: Snapshot) -> bool:
    return snapshot.running and all(caller.may_take(bytes.fromhex(each.id)) for each in snapshot.networks)


def _reads_all(caller: Caller, snapshot: Snapshot) -> bool:
    everything = any(covers((patterns,), _EVERYTHING) for patterns in caller.read)
    return everything and _takes_every_network(caller, snapshot)


def _groups_for(caller: Caller, snapshot: Snapshot, groups: Sequence[Group]) -> list[Group]:
    """A group's figures do not say which network they are of, so one closed network closes them all."""
    if not _takes_every_network(caller, snapshot):
        return []
    return [group for group in groups if caller.may_read(group.name)]


def snapshot_for(caller: Caller, whole: Snapshot) -> Snapshot:
    """Unless it may read every group, it gets no free text. Fields that are not named here stay behind."""
    if _reads_all(caller, whole):
        return whole
    problems = [
        Problem(
            each.level, each.kind, f"A problem of the kind '{each.kind}'.", "See `relay status` at the site."
        )
        for each in whole.verdict.problems
    ]
    return Snapshot(
        name=whole.name,
        directory="",
        time=whole.time,
        running=whole.running,
        started=whole.started,
        verdict=replace(whole.verdict, problems=problems),
        traffic=whole.traffic,
        group_count=whole.group_count,
        quiet_count=whole.quiet_count,
        groups=_groups_for(caller, whole, whole.groups),
        queue=whole.queue,
        disk=whole.disk,
        archive=whole.archive,
        networks=[replace(network, want="") for network in whole.networks],
        peers=[replace(peer, problem=None, notes=[]) for peer in whole.peers],
        refusals=whole.refusals,
        pool=whole.pool,
        drain=whole.drain,
        shadow=whole.shadow,
        workers={
            name: {"pid": worker.get("pid"), "restarts": worker.get("restarts", 0)}
            for name, worker in whole.workers.items()
        },
    )
