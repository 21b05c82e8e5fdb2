"""`relay doctor`: what to examine, and the checks of the site itself."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from relay import limits
from relay.errors import RelayError
from relay.insight.snapshot import LEVELS, Disk, Level, Peer, Problem, Snapshot
from relay.insight.verdict import WANT_FIX, disk_problems, gateway_fix
from relay.insight.views import ask_view, read_members
from relay.local.directory import Site
from relay.site.config import Config, load_config, normal_address
from relay.site.credentials import load_credentials
from relay.site.inquiry.catalogue import Catalogue, catalogue_of
from relay.site.inquiry.examining import Finding, clock_finding, examine_address
from relay.site.inquiry.visiting import Caller, callers_of
from relay.subscriptions.patterns import Patterns
from relay.trust.invitations import Invitation
from relay.words import (
    format_size,
    format_time,
    is_loopback,
    sentence,
)


def examine(site: Site, snapshot: Snapshot, peer: str | None) -> Iterator[Finding]:
    config = load_config(site, (snapshot.running and ask_view(site, "overrides")) or {})
    callers = callers_of(config, load_credentials(site))
    chosen = _named(peer, site, snapshot, callers) if peer else _upstreams(snapshot, callers)
    yield from examine_site(snapshot, config)
    if not peer and any(caller.subscription.groups.text != "*" for caller in callers):
        catalogue = catalogue_of(site)
        for caller in callers if catalogue.told_by else ():
            yield from examine_subscription(snapshot.name, caller, catalogue)
    yield from chosen


def examine_invitation(invitation: Invitation, address: str | None) -> Iterator[Finding]:
    caller = Caller.invited(invitation)
    if not (addresses := [normal_address(address)] if address else caller.addresses):
        raise RelayError("This invitation names no address. Give one, as HOST:PORT.")
    for each in addresses:
        yield from examine_address(caller, each)


def _upstreams(snapshot: Snapshot, callers: Sequence[Caller]) -> Iterator[Finding]:
    for caller in callers:
        peers = [each for each in snapshot.peers if each.network == caller.network.name]
        in_use = [each.address for each in peers if each.dialled or not each.is_linked]
        for address in list(dict.fromkeys(in_use or caller.addresses))[: limits.DOCTOR_PEERS]:
            yield from examine_address(caller, address)
    linked = [each for each in snapshot.peers if each.is_linked and not each.dialled and each.role == "site"]
    troubled = [each for each in linked if abs(each.clock_offset or 0) > limits.ALARM_CLOCK]
    troubled += [
        each for each in snapshot.peers if each.protocol != "relay" and each.state in ("down", "refused")
    ]
    for peer in troubled[: limits.DOCTOR_PEERS]:
        yield from examine_link(peer)


def _named(typed: str, site: Site, snapshot: Snapshot, callers: Sequence[Caller]) -> Iterator[Finding]:
    word, by_network = typed.strip().lower(), {caller.network.name: caller for caller in callers}
    for peer in snapshot.peers:
        if word in ((peer.name or "").lower(), peer.address.lower()):
            if peer.protocol == "relay" and (peer.dialled or not peer.is_linked):
                return examine_address(by_network[peer.network or ""], peer.address)
            return examine_link(peer)
    for member in read_members(site) if snapshot.running else ():
        if member.name.lower() == word and not member.is_self:
            is_local = all(map(is_loopback, by_network[member.network].addresses))
            if not member.addresses or (is_loopback(member.addresses[0]) and not is_local):
                raise RelayError(
                    f"{member.name} has no port that others can reach. Run `relay doctor` there."
                )
            return examine_address(by_network[member.network], member.addresses[0])
    caller = next((each for each in callers if word == each.network.name.lower() and each.addresses), None)
    address = caller.addresses[0] if caller else normal_address(typed)
    return examine_address(
        next((each for each in callers if address in each.addresses), callers[-1]), address
    )


def _found(subject: str, problem: Problem) -> Finding:
    return Finding(subject, problem.kind, problem.level, problem.cause, problem.fix)


def examine_site(snapshot: Snapshot, config: Config) -> Iterator[Finding]:
    name, problems = snapshot.name, snapshot.verdict.problems
    if snapshot.running:
        yield Finding(name, "relayd", "ok", _listening(snapshot.listen))
    for network in snapshot.networks if all(problem.kind != "pass" for problem in problems) else ():
        lasts = f"lasts until {format_time(network.expires)}" if network.expires else "is the root's"
        yield Finding(name, "pass", "ok", f"Its pass for {network.name} {lasts}.")
    yield from _disks(snapshot, config)
    for problem in problems:
        finding = _found(name, problem)
        if problem.kind in ("stopped", "frozen"):
            finding.check = "relayd"
        # Addresses and clocks are tried afresh.
        if problem.kind not in ("link", "clock") and not problem.cause.startswith("The disk of"):
            yield finding


def _listening(address: str | None) -> str:
    if not address:
        return "It is running, without a port."
    return f"It is running on {address}{', which only this machine can reach' * is_loopback(address)}."


def _disks(snapshot: Snapshot, config: Config) -> Iterator[Finding]:
    directories = [Path(snapshot.directory), Path(snapshot.directory, "archive")]
    if actions := config.setups.get("actions"):
        directories += [listing.directory for listing in actions.listings]
    by_device = {each.stat().st_dev: each for each in reversed(directories) if each.is_dir()}
    for directory in reversed(by_device.values()):
        usage, files = shutil.disk_usage(directory), os.statvfs(directory)
        problems = list(disk_problems(Disk(usage.total, usage.free), str(directory)))
        if files.f_files and not files.f_favail:
            cause = f"The disk of {directory} has room for no more files."
            problems.append(Problem("critical", "disk", cause, "Delete some, or let the rules expire them."))
        if not os.access(directory, os.W_OK):
            cause = f"{directory} cannot be written to."
            problems.append(Problem("critical", "disk", cause, "Check its owner, and how it is mounted."))
        fine = Finding(snapshot.name, "disk", "ok", f"{format_size(usage.free)} is free in {directory}.")
        yield from [_found(snapshot.name, problem) for problem in problems] or [fine]


def examine_link(peer: Peer) -> Iterator[Finding]:
    """For a peer that cannot be called: it dialled this site, or is linked through a gateway."""
    if not peer.is_linked:
        fix = gateway_fix(peer.protocol)
        yield Finding(peer.label, "connection", "critical", sentence(peer.problem or peer.state), fix)
        return
    more = " For more, run `relay doctor` there." * (peer.protocol == "relay")
    yield Finding(peer.label, "connection", "ok", f"It is linked.{more}")
    if peer.clock_offset is not None:
        yield clock_finding(peer.label, peer.label, peer.clock_offset)


def examine_subscription(subject: str, caller: Caller, catalogue: Catalogue) -> Iterator[Finding]:
    names, subscription = sorted(catalogue.groups), caller.subscription
    patterns = [each for each in subscription.groups.patterns if each.wanted] if names else []
    idle = [each.glob for each in patterns if not any(map(Patterns([each]).__contains__, names))]
    for glob in idle[:5]:
        words = f"'{glob}' matches none of the groups that {caller.network.name} offers this site."
        yield Finding(subject, "subscription", "warning", words + _guess(glob, names), WANT_FIX)
    if patterns and not idle:
        count = sum(name in subscription.groups for name in names)
        words = f"It takes {count:,} of the {len(names):,} groups on offer."
        yield Finding(
            subject, "subscription", "ok" if count else "warning", words, None if count else WANT_FIX
        )


def _guess(glob: str, names: Sequence[str]) -> str:
    branches = {
        ".".join(parts[:end]) + ".*"
        for name in names
        for parts in [name.split(".")]
        for end in range(1, len(parts))
    }
    if f"{glob}.*" in branches:
        return f" Did you mean '{glob}.*'?"
    return "".join(
        f" Did you mean '{each}'?" for each in get_close_matches(glob, [*branches, *names], 1, 0.75)
    )


def worst(findings: Iterable[Finding]) -> Level:
    return max((each.level for each in findings), key=LEVELS.index, default="ok")
