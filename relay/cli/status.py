"""`relay status`."""

import shutil
import sys
import time
from collections.abc import Iterator

import click

from relay import limits
from relay.cli.common import json_option, print_json, site_option
from relay.cli.display import (
    NOTHING,
    Cell,
    Toned,
    amount,
    paint,
    rate,
    show,
    span,
    table,
    wrapped,
)
from relay.cli.monitoring import errors_are_unknown, exit_with, snapshot_of
from relay.cli.scores import status_lines, worth_showing
from relay.insight.snapshot import Group, Latency, Peer, PoolMember, Snapshot
from relay.local.directory import Site
from relay.words import counted, format_size, format_time, listed, printable

_MARGIN = 9
_PEERS_SHOWN = 20
_GAPS_SHOWN = 8
_WATCH_INTERVAL = 1.0


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Show it afresh every second, until Ctrl-C.")
@json_option
@site_option
def status(watch: bool, as_json: bool) -> None:
    """Say whether all is well, and show the peers, the traffic and the queue.

    The exit status suits a monitor: 0 if all is well, 1 for a warning, 2 if it is critical, and 3 if the
    site cannot be read.

    \b
    Examples:
      relay status --watch
      relay status --json
    """
    with errors_are_unknown():
        site = Site.existing()
        while True:
            snapshot = snapshot_of(site)
            if as_json:
                print_json(snapshot)
            elif watch and sys.stdout.isatty():
                _redraw(list(_lines(snapshot)))
            else:
                show([*_lines(snapshot), *[""] * watch])
            if not watch:
                exit_with(snapshot.verdict.level)
            sys.stdout.flush()
            time.sleep(_WATCH_INTERVAL)


def _redraw(lines: list[str]) -> None:
    """Writing over the last screen does not flicker as clearing it would. Wrapping is off meanwhile."""
    fitting = lines[: shutil.get_terminal_size().lines - 1]
    click.echo("\x1b[H\x1b[?7l" + "".join(f"{line}\x1b[K\n" for line in fitting) + "\x1b[J\x1b[?7h", nl=False)


def _lines(snapshot: Snapshot) -> Iterator[str]:
    for part in (_verdict, _facts, _pool, _peers, _groups, _actions, _losses):
        if lines := list(part(snapshot)):
            yield from [""] * (part is not _verdict) + lines


def _verdict(snapshot: Snapshot) -> Iterator[str]:
    verdict = snapshot.verdict
    yield f"{paint(verdict.level.upper(), verdict.level, bold=True)}: {paint(verdict.words, bold=True)}"
    for problem in verdict.problems:
        if problem.cause != verdict.words:
            yield ""
            yield from wrapped(Toned("  !", problem.level), problem.cause, 4)
        yield from wrapped(Toned("    Fix:", "faint"), problem.fix, _MARGIN)


def _facts(snapshot: Snapshot) -> Iterator[str]:
    for label, text in _described(snapshot):
        yield from wrapped(Toned(label, "faint"), text, _MARGIN)


def _described(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    queue, disk, traffic = snapshot.queue, snapshot.disk, snapshot.traffic
    where = f"on {snapshot.listen}" if snapshot.listen else "without a port"
    state = (
        f"running {where} for {span(snapshot.time - snapshot.started)}" if snapshot.started else "not running"
    )
    yield "Site", f"{snapshot.name}, {'a shadow, ' * snapshot.shadow}{state}"
    for network in snapshot.networks:
        parts = [f"{counted(network.sites_up, 'site')} up"] * snapshot.running
        parts += [f"{listed(network.sites_down)} down"] * bool(network.sites_down)
        parts += [f"pass until {format_time(network.expires)[:10]}"] if network.expires else []
        yield "Network", ", ".join([network.name, *parts])
    if traffic.last:
        flow = f"{amount(traffic.product_rate)} products/s, {rate(traffic.byte_rate)}"
        flow = flow if traffic.product_rate else f"none for {span(snapshot.time - traffic.last)}"
        median, _, tail = _percentiles(traffic.latency)
        yield "Traffic", f"{flow}; half arrive within {median} and 99% within {tail}"
    reach = f", going back {span(queue.held)}" * bool(queue.products)
    room = f"{format_size(queue.used)} of {format_size(queue.size)}"
    yield "Queue", f"{counted(queue.products, 'product')} in {room}{reach}"
    if queue.spooled:
        yield "Spool", f"{format_size(queue.spooled)}, waiting for peers or slow consumers"
    if archive := snapshot.archive:
        held = f"{counted(archive.products, 'product')} in {format_size(archive.size)}"
        yield "Archive", f"{held}, going back {span(snapshot.time - archive.oldest)}"
    yield "Disk", f"{format_size(disk.free)} free of {format_size(disk.size)}, in {snapshot.directory}"
    if snapshot.workers:
        yield (
            "Services",
            ", ".join(name + " (down)" * (not each["pid"]) for name, each in snapshot.workers.items()),
        )


def _pool(snapshot: Snapshot) -> Iterator[str]:
    def row(member: PoolMember) -> list[Cell]:
        return [
            member.name or NOTHING,
            member.address or "this site",
            Toned(member.state, "ok" if member.state == "up" else "warning"),
            "leader" if member.leading else "standby" if member.able else NOTHING,
            *(NOTHING if count is None else f"{count:,}" for count in (member.rank, member.downstreams)),
        ]

    if snapshot.pool:
        headings = "Pool member", "Address", "State", "Rules", ">Rank", ">Downstreams"
        yield from table(headings, map(row, snapshot.pool.members))


def _peers(snapshot: Snapshot) -> Iterator[str]:
    if not (shown := snapshot.peers[:_PEERS_SHOWN]):
        return
    headings = "Peer", "Address", "Kind", "State", ">Round trip", ">In", ">Out", ">Lag", ">Clock"
    yield from table(headings, map(_peer_row, shown))
    if hidden := len(snapshot.peers) - len(shown):
        yield paint(f"and {hidden:,} more, which --json lists", "faint")
    for peer in shown:
        for note in peer.notes if peer.dialled else ():
            if all(note != problem.cause for problem in snapshot.verdict.problems):
                yield from wrapped("", f"{peer.name} says: {note}", 2)


def _peer_row(peer: Peer) -> list[Cell]:
    tone = {"up": "ok", "down": "critical", "refused": "critical"}.get(peer.state, "warning")
    offset = peer.clock_offset
    clock = NOTHING if offset is None else "ok" if abs(offset) < 0.5 else "+" * (offset > 0) + span(offset)
    return [
        peer.name or NOTHING,
        peer.address,
        peer.role if peer.protocol == "relay" else f"{peer.protocol} {peer.role}",
        Toned(peer.state, tone),
        span(peer.round_trip or None),
        rate(peer.receive_rate),
        rate(peer.send_rate),
        Toned(span(peer.lag or None), "warning" if (peer.lag or 0) > limits.ALARM_LAG else None),
        Toned(clock, "warning" if abs(offset or 0) > limits.ALARM_CLOCK else None),
    ]


def _groups(snapshot: Snapshot) -> Iterator[str]:
    def row(group: Group) -> list[Cell]:
        last = Toned(
            f"{span(max(1, round(snapshot.time - (group.last or 0))))} ago",
            "warning" if group.quiet else None,
        )
        flow = amount(group.product_rate) if group.product_rate else NOTHING
        return [group.name, flow, rate(group.byte_rate), *_percentiles(group.latency), last]

    if snapshot.groups:
        headings = "Group", ">Products/s", ">Rate", ">Latency p50", ">p90", ">p99", ">Last"
        yield from table(headings, map(row, snapshot.groups))
    if (hidden := snapshot.group_count - len(snapshot.groups)) and len(
        snapshot.groups
    ) == limits.STATUS_GROUPS:
        yield paint(f"and {hidden:,} more, which `relay groups` shows", "faint")


def _percentiles(latency: Latency | None) -> list[str]:
    return [span(latency.p50), span(latency.p90), span(latency.p99)] if latency else [NOTHING] * 3


def _actions(snapshot: Snapshot) -> Iterator[str]:
    for actions in worth_showing(snapshot.engines):
        yield from map(printable, status_lines(actions | {"last_unmatched": actions["last_unmatched"][-3:]}))


def _losses(snapshot: Snapshot) -> Iterator[str]:
    if gaps := sorted(snapshot.gaps, key=lambda gap: -gap.count):
        rows = ([gap.group, f"{gap.count:,}", gap.origin] for gap in gaps[:_GAPS_SHOWN])
        yield from table(["Gap in", ">Products", "From"], rows)
        if gaps[_GAPS_SHOWN:]:
            yield paint(f"and {len(gaps) - _GAPS_SHOWN:,} more, which --json lists", "faint")
        yield from [""] * bool(snapshot.refusals)
    if snapshot.refusals:
        yield from table(
            ["Refused or dropped", ">Count", ">Last", "Detail"],
            (
                [
                    reason,
                    f"{snapshot.refusals[reason]:,}",
                    f"{span(max(1, round(snapshot.time - last.time)))} ago",
                    last.detail,
                ]
                for reason, last in snapshot.last_refusals.items()
            ),
        )
