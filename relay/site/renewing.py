"""Changing passes that are in use: the work behind revoke, renew and rekey."""

import time
from collections.abc import Sequence

from relay.errors import RelayError
from relay.local.directory import Site
from relay.site.credentials import Credentials, load_credentials, save_keys
from relay.site.saved import saved_facts
from relay.subscriptions.patterns import parse_patterns
from relay.trust import invitations, network
from relay.trust.invitations import Invitation
from relay.trust.keys import Key
from relay.trust.passes import NEVER, Pass, read_pass


def revoke(site: Site, name: str, *, spare_newest: bool = False) -> list[Pass]:
    """Revoke every invitation of a name that this site, or a site it invited, has given.

    With `spare_newest` it is a change of key, and what the old ones have sealed so far is still served.
    """
    with site.editing():
        credentials, cut_off = load_credentials(site), time.time() if spare_newest else 0.0
        seen = [read_pass(tuple(chain[:-1])) for chain in saved_facts(site, "pass").values() if chain[:-1]]
        tickets = _named(name, seen + credentials.invited)
        if spare_newest and len(tickets) == 1:
            raise RelayError(f"{name} has only one invitation. Invite it again first, or leave out --old.")
        if spare_newest and tickets:
            # Any member that may invite can give one of this name, with any date.
            tickets.remove(min(reversed(tickets), key=lambda each: each not in credentials.invited))
        revoked = []
        for ticket in tickets:
            attempts = (network.revoke(key, ticket, cut_off) for key in credentials.keys)
            if signed := next(filter(None, attempts), None):
                revoked.append(ticket)
                if not credentials.has_revoked(ticket, cut_off):
                    credentials.revocations.append((ticket.network, signed))
        if not revoked:
            raise RelayError(
                f"Only who invited {name!r}, or those above them, can revoke it. "
                + _whom_it_invited(credentials)
            )
        credentials.save(site)
    return revoked


def _named(name: str, tickets: list[Pass]) -> list[Pass]:
    """Oldest first."""
    named = {ticket.id: ticket for ticket in tickets if ticket.name.lower() == name.lower()}
    return sorted(named.values(), key=lambda ticket: ticket.grants[-1].issued)


def _whom_it_invited(credentials: Credentials) -> str:
    return f"This site invited {', '.join(sorted({each.name for each in credentials.invited})) or 'nobody'}."


def renew(site: Site, name: str, lifetime: float) -> float:
    """Extend the invitations of a name that this site gave and has not revoked. Say until when they last."""
    with site.editing():
        credentials, expires = load_credentials(site), min(time.time() + lifetime, NEVER)
        if not (tickets := _named(name, credentials.invited)):
            raise RelayError(f"Only who invited {name!r} can renew it. {_whom_it_invited(credentials)}")
        if not (tickets := [each for each in tickets if not credentials.has_revoked(each)]):
            raise RelayError(f"This site revoked {name}. Give it a new invitation with `relay invite`.")
        revoked = saved_facts(site, "revocation").keys()
        if not (tickets := [each for each in tickets if revoked.isdisjoint(each.ids)]):
            raise RelayError(
                f"The invitation of {name} is revoked, or the pass that this site gave it with is. "
                "Give it a new one with `relay invite`."
            )
        keys = {key.public: key for key in credentials.keys}
        renewed = {
            ticket.id: ticket.renewed(keys[ticket.grants[-2].key], expires)
            for ticket in tickets
            if ticket.grants[-1].expires < expires
        }
        credentials.invited = [renewed.get(each.id, each) for each in credentials.invited]
        credentials.renewed = list(({each.id: each for each in credentials.renewed} | renewed).values())
        credentials.save(site)
    newest = renewed.get(tickets[-1].id, tickets[-1])
    own = next(each for each in credentials.passes if each.network == newest.network)
    # One that was given with an earlier pass of this site's ends with that.
    return min(newest.grants[-1].expires, own.expires) if own.id in newest.ids else newest.expires


def rekey(site: Site, given: Sequence[Invitation]) -> list[str]:
    """Take a new key, with a pass from an invitation to each network that the site has joined.

    Give the names of those whom it has invited to these networks, who will fall with the old key.
    """
    with site.editing():
        credentials, key, now = load_credentials(site), Key(), time.time()
        by_network = {each.ticket.network: each for each in given}
        joined = {each.network: each.network_name for each in credentials.passes[1:]}
        if missing := [name for each, name in joined.items() if each not in by_network]:
            raise RelayError(f"A new key needs an invitation to {' and '.join(missing)}. Give that too.")
        for invitation in given:
            invitation.check_in_force(now)
            if invitation.ticket.network not in joined:
                raise RelayError(
                    f"This site has not joined {invitation.ticket.network_name}. Use `relay join`."
                )
            if any(invitation.ticket.id in each.ids for each in credentials.passes):
                raise RelayError(
                    "The present key came with this invitation, so it could not be revoked without the new "
                    f"one. Ask for another: `relay invite {invitation.ticket.name}`."
                )
        former = credentials.keys
        save_keys(site, [*former, key])
        accepted = [_own_invitation(credentials, now), *(by_network[each] for each in joined)]
        credentials.passes = [each.accept(key) for each in accepted]
        credentials.save(site)
        issuers = {ticket.grants[-2].key for ticket in (accepted[0].ticket, *credentials.invited)}
        save_keys(site, [key, *(each for each in former if each.public in issuers)])
    guests = (each for each in credentials.invited if each.network in joined)
    return sorted({each.name for each in guests if not credentials.has_revoked(each)})


def _own_invitation(credentials: Credentials, now: float) -> Invitation:
    """A network is known by its first key, which therefore stays, and certifies the new one."""
    root, everything = read_pass(credentials.own.chain[:1]), parse_patterns("*")
    (key,) = (each for each in credentials.keys if each.public == root.key)
    rights = {"may_invite": True, "may_export": True}
    return invitations.invite(
        root,
        key,
        root.name,
        read=everything,
        publish=everything,
        addresses=(),
        now=now,
        expires=NEVER,
        **rights,
    )
