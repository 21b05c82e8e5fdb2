"""Passes: chains of signed grants that lead from a network's key to a member's."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Annotated

from blake3 import blake3
from msgspec import Meta
from msgspec.structs import replace

from relay import limits
from relay.codec.records import Record, Time, pack, unpack
from relay.errors import Reason, Refusal, RelayError
from relay.product import ID_BYTES, SITES_GROUP
from relay.subscriptions.patterns import Reach, covers, parse_patterns, reaches
from relay.trust.keys import STAMP_BYTES, Key, KeyBytes, Purpose, is_signed, message_of, site_id

NEVER = float(2**35)

_SITE_NAME = rf"\A\w[\w .@+-]{{0,{limits.SITE_NAME_LENGTH - 1}}}\Z"
_Rights = Annotated[str, Meta(max_length=limits.RIGHTS_LENGTH)]
Chain = Annotated[tuple[bytes, ...], Meta(min_length=1, max_length=limits.CHAIN_PASSES)]


class Role(IntEnum):
    """A chain runs: root, invitation, member, and from there invitation, member again."""

    ROOT = 0
    INVITATION = 1
    MEMBER = 2


class Grant(Record):
    role: Role
    parent: bytes
    key: KeyBytes
    name: Annotated[str, Meta(pattern=_SITE_NAME)]
    issued: Time
    expires: Time = NEVER
    read: _Rights = "*"
    publish: _Rights = "*"
    may_invite: bool = True
    may_export: bool = True


def _id_of(grant: Grant) -> bytes:
    """The expiry is left out, so that a renewed grant is the same one, with the same descendants."""
    return blake3(pack(replace(grant, expires=NEVER))).digest(ID_BYTES)


class Pass:
    """A chain whose signatures hold. Its rights are those that every grant in it gives."""

    def __init__(self, chain: Sequence[bytes]) -> None:
        self.chain = tuple(chain)
        self.size = sum(map(len, chain))
        if max(map(len, chain)) > limits.GRANT_BYTES:
            raise Refusal(Reason.OVER_LIMIT, f"a pass has a grant of over {limits.GRANT_BYTES} bytes")
        self.grants = [unpack(message_of(signed), Grant) for signed in chain]
        self.ids = list(map(_id_of, self.grants))
        self.invitations = self.ids[1::2]
        last = self.grants[-1]
        self.id, self.role, self.key, self.name = self.ids[-1], last.role, last.key, last.name
        self.site = site_id(self.key)
        self.stamp = self.site[:STAMP_BYTES]
        self.network = site_id(self.grants[0].key)
        self.network_name = self.grants[0].name
        self.expires = min(grant.expires for grant in self.grants)
        self.may_invite = all(grant.may_invite for grant in self.grants)
        self.may_export = all(grant.may_export for grant in self.grants)
        self._check_chain()
        self.read = _reach([grant.read for grant in self.grants])
        self.publish = _reach([grant.publish for grant in self.grants])

    def _check_chain(self) -> None:
        for index, grant in enumerate(self.grants):
            issuer = self.grants[max(index - 1, 0)]
            follows = (
                grant.role == (Role.INVITATION if index % 2 else Role.MEMBER if index else Role.ROOT)
                and grant.parent == (self.ids[index - 1] if index else b"")
                and (grant.role != Role.MEMBER or grant.name == issuer.name)
                and (grant.role != Role.INVITATION or all(each.may_invite for each in self.grants[:index]))
            )
            if not (follows and is_signed(self.chain[index], issuer.key, Purpose.PASS, self.network)):
                raise Refusal(Reason.STRANGER, f"the pass of {self.name} was not issued by its network")

    def may_read(self, group: str) -> bool:
        return reaches(self.read, group)

    def may_publish(self, group: str, scope: str = "") -> bool:
        """Ids with a scope suppress products in all of its subgroups, so they need the right to them all."""
        if group == SITES_GROUP:
            return not scope
        return reaches(self.publish, group) and (not scope or _reaches_all_of(self.publish, scope))

    def extended(self, issuer: Key, grant: Grant) -> Pass:
        room = 2 if grant.role == Role.INVITATION else 1  # An invitation must leave room to accept it.
        if len(self.chain) + room > limits.CHAIN_PASSES:
            raise RelayError("This pass is too many invitations from the root. Ask the root to invite.")
        signed = issuer.sign(Purpose.PASS, self.network, pack(replace(grant, parent=self.id)))
        return Pass((*self.chain, signed))

    def renewed(self, issuer: Key, expires: float) -> Pass:
        signed = issuer.sign(Purpose.PASS, self.network, pack(replace(self.grants[-1], expires=expires)))
        return Pass((*self.chain[:-1], signed))


_cached_pass = lru_cache(limits.MEMBERS)(Pass)


def read_pass(chain: tuple[bytes, ...]) -> Pass:
    return _cached_pass(chain) if sum(map(len, chain)) <= limits.CACHED_PASS_BYTES else Pass(chain)


@lru_cache(limits.CACHED_GROUPS)
def _reaches_all_of(reach: Reach, scope: str) -> bool:
    return covers(reach, (parse_patterns(f"{scope}.*"),))


def found_network(key: Key, name: str, now: float) -> Pass:
    grant = Grant(Role.ROOT, b"", key.public, check_site_name(name), now)
    return Pass([key.sign(Purpose.PASS, site_id(key.public), pack(grant))])


def check_site_name(name: str) -> str:
    if not re.match(_SITE_NAME, name):
        raise RelayError(
            f"{name!r} cannot name a site. Use up to {limits.SITE_NAME_LENGTH} letters, digits, spaces "
            "and . - _ + @, like ou-metlab."
        )
    return name


def _reach(lists: list[str]) -> Reach:
    try:
        return tuple(parse_patterns(text) for text in dict.fromkeys(lists) if text != "*")
    except RelayError as error:
        raise Refusal(Reason.MALFORMED, f"a pass has bad rights: {error}") from None
