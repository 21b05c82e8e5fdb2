"""From a snapshot to its problems, each with a cause and a fix."""

from collections.abc import Iterator
from shlex import quote
from statistics import median

from relay import limits
from relay.errors import Reason
from relay.insight.actions import action_problems
from relay.insight.snapshot import LEVELS, Disk, Level, Network, Problem, Snapshot, Verdict
from relay.words import NEAR_MISS, counted, format_duration, format_size, format_time, listed, sentence

WANT_FIX = "`relay groups` shows what there is. Correct `want` in relay.toml, and run `relay reload`."

_MOST_OF_A_KIND = 5
_HEADLINES = {
    "stopped": "relayd is not running",
    "frozen": "relayd does not answer",
    "pass": "a pass needs attention",
    "link": "a link is down",
    "clock": "a clock is wrong",
    "subscription": "a subscription selects nothing",
    "throughput": "a link is falling behind",
    "quiet": "a group has gone quiet",
    "disk": "the disk is short of room",
    "spool": "the spool is filling",
    "queue": "the queue is too small",
    "loss": "products were missed or refused",
    "worker": "a service is in trouble",
    "action": "an action is in trouble",
    "pool": "the pool needs attention",
    "drain": "the site is out of service",
}
_LOSSES: dict[Reason, tuple[Level, str, str]] = {
    Reason.DISK: ("critical", "disk", "Free some space, or see to the disk. relayd carries on by itself."),
    Reason.SPOOL_FULL: ("critical", "spool", "Restore the slow peer or program, or raise spool_size."),
    Reason.GAP: ("warning", "loss", "Add a peer that holds more, or ask the upstream for a larger queue."),
    Reason.DAMAGED: ("warning", "loss", "Have the disk checked. relayd asks its peers for what was lost."),
    Reason.TOO_BIG: ("warning", "loss", "Raise queue_size, or take such products on demand."),
    Reason.DECLINED: ("warning", "loss", "Create the group at that news server, or lower max_article."),
    Reason.TAMPERED: ("warning", "loss", "Tell whoever runs that peer. Good copies are still taken."),
}
SET_THE_CLOCK = "Turn on time synchronisation{}, as with `timedatectl set-ntp true`."


def gateway_fix(protocol: str) -> str:
    where = "in ldmd.conf" if protocol == "ldm" else f"under [{protocol}] in relay.toml"
    return f"Check its address {where}, and that it admits this site."


def judge(snapshot: Snapshot, *known: Problem) -> Verdict:
    problems = list(known)
    for check in (_passes, _links, _clocks, _subscriptions, _storage, _losses, _silences, _workers, _pool):
        problems += check(snapshot)
    problems.sort(key=lambda problem: -LEVELS.index(problem.level))
    if not problems:
        return Verdict("ok", "All is well.")
    headlines = list(dict.fromkeys(_HEADLINES[problem.kind] for problem in problems))
    return Verdict(problems[0].level, sentence(listed(headlines)), list(_thinned(problems)))


def _thinned(problems: list[Problem]) -> Iterator[Problem]:
    counts = dict.fromkeys(_HEADLINES, 0)
    for problem in problems:
        counts[problem.kind] += 1
        if counts[problem.kind] <= _MOST_OF_A_KIND:
            yield problem


def _passes(snapshot: Snapshot) -> Iterator[Problem]:
    for network in snapshot.networks:
        yield from pass_problems(network, snapshot.time)


def pass_problems(network: Network, now: float) -> Iterator[Problem]:
    whose = f"This site's pass for {network.name}"
    anew = f"Ask {network.invited_by} for a new invitation, and run `relay join` with it."
    renew = f"Ask {network.invited_by} to run `relay renew {quote(network.member_as)}`."
    if network.revoked:
        yield Problem("critical", "pass", f"{whose} was revoked.", anew)
    elif network.expires is not None:
        left, when = network.expires - now, format_time(network.expires)
        notice = max(min(limits.ALARM_PASS, (network.expires - network.issued) / 4), limits.ALARM_SHORT_PASS)
        if left < 0:
            yield Problem("critical", "pass", f"{whose} expired at {when}.", renew)
        elif left < notice:
            yield Problem("warning", "pass", f"{whose} expires in {format_duration(left)}, at {when}.", renew)


def _links(snapshot: Snapshot) -> Iterator[Problem]:
    linked = {
        (peer.protocol, peer.network) for peer in snapshot.peers if peer.is_linked and peer.role != "reader"
    }
    for peer in snapshot.peers:
        if peer.state in ("down", "refused"):
            level: Level = "warning" if (peer.protocol, peer.network) in linked else "critical"
            cause = sentence(f"No link to {peer.label}: {peer.problem or peer.state}")
            if peer.protocol == "relay":
                fix = f"`relay doctor {peer.address}` finds where it fails."
                yield Problem(
                    level, "link", cause, f"{fix} `relay peer add` and `remove` correct an address."
                )
            else:
                fix = gateway_fix(peer.protocol)
                yield Problem("warning", "link", cause, fix)
        elif peer.role != "reader" and (peer.lag or 0) > limits.ALARM_LAG:
            cause = f"The link with {peer.label} is {format_duration(peer.lag or 0)} behind."
            fix = "Unless it is catching up after an outage, take less: `relay doctor` measures what fits."
            yield Problem("warning", "throughput", cause, fix)


def _clocks(snapshot: Snapshot) -> Iterator[Problem]:
    sites = [
        (peer, peer.clock_offset) for peer in snapshot.peers if peer.role == "site" and peer.clock_offset
    ]
    wrong = [(peer, offset) for peer, offset in sites if abs(offset) > limits.ALARM_CLOCK]
    if len(wrong) > max(1, len(sites) / 2):
        cause = clock_cause(median(offset for _, offset in wrong), "those of most of its peers")
        yield Problem("warning", "clock", cause, SET_THE_CLOCK.format(" here"))
        return
    for peer, offset in wrong:
        if peer.dialled or len(sites) == 1:
            where = " there" if len(sites) > 2 else " at whichever is wrong"
            cause = clock_cause(offset, f"that of {peer.name}")
            yield Problem("warning", "clock", cause, SET_THE_CLOCK.format(where))


def clock_cause(offset: float, other: str) -> str:
    side = "behind" if offset > 0 else "ahead of"
    return f"The clock here is {format_duration(abs(offset))} {side} {other}, so products' ages are wrong."


def _subscriptions(snapshot: Snapshot) -> Iterator[Problem]:
    for network in snapshot.networks:
        upstreams = [peer for peer in snapshot.peers if peer.network == network.name and peer.dialled]
        misses = {note for peer in upstreams for note in peer.notes if NEAR_MISS in note}
        yield from (Problem("warning", "subscription", note, WANT_FIX) for note in sorted(misses))
        waited = snapshot.time - min(
            (peer.since or snapshot.time for peer in upstreams), default=snapshot.time
        )
        if network.forbidden:
            cause = f"This site's pass for {network.name} lets it read none of the groups that it wants."
            yield Problem("warning", "subscription", cause, WANT_FIX)
        elif network.unfed and not misses and waited > limits.ALARM_UNFED:
            cause = f"Nothing that this site wants has ever come from {network.name}."
            yield Problem("warning", "subscription", cause, WANT_FIX)


def _storage(snapshot: Snapshot) -> Iterator[Problem]:
    queue = snapshot.queue
    yield from disk_problems(snapshot.disk, snapshot.directory)
    if queue.spool_size and queue.spooled > 0.8 * queue.spool_size:
        cause = f"The spool holds {format_size(queue.spooled)} of its {format_size(queue.spool_size)}."
        yield Problem("warning", "spool", cause, _LOSSES[Reason.SPOOL_FULL][2])
    # A burst, such as catching up, says nothing of the usual rate.
    if queue.used > 0.9 * queue.size and queue.held < limits.ALARM_QUEUE < snapshot.time - (
        snapshot.started or snapshot.time
    ):
        cause = (
            f"The queue holds only {format_duration(queue.held)}, so peers that return late miss products."
        )
        yield Problem("warning", "queue", cause, "Raise queue_size. `relay groups` says what an hour needs.")


def disk_problems(disk: Disk, directory: str) -> Iterator[Problem]:
    fix = "Free some space there, or lower what the archive and the actions keep."
    room = f"{format_size(disk.free)} of {format_size(disk.size)} is free"
    if disk.free < limits.DISK_RESERVE:
        yield Problem("critical", "disk", f"The disk of {directory} is full: {room}.", fix)
    elif disk.free < min(limits.ALARM_DISK, disk.size / 20):
        yield Problem("warning", "disk", f"The disk of {directory} is nearly full: {room}.", fix)


def _losses(snapshot: Snapshot) -> Iterator[Problem]:
    for reason, (level, kind, fix) in _LOSSES.items():
        last = snapshot.last_refusals.get(reason)
        if last and (age := snapshot.time - last.time) < limits.ALARM_REFUSAL:
            yield Problem(
                level, kind, sentence(f"{format_duration(max(1, round(age)))} ago: {last.detail}"), fix
            )


def _silences(snapshot: Snapshot) -> Iterator[Problem]:
    if not (quiet := [group for group in snapshot.groups if group.quiet]):
        return
    first = quiet[0]
    others = f" {counted(snapshot.quiet_count - 1, 'other group')} stopped too." * (snapshot.quiet_count > 1)
    cause = (
        f"Nothing has come in {first.name} for {format_duration(snapshot.time - (first.last or 0))}. "
        f"It normally pauses for {format_duration(max(1.0, first.usual_pause or 0))} at most.{others}"
    )
    fix = (
        "If `relay doctor` finds nothing, ask whoever publishes it. If it has ended for good, "
        f"run `relay groups --forget {first.name}`."
    )
    yield Problem("warning", "quiet", cause, fix)


def _workers(snapshot: Snapshot) -> Iterator[Problem]:
    for name, worker in snapshot.workers.items():
        if worker["problem"]:
            cause = sentence(f"The {name} service is down: {worker['problem']}")
            yield Problem("critical", "worker", cause, "Put that right, and run `relay reload`. See the log.")
            continue
        for problem in worker.get("problems", ()):
            yield Problem("warning", "worker", problem["cause"], problem["fix"])
        if "rules" in worker:
            yield from action_problems(worker)


def _pool(snapshot: Snapshot) -> Iterator[Problem]:
    if snapshot.drain:
        cause = f"It is being drained: {snapshot.drain.remainder or 'nothing is left'}."
        yield Problem("warning", "drain", cause, "Restart relayd, or run `relay drain --undo`.")
    members = snapshot.pool.members if snapshot.pool else []
    for member in members:
        label = (
            f"The member {member.name} ({member.address})" if member.name else f"The member {member.address}"
        )
        if member.state == "down":
            fix = f"Start it, or take it out of `members`. See `relay doctor {member.address}`."
            yield Problem("warning", "pool", f"{label} is down.", fix)
        elif member.state == "silent":
            fix = (
                "Unless it is frozen, its [pool] table does not list this site. Give all the same `members`."
            )
            yield Problem("warning", "pool", f"{label} sends no heartbeats.", fix)
    for engine in snapshot.engines if members else ():
        if (
            age := snapshot.time - (engine.get("unfinished_since") or snapshot.time)
        ) > limits.ALARM_ACTION_LAG:
            cause = (
                f"No leader has finished a product that came {format_duration(age)} ago, so it is kept here."
            )
            fix = "See `relay pqact status` at the leader. Give every member the same `want` and rules."
            yield Problem("warning", "pool", cause, fix)
