"""A site's key, the passes it holds, the invitations it has given, and those it has revoked."""

from dataclasses import dataclass, field

from relay.codec import cbor
from relay.codec.records import convert, pack
from relay.errors import DamagedError, Refusal, RelayError
from relay.files import replacing
from relay.local.directory import Site
from relay.trust.keys import KEY_BYTES, Key
from relay.trust.passes import Chain, Pass, read_pass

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

    @property
    def own(self) -> Pass:
        return self.passes[0]

    @property
    def active(self) -> list[Pass]:
        """The site's own network counts only while it is the only one, or has members."""
        has_members = any(ticket.network == self.own.network for ticket in self.invited)
        return self.passes if has_members or len(self.passes) == 1 else self.passes[1:]

    def named(self, network: str) -> Pass:
        found = [
            each for each in self.passes if network.lower() in (each.network_name.lower(), each.network.hex())
        ]
        if len(found) != 1:
            choices = ", ".join(f"{each.network_name} ({each.network.hex()})" for each in self.passes)
            raise RelayError(f"{network!r} does not pick one of this site's networks, which are: {choices}.")
        return found[0]

    def save(self, site: Site) -> None:
        chains = [[each.chain for each in passes] for passes in (self.passes, self.invited)]
        with replacing(site.passes_file, mode=0o600) as file:
            file.write(pack([VERSION, *chains, self.revocations]))


def save_key(site: Site, key: Key) -> None:
    with replacing(site.key_file, mode=0o600) as file:
        file.write(f"{_KEY_PREFIX} {key.seed.hex()}\n".encode())


def load_credentials(site: Site) -> Credentials:
    try:
        prefix, seed = site.key_file.read_text().split()
        version, *rest = cbor.loads(site.passes_file.read_bytes())
        if prefix != _KEY_PREFIX or version != VERSION:
            raise RelayError(
                f"The key or passes in {site.directory} are from a newer relay. Upgrade this one."
            )
        passes, invited, revocations = convert(
            rest, tuple[list[Chain], list[Chain], list[tuple[bytes, bytes]]]
        )
        if len(seed) == 2 * KEY_BYTES:
            key = Key(bytes.fromhex(seed))
            found = Credentials(key, list(map(read_pass, passes)), list(map(read_pass, invited)), revocations)
            if found.passes and all(each.key == key.public for each in found.passes):
                return found
    except (ValueError, TypeError, Refusal, FileNotFoundError):
        pass
    raise DamagedError(
        f"{site.key_file} or {site.passes_file} is missing or damaged. Restore both from a backup."
    )
