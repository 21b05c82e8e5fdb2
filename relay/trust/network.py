"""One network as one of its members knows it: whose passes hold, and what they have sealed."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from relay import limits
from relay.codec.bundle import Bundle, Columns, Header, whole_hash
from relay.codec.records import Record, Time, pack, unpack
from relay.errors import Excusable, Reason, Refusal
from relay.product import Buffer
from relay.trust.keys import Key, Purpose, is_signed, message_of
from relay.trust.passes import Chain, Pass, Role, read_pass
from relay.trust.shares import Shares
from relay.words import format_time


class Revocation(Record):
    chain: Chain
    """The pass that is revoked, with all that descend from it."""
    by: int
    """Which grant in the chain names the key that signs."""
    cut_off: Time = 0.0
    """What they sealed before this is still served."""


def read_revocation(signed: bytes) -> Revocation:
    return unpack(message_of(signed), Revocation)


def revoke(key: Key, target: Pass, cut_off: float = 0.0) -> bytes | None:
    """A signed revocation, or None if the key is not of an ancestor of the pass."""
    ancestors = [grant.key for grant in target.grants[:-1]]
    if key.public not in ancestors:
        return None
    revocation = Revocation(target.chain, ancestors.index(key.public), cut_off)
    return key.sign(Purpose.REVOCATION, target.network, pack(revocation))


class Network:
    def __init__(self, key: Key, own: Pass, known: Iterable[Chain] = ()) -> None:
        self.key = key
        self.own = own
        self.id = own.network
        self.name = own.network_name
        self.passes = {each.id: each for each in map(read_pass, map(tuple, known))} | {own.id: own}
        self.revocations: dict[bytes, bytes] = {}
        self.renewals: dict[bytes, Pass] = {}
        """Invitations that have been signed again with a later expiry, by id."""
        self.graces: dict[bytes, float] = {}
        """By revocation, if it came while this member was behind: until when it may still catch up."""
        self._cut_offs: dict[bytes, float] = {}
        self._room_for_passes = Shares(limits.KNOWN_PASSES, "passes")
        self._room_for_revocations = Shares(limits.REVOCATIONS, "revocations")
        self._room_for_renewals = Shares(limits.RENEWALS, "renewals")

    def restore(self, recall: Callable[[str], dict[bytes, Any]]) -> None:
        """Learn again what was remembered under "revocation", "renewal" and "grace"."""
        self.graces = recall("grace")
        for signed in recall("revocation").values():
            with suppress(Excusable):
                self.learn_revocation(signed)
        for chain in recall("renewal").values():
            with suppress(Excusable):
                self.learn_renewal(tuple(chain))

    def read(self, chain: Chain) -> Pass:
        """The pass of a member, past or present."""
        member = read_pass(chain)
        if member.network != self.id or member.role == Role.INVITATION:
            raise Refusal(Reason.STRANGER, f"{member.name} is not a member of the network {self.name}")
        return self.freshest(member)

    def freshest(self, member: Pass) -> Pass:
        """The same pass, with each of its grants as last renewed."""
        if self.renewals.keys().isdisjoint(member.ids):
            return member
        chain = list(member.chain)
        for index, renewal in enumerate(map(self.renewals.get, member.ids)):
            if renewal and renewal.grants[-1].expires > member.grants[index].expires:
                chain[index] = renewal.chain[-1]
        return read_pass(tuple(chain))

    def learn_renewal(self, chain: Chain) -> Pass | None:
        """The invitation that a chain renews, if that is news."""
        ticket = read_pass(chain)
        if ticket.network != self.id or ticket.role != Role.INVITATION:
            raise Refusal(
                Reason.STRANGER, f"a renewal of {ticket.name} is not of an invitation to {self.name}"
            )
        known = self.renewals.get(ticket.id)
        if known and known.grants[-1].expires >= ticket.grants[-1].expires:
            return None
        self._room_for_renewals.take(ticket.grants[-2].name, ticket.invitations[:-1], ticket.size)
        self.renewals[ticket.id] = ticket
        self.own = self.passes[self.own.id] = self.freshest(self.own)
        return ticket

    def learn(self, member: Pass) -> bool:
        """Keep a pass, to check seals with. Say whether it is new, or lasts longer than was known."""
        known = self.passes.get(member.id)
        if known and known.expires >= member.expires:
            return False
        self._room_for_passes.take(member.name, member.invitations, member.size)
        self.passes[member.id] = member
        return True

    def is_revoked(self, member: Pass) -> bool:
        return not self.revocations.keys().isdisjoint(member.ids)

    def cut_off(self, member: Pass) -> float:
        """Nothing that it sealed from this moment on is served."""
        return min(self._cut_offs.get(each, math.inf) for each in member.ids)

    def is_catching_up_on(self, member: Pass, now: float) -> bool:
        """Whether what a revoked member sealed is still taken.

        A thief of its key can put any date on a seal. So whoever was up to date on hearing of the
        revocation takes nothing more, and only serves what it has.
        """
        return all(now < self.graces.get(each, 0.0) for each in member.ids if each in self.revocations)

    def check_standing(self, member: Pass, moment: float) -> None:
        if self.is_revoked(member):
            raise Excusable(Reason.REVOKED, f"the pass of {member.name} was revoked; it must join anew")
        self._check_expiry(member, moment)

    def _check_expiry(self, member: Pass, moment: float) -> None:
        if member.expires < moment and (expires := self.freshest(member).expires) < moment:
            raise Excusable(
                Reason.EXPIRED,
                f"the pass of {member.name} expired at {format_time(expires)}; its inviter can renew it",
            )

    def learn_revocation(self, signed: bytes) -> Pass | None:
        """The pass that a revocation strikes, if that is news."""
        revocation = read_revocation(signed)
        target = read_pass(revocation.chain)
        if self.cut_off(target) <= revocation.cut_off:
            return None
        signer = target.grants[revocation.by] if 0 <= revocation.by < len(target.grants) - 1 else None
        if (
            target.network != self.id
            or signer is None
            or signer.role == Role.INVITATION
            or not is_signed(signed, signer.key, Purpose.REVOCATION, self.id)
        ):
            raise Refusal(Reason.NO_RIGHT, f"a revocation of {target.name} is not signed by who invited it")
        self._room_for_revocations.take(signer.name, target.invitations[: revocation.by // 2], target.size)
        self.revocations[target.id], self._cut_offs[target.id] = signed, revocation.cut_off
        return target

    def seal(self, columns: Columns, bodies: Buffer, first: int, skipped: int, now: float) -> Bundle:
        count = len(columns.names)
        whole = whole_hash(bodies) if count > 1 else b""
        header = Header(self.own.id, first, skipped, now, whole, columns)
        return Bundle(self.key.sign(Purpose.SEAL, self.id, pack(header)), bodies, header=header)

    def origin_of(self, bundle: Bundle) -> Pass:
        """Who a bundle claims to come from."""
        if origin := self.passes.get(bundle.header.pass_id):
            return origin
        raise Excusable(Reason.STRANGER, f"a bundle in {bundle.group} is sealed with an unknown pass")

    def verify(self, bundle: Bundle, moment: float, *, is_past: bool = False) -> None:
        """Check that a bundle is authentic, and that its origin's pass held at sealing and at `moment`.

        With `is_past`, its date is believed, so that it may come from before a revocation's cut-off.
        """
        origin = self.origin_of(bundle)
        if not is_signed(bundle.seal, origin.key, Purpose.SEAL, self.id):
            raise Refusal(Reason.TAMPERED, f"the seal of a bundle in {bundle.group} is not {origin.name}'s")
        bundle.check_bodies()
        is_spared = is_past and bundle.header.sealed < self.cut_off(origin)
        (self._check_expiry if is_spared else self.check_standing)(origin, max(moment, bundle.header.sealed))
        if not origin.may_publish(bundle.group, bundle.columns.scope):
            raise Excusable(Reason.NO_RIGHT, f"{origin.name} may not publish to {bundle.columns.id_space}")
