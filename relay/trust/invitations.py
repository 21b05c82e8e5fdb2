"""An invitation: one secret line with which its holder certifies a key of their own."""

import base64
import os
import re
import zlib
from dataclasses import dataclass

from relay import limits
from relay.codec.records import pack, unpack
from relay.errors import RelayError
from relay.subscriptions.patterns import Patterns, example
from relay.trust.keys import Key, KeyBytes
from relay.trust.passes import Chain, Grant, Pass, Role, check_site_name
from relay.typed import read_typed
from relay.words import format_time

_PREFIX = "relay1-"
_QUOTES = "'\"`<>\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"
_LONGEST = 256 * limits.KIB


@dataclass(frozen=True)
class Invitation:
    ticket: Pass
    key: Key
    addresses: tuple[str, ...]

    def check_in_force(self, now: float) -> None:
        if self.ticket.expires < now:
            raise RelayError(
                f"This invitation expired at {format_time(self.ticket.expires)}. Ask "
                f"{self.ticket.network_name} for a new one."
            )

    def accept(self, key: Key) -> Pass:
        issued = self.ticket.grants[-1].issued
        return self.ticket.extended(self.key, Grant(Role.MEMBER, b"", key.public, self.ticket.name, issued))

    def check_readable(self, groups: Patterns) -> None:
        if example((groups, *self.ticket.read)) is None:
            rights = " within ".join(repr(patterns.text) for patterns in self.ticket.read)
            raise RelayError(
                f"{groups.text!r} selects nothing that this invitation may read, which is {rights}."
            )

    def __str__(self) -> str:
        packed = zlib.compress(pack((self.ticket.chain, self.key.seed, self.addresses)))
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def invite(
    issuer: Pass,
    key: Key,
    name: str,
    *,
    read: Patterns,
    publish: Patterns,
    addresses: tuple[str, ...],
    now: float,
    expires: float,
    may_invite: bool = False,
    may_export: bool = False,
) -> Invitation:
    if not issuer.may_invite:
        raise RelayError(f"This site may not invite others. Ask {issuer.network_name} to.")
    if issuer.expires < now:
        raise RelayError(
            f"This site's pass expired at {format_time(issuer.expires)}. Ask {issuer.network_name} to "
            "run `relay renew` first."
        )
    for verb, granted, held in (("read", read, issuer.read), ("publish", publish, issuer.publish)):
        if len(granted.text) > limits.RIGHTS_LENGTH:
            raise RelayError(f"The --{verb} list is over {limits.RIGHTS_LENGTH} characters. Use wildcards.")
        if granted.text != "*" and (group := example((granted,), outside=held)):
            raise RelayError(f"This site may not {verb} {group}, so it cannot grant that. Narrow --{verb}.")
    if may_export and not issuer.may_export:
        raise RelayError("This site may not export through gateways, so it cannot grant that.")
    secret = Key()
    grant = Grant(
        Role.INVITATION,
        b"",
        secret.public,
        check_site_name(name),
        now,
        expires,
        read.text,
        publish.text,
        may_invite,
        may_export,
    )
    return Invitation(issuer.extended(key, grant), secret, addresses)


def load_invitation(argument: str) -> Invitation:
    """An invitation given as its line, or as a file that holds it."""
    if os.path.exists(argument):
        argument = read_typed(argument, _LONGEST, called=f"the invitation in {argument}", any_bytes=True)
    text = "".join(line for line in argument.splitlines() if not line.lstrip().startswith("#"))
    match = re.fullmatch(r"(?i)relay([1-9]\d*)-([^./]*)\.?", "".join(text.split()).strip(_QUOTES))
    if not match:
        raise RelayError(
            f"That is neither an invitation nor a UTF-8 file that holds one. Give the line, starting with "
            f"{_PREFIX}, that `relay invite` printed."
        )
    if match[1] != "1":
        raise RelayError("This invitation was made by a newer relay. Upgrade this one.")
    try:
        unzipper = zlib.decompressobj()
        packed = unzipper.decompress(base64.urlsafe_b64decode(match[2] + "=="), _LONGEST)
        chain, seed, addresses = unpack(packed, tuple[Chain, KeyBytes, tuple[str, ...]])
        ticket, key = Pass(chain), Key(seed)
        whole = unzipper.eof and not unzipper.unused_data
        if whole and (ticket.role, ticket.key) == (Role.INVITATION, key.public):
            return Invitation(ticket, key, addresses)
    except ValueError, zlib.error, RelayError:
        pass
    raise RelayError("This invitation is cut short or damaged. Copy its whole line again, and nothing else.")
