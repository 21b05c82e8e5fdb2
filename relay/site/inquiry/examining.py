"""Trying each thing that a link depends on, in the order in which they can fail."""

import socket
import time
from collections.abc import Iterator

import trio
from msgspec import Struct
from OpenSSL import SSL

from relay import limits
from relay.errors import Reason
from relay.insight.snapshot import Level
from relay.insight.verdict import SET_THE_CLOCK, clock_cause
from relay.site.inquiry.visiting import Caller, Failure, Visit
from relay.subscriptions.patterns import Reach, example
from relay.words import (
    format_duration,
    format_size,
    listed,
    parse_address,
    sentence,
)

_STEPS = ("dns", "connection", "identity", "rights")
_CHANGE_IT = "`relay peer add` gives this site another address."


class Finding(Struct):
    subject: str
    check: str
    level: Level
    words: str
    fix: str | None = None


def examine_address(caller: Caller, address: str) -> Iterator[Finding]:
    yield from trio.run(_Examination(caller, address).run)


class _Examination:
    def __init__(self, caller: Caller, address: str) -> None:
        self._caller = caller
        self._own = caller.network.own
        self._address = address
        self._visit = Visit(caller.network, address)
        self._findings: list[Finding] = []

    def _note(self, check: str, words: str, fix: str | None = None, level: Level = "warning") -> None:
        self._findings.append(Finding(self._address, check, level if fix else "ok", sentence(words), fix))

    async def run(self) -> list[Finding]:
        try:
            async with self._visit.opened():
                self._passed("rights")
                self._rights()
                round_trip, offset = await self._visit.ping()
                self._findings.append(clock_finding(self._address, self._visit.host.name, offset))
                await self._throughput(round_trip)
        except Failure as failure:
            if failure.step in _STEPS:
                self._passed(failure.step)
            self._note(*self._diagnosis(failure), level="critical")
        return self._findings

    def _passed(self, step: str) -> None:
        """Note the steps before this one."""
        visit, (host, port), reached = self._visit, parse_address(self._address), _STEPS.index(step)
        if reached > 0 and visit.resolved != [host]:
            self._note("dns", f"The name stands for {listed(visit.resolved)}")
        if reached > 1:
            self._note("connection", f"Port {port} is open")
        if reached > 2:
            self._note("identity", f"It is {visit.host.name}, of the network {self._own.network_name}")

    def _diagnosis(self, failure: Failure) -> tuple[str, str, str]:
        (host, port), cause = parse_address(self._address), str(failure)
        is_silent = isinstance(failure.error, trio.TooSlowError)
        if failure.step == "dns":
            unanswered = is_silent or getattr(failure.error, "errno", None) == socket.EAI_AGAIN
            fix = "Check this machine's name servers." if unanswered else f"Check its spelling. {_CHANGE_IT}"
            return "dns", f"The name {host} cannot be looked up", fix
        if failure.step == "connection" and "refused" in cause:
            fix = f"Check the port, and that relayd runs there and listens beyond 127.0.0.1. {_CHANGE_IT}"
            return "connection", f"The machine answers, but nothing listens on port {port}", fix
        if failure.step == "connection":
            fix = f"Check the address, and that firewalls at both ends let TCP port {port} through."
            return "connection", "There is no answer" if is_silent else cause, fix
        if failure.step == "talk":
            return "throughput", f"The connection broke: {cause}", "Try again, and look for a lossy link."
        if failure.step == "identity" and (is_silent or isinstance(failure.error, SSL.Error | OSError)):
            fix = f"Check the port, which is usually 7388. If it is right, restart relayd there. {_CHANGE_IT}"
            return "identity", f"What listens on port {port} does not answer as a relay does", fix
        return failure.step, cause, self._fix_for(failure)

    def _fix_for(self, failure: Failure) -> str:
        inviter = self._own.grants[-3].name if len(self._own.grants) > 2 else "the root"
        match failure.step, failure.reason:
            case "rights", Reason.EXPIRED if self._own.expires > time.time():
                return f"By the clock here it has not. {SET_THE_CLOCK.format(' at whichever is wrong')}"
            case "rights", Reason.EXPIRED:
                return f"Ask {inviter} to renew it with `relay renew`, or for a new invitation."
            case "rights", Reason.REVOKED:
                return f"Ask {inviter} for a new invitation, and run `relay join` with it."
            case _, Reason.EXPIRED:
                return "Check the clock here. If it is right, tell whoever runs that site."
            case _, Reason.VERSION | Reason.MALFORMED:
                return "Upgrade the older of the two."
            case _, Reason.STRANGER:
                return "Check the address, or get an invitation to its network and run `relay join`."
        return f"Check the address. {_CHANGE_IT}"

    def _rights(self) -> None:
        own, name = self._own, self._visit.host.name
        wanted = (self._caller.subscription.groups, *own.read)
        if not self._visit.terms.has_room:
            fix = "Use another source, or ask it to raise max_downstreams."
            self._note("rights", f"The pass is accepted, but {name} takes no more downstreams", fix)
        elif example(wanted[:1]) is not None and example(wanted) is None:
            fix = "Change what is wanted, or ask for an invitation with a wider --read."
            self._note(
                "rights", f"The pass may read only {_described(own.read)}, and none of it is wanted", fix
            )
        else:
            rights = f"read {_described(own.read)} and publish {_described(own.publish)}"
            self._note("rights", f"The pass is accepted. It may {rights}")

    async def _throughput(self, round_trip: float) -> None:
        visit, subscription = self._visit, self._caller.subscription
        wanted = [(each, subscription.terms(each.group)) async for each in visit.groups()]
        need = sum(each.hourly_bytes for each, terms in wanted if terms and terms.unfiltered) / limits.HOUR
        rate, cap = await visit.throughput(round_trip), visit.terms.rate_cap
        words = f"{format_size(rate)}/s, with a round trip of {format_duration(round_trip)}"
        words += f", but it caps this site at {format_size(cap)}/s" * (0 < cap < rate)
        words += f". What is wanted from it needs {format_size(need)}/s" * (need >= 1)
        fix = "Take less or on demand (see `relay groups`), use a nearer source, or have any cap raised."
        self._note("throughput", words, fix if need > min(rate, cap or rate) else None)


def _described(reach: Reach) -> str:
    if example(reach) is None:
        return "nothing"
    return " within ".join(repr(patterns.text) for patterns in reach) or "every group"


def clock_finding(subject: str, name: str, offset: float) -> Finding:
    if abs(offset) <= limits.ALARM_CLOCK:
        return Finding(
            subject, "clock", "ok", f"The clocks agree to {format_duration(max(abs(offset), 0.001))}."
        )
    fix = SET_THE_CLOCK.format(" at whichever is wrong")
    return Finding(subject, "clock", "warning", clock_cause(offset, f"that of {name}"), fix)
