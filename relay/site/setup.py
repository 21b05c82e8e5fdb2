"""Making a site, and changing whom it knows: the work behind init, invite, join and peer."""

import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from relay.errors import RelayError
from relay.files import replacing
from relay.local.directory import Site
from relay.queue.log import RING_FILE
from relay.queue.ringfile import create_ring
from relay.site import config
from relay.site.credentials import Credentials, load_credentials, save_keys
from relay.site.saved import saved_facts
from relay.subscriptions.parsing import is_file
from relay.subscriptions.patterns import Patterns
from relay.trust import invitations
from relay.trust.invitations import Invitation
from relay.trust.keys import Key
from relay.trust.passes import NEVER, Pass, found_network

_OVERRULED = "Not for a network that has a `want` of its own. Change that one, in its table below."


def create_site(site: Site, name: str, **settings: str | bool | None) -> None:
    key = Key()
    credentials = Credentials(key, [found_network(key, name, time.time())])
    document = tomlkit.parse(files("relay.site").joinpath("relay.toml").read_text())
    document.update({setting: value for setting, value in settings.items() if value is not None})
    try:
        parsed = config.parse_config(tomlkit.dumps(document), site.config_file)
    except RelayError as error:
        raise RelayError(str(error).split(": ", 2)[-1]) from None
    site.directory.mkdir(0o700, parents=True, exist_ok=True)
    with site.editing():
        if site.config_file.exists():
            raise RelayError(f"There is a site in {site.directory} already. Give --site another directory.")
        if taken := next(
            filter(Path.exists, (site.key_file, site.passes_file, site.directory / RING_FILE)), None
        ):
            raise RelayError(f"{taken} exists without a relay.toml. Restore that, or use an empty directory.")
        create_ring(site.directory / RING_FILE, parsed.queue_bytes)
        save_keys(site, [key])
        credentials.save(site)
        with replacing(site.config_file, mode=0o600) as file:  # It may come to hold passwords.
            file.write(tomlkit.dumps(document).encode())


def invite(
    site: Site,
    name: str,
    *,
    read: Patterns,
    publish: Patterns,
    lifetime: float,
    network: str | None,
    **rights: bool,
) -> Invitation:
    """By default into the last joined network in which this site may invite, or else into its own."""
    with site.editing():
        credentials, settings, now = load_credentials(site), config.load_config(site), time.time()
        able = [each for each in credentials.passes if each.may_invite]
        issuer = credentials.named(network) if network else able[-1]
        if not issuer.may_invite:
            raise RelayError(
                f"This site may not invite others to {issuer.network_name}. Ask {issuer.network_name} to."
            )
        if not saved_facts(site, "revocation").keys().isdisjoint(issuer.ids):
            raise RelayError(f"This site's pass was revoked. Ask {issuer.network_name} for a new invitation.")
        membership = settings.joined.get(issuer.network, settings.own)
        invitation = invitations.invite(
            issuer,
            credentials.key,
            name,
            read=read,
            publish=publish,
            addresses=settings.addresses or membership.peers + membership.seeds,
            now=now,
            expires=min(now + lifetime, NEVER),
            **rights,
        )
        credentials.invited.append(invitation.ticket)
        credentials.save(site)
    return invitation


def join(
    site: Site, invitation: Invitation, want: str | None, since: float | None, *, shadow: bool = False
) -> Pass:
    """Joining a network again replaces the pass, which is how its rights are changed."""
    with site.editing():
        credentials = load_credentials(site)
        if invitation.ticket.network == credentials.own.network:
            raise RelayError("This site made that network. Run `relay join` at the site that you invited.")
        invitation.check_in_force(time.time())
        member = invitation.accept(credentials.key)
        with config.editing_config(site) as document:
            if shadow and not config.load_config(site).shadow:
                if credentials.passes[1:] or credentials.invited:
                    raise RelayError(
                        f"The site in {site.directory} is in use, and as a shadow it would serve nobody. "
                        "Give --site a new directory, or set shadow = true in its relay.toml."
                    )
                document["shadow"] = True
            table = _table_of(document, member)
            table["seeds"] = list(dict.fromkeys([*table.get("seeds", []), *invitation.addresses]))
            if len(credentials.passes) == 1 and not credentials.invited and document.get("peers"):
                # Its own network has no members, so peers that were added first were meant for this one.
                table["peers"] = list(document.pop("peers"))
            if want is not None:
                table["want"] = str(Path(want).absolute()) if is_file(want) else want
                if (general := document.get("want")) is not None and not general.trivia.comment:
                    general.comment(_OVERRULED)
            if since is not None:
                table["since"] = since
        credentials.passes = [each for each in credentials.passes if each.network != member.network] + [
            member
        ]
        credentials.save(site)
    return member


def _table_of(document: tomlkit.TOMLDocument, member: Pass) -> Any:
    tables = document.setdefault("networks", tomlkit.aot())
    for table in tables:
        if table["id"].lower() == member.network.hex():
            return table
    table = tomlkit.table()
    table.trivia.indent = "\n"
    table["id"] = member.network.hex()
    table["id"].comment(member.network_name)
    tables.append(table)
    return tables[-1]


def add_peer(site: Site, address: str, network: str | None) -> Pass:
    """By default in the last joined network, or else in the site's own."""
    with site.editing(), config.editing_config(site) as document:
        credentials = load_credentials(site)
        member = credentials.named(network) if network else credentials.passes[-1]
        peers = (document if member is credentials.own else _table_of(document, member)).setdefault(
            "peers", []
        )
        if config.normal_address(address) not in map(config.normal_address, peers):
            peers.append(config.normal_address(address))
    return member


def remove_peer(site: Site, address: str) -> None:
    with site.editing(), config.editing_config(site) as document:
        lists = [
            table.get(key, [])
            for table in (document, *document.get("networks", []))
            for key in ("peers", "seeds")
        ]
        wanted = config.normal_address(address)
        found = [
            (listed, each) for listed in lists for each in listed if config.normal_address(each) == wanted
        ]
        if not found:
            raise RelayError(f"{wanted} is not in {site.config_file}. See `relay peer list`.")
        for listed, each in found:
            listed.remove(each)
