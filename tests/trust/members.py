from relay.subscriptions.patterns import parse_patterns
from relay.trust import invitations
from relay.trust.keys import Key
from relay.trust.network import Network
from relay.trust.passes import found_network

NOW = 1_800_000_000.0
LATER = NOW + 1000


def founded(name="root"):
    key = Key()
    return Network(key, found_network(key, name, NOW))


def invite(issuer, name="guest", read="*", publish="*", **terms):
    terms = {"now": NOW, "expires": LATER, "may_invite": True, "addresses": ("a.example:7388",)} | terms
    rights = {"read": parse_patterns(read), "publish": parse_patterns(publish)}
    return invitations.invite(issuer.own, issuer.key, name, **rights, **terms)


def joined(issuer, name="guest", key=None, **terms):
    key = key or Key()
    return Network(key, invite(issuer, name, **terms).accept(key))
