"""A site's key, the passes it holds, the invitations it has given, and those it has revoked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from relay.codec import cbor
from relay.codec.records import convert, pack
from relay.errors import DamagedError, Refusal, RelayError
from relay.files import replacing
from relay.local.directory import Site
from relay.trust.keys import KEY_BYTES, Key
from relay.trust.network import read_revocation
from relay.trust.passes import NEVER, Chain, Pass, read_pass

VERSION = 1
_KEY_PREFIX = "relay-key-1"


@dataclass
class Credentials:
    key: Key
    passes: list[Pass]
    """The site's own network comes first, then those it has joined, in order."""
    invited: list[Pass] = field(default_factory=list)
    revocations: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Each with its network."""
    renewed: list[Pass] = field(default_factory=list)
    """The invitations that it has signed again, with a later expiry."""
    former_keys: list[Key] = field(default_factory=list)
    """They are kept only to renew and revoke what they issued."""

    @property
    def keys(self) -> list[Key]:
        return [self.key, *self.former_keys]

    @property
    def own(self) -> Pass:
        return self.passes[0]

    @property
    def active(self) -> list[Pass]:
        """The site's own network counts only while it is the only one, or has members."""
        has_members = any(ticket.network == self.own.network for ticket in self.invited)
        return self.passes if has_members or len(self.passes) == 1 else self.passes[1:]

    def has_revoked(self, ticket: Pass, cut_off: float = NEVER) -> bool:
        """With that cut-off or an earlier one."""
        revocations = (read_revocation(signed) for _, signed in self.revocations)
        return any(each.cut_off <= cut_off and read_pass(each.chain).id == ticket.id for each in revocations)

    def named(self, network: str) -> Pass:
        found = [
            each for each in self.passes if network.lower() in (each.network_name.lower(), each.network.hex())
        ]
        if len(found) != 1:
            choices = ", ".join(f"{each.network_name} ({each.network.hex()})" for each in self.passes)
            raise RelayError(f"{network!r} does not pick one of this site's networks, which are: {choices}.")
        return found[0]

    def save(self, site: Site) -> None:
        chains = [[each.chain for each in passes] for passes in (self.passes, self.invited, self.renewed)]
        with replacing(site.passes_file, mode=0o600) as file:
            file.write(pack([VERSION, *chains, self.revocations]))


def save_keys(site: Site, keys: Iterable[Key]) -> None:
    """The passes say which of them is in use, so the two files need not change at once."""
    with replacing(site.key_file, mode=0o600) as file:
        file.writelines(f"{_KEY_PREFIX} {key.seed.hex()}\n".encode() for key in keys)


def load_credentials(site: Site) -> Credentials:
    try:
        lines = [line.split() for line in site.key_file.read_text().splitlines() if line.strip()]
        version, *rest = cbor.loads(site.passes_file.read_bytes())
        if any(prefix != _KEY_PREFIX for prefix, _ in lines) or version != VERSION:
            raise RelayError(
                f"The key or passes in {site.directory} are from a newer relay. Upgrade this one."
            )
        *chains, revocations = convert(
            rest, tuple[list[Chain], list[Chain], list[Chain], list[tuple[bytes, bytes]]]
        )
        passes, invited, renewed = (list(map(read_pass, each)) for each in chains)
        seeds = (bytes.fromhex(seed) for _, seed in lines if len(seed) == 2 * KEY_BYTES)
        keys = {key.public: key for key in map(Key, seeds)}
        (public,) = {each.key for each in passes}
        if key := keys.pop(public, None):
            return Credentials(key, passes, invited, revocations, renewed, list(keys.values()))
    except ValueError, TypeError, Refusal, FileNotFoundError:
        pass
    raise DamagedError(
        f"{site.key_file} or {site.passes_file} is missing or damaged. Restore both from a backup."
    )


def keep_renewed(site: Site, credentials: Credentials, held: Mapping[bytes, Pass]) -> None:
    """Save the site's own passes, if those that it holds by the same ids last longer."""
    if any(held[each.id].expires > each.expires for each in credentials.passes):
        with site.editing():
            saved = load_credentials(site)
            saved.passes = [held.get(each.id, each) for each in saved.passes]
            saved.save(site)
        credentials.passes = [held[each.id] for each in credentials.passes]
