"""Where members can be dialled, and what came of dialling there."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse

from relay import limits
from relay.errors import Reason, Refusal, RelayError
from relay.peer.clock import Alarm
from relay.peer.context import Context
from relay.peer.directory import Directory
from relay.words import is_loopback, parse_address

_FIRST_REDIAL = 0.05
_PASSING = {Reason.SILENT, Reason.LEAVING, Reason.REDUNDANT}
_LASTING = {Reason.STRANGER, Reason.REVOKED, Reason.EXPIRED, Reason.IMPOSTOR, Reason.VERSION, Reason.FULL}


@dataclass
class Target:
    dialling: bool = False
    retry_at: float = -math.inf
    shunned_at: float = -math.inf
    """For a while it is not chosen, unless its site speaks again. A given address is still dialled."""
    failures: int = 0
    problem: str = ""
    refused: Reason | None = None
    site: bytes = b""
    """Who was last found at this address."""


class AddressBook:
    def __init__(self, context: Context, directory: Directory, reconsider: Alarm) -> None:
        self.targets: defaultdict[str, Target] = defaultdict(Target)
        self._context = context
        self._directory = directory
        self._reconsider = reconsider
        self._referrals: dict[str, str] = {}

    @property
    def pinned(self) -> tuple[str, ...]:
        return self._context.settings.pinned + self._context.settings.pool

    @property
    def seeds(self) -> tuple[str, ...]:
        """A seed that named another member of its pool is left alone for as long as that one serves."""
        return tuple(self._referrals.get(seed, seed) for seed in self._context.settings.seeds)

    @property
    def given(self) -> tuple[str, ...]:
        return self.pinned + self.seeds

    def refer(self, seed: str, address: str) -> None:
        try:
            parse_address(address)
        except RelayError as error:
            raise Refusal(Reason.MALFORMED, f"it names a bad address: {error}") from None
        if seed in self._context.settings.seeds and (self._is_local or not is_loopback(address)):
            self._referrals[seed] = address

    def is_own_pool(self, address: str) -> bool:
        """Whether it leads to this member, or to the balancer before it."""
        return bool(self._context.settings.pool) and address in self._context.settings.addresses

    def is_worth_trying(self, address: str) -> bool:
        """Whether it has not failed yet, or is a balancer's, which may well lead to another site next."""
        if not (target := self.targets.get(address)) or not target.failures:
            return True
        if target.refused or target.failures > limits.POOL_REDIALS:
            return False
        return sum(address in each.presence.addresses for each in self._directory.members.values()) > 1

    def note_failure(self, address: str, problem: str, reason: Reason | None, site: bytes) -> None:
        target, now = self.targets[address], self._context.clock.now
        target.problem, target.refused = problem, reason if reason in _LASTING else None
        target.dialling, target.site = False, site or target.site
        self._referrals = {seed: each for seed, each in self._referrals.items() if each != address}
        wait = min(_FIRST_REDIAL * 2 ** min(target.failures, 16), limits.REDIAL_WAIT)
        if target.refused:
            target.shunned_at, wait = now, limits.REFUSED_REDIAL_WAIT
        elif reason and reason not in _PASSING:
            wait = limits.REDIAL_WAIT  # The link may well open again, only to end the same way.
        elif target.failures or reason is Reason.SILENT:
            if not (target.failures and self.is_worth_trying(address)):
                target.shunned_at = now
            if target.failures < 2:
                self._directory.report_lost(target.site)
        target.retry_at = now + wait * self._context.random.uniform(0.8, 1.0)
        target.failures += 1

    def addresses_of(self, site: bytes) -> list[str]:
        given, targets = self.given, self.targets
        found_at = [address for address in given if address in targets and targets[address].site == site]
        theirs = filterfalse(self.is_own_pool, self._directory.members[site].presence.addresses)
        return found_at + [address for address in theirs if not is_loopback(address) or self._is_local]

    @property
    def _is_local(self) -> bool:
        """Whether the whole network is on this machine, so that loopback addresses mean something."""
        return all(map(is_loopback, self.given + self._context.settings.addresses))

    def reachable(self, sites: Iterable[bytes]) -> dict[bytes, str]:
        """An address for each of these members that is linked, or is not known to be out of reach."""
        addresses = {}
        for site in filter(self._directory.members.__contains__, sites):
            linked = site in self._context.links
            for address in self.addresses_of(site) if linked or self._directory.is_alive(site) else ():
                if linked or self._may_try(address, site):
                    addresses[site] = address
                    break
        return addresses

    def _may_try(self, address: str, site: bytes) -> bool:
        if not (target := self.targets.get(address)):
            return True
        left = target.shunned_at + limits.REFUSED_REDIAL_WAIT - self._context.clock.now
        if left > 0 and (target.refused or self._directory.heard_at[site] <= target.shunned_at):
            self._reconsider.set(left)
            return False
        return target.site in (b"", site) or target.site not in self._context.links
