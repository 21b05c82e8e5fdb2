"""What the ALLOW and ACCEPT entries grant one host."""

from collections.abc import Iterable
from typing import NamedTuple

from relay.gateways.ldm.conf.entries import Accept, Conf
from relay.product import encode_name
from relay.subscriptions.glibc import Regex
from relay.words import plain_address


class Grant(NamedTuple):
    """The part of a request that may be served. Only the feedtypes are told to the other side."""

    feedtypes: int
    wanted: Regex | None = None
    unwanted: Regex | None = None

    def admits(self, feedtype: int, identifier: bytes) -> bool:
        return (
            bool(feedtype & self.feedtypes)
            and (self.wanted is None or self.wanted.search(identifier) is not None)
            and (self.unwanted is None or self.unwanted.search(identifier) is None)
        )


class Access:
    def __init__(self, conf: Conf, address: str, names: Iterable[str] = ()) -> None:
        """`names` are those that the address resolves to and that resolve back to it."""
        known_as = [encode_name(each) for each in (str(plain_address(address)), *names)]
        self.allows = [each for each in conf.allows if any(map(each.hosts.search, known_as))]
        self.accepts = [each for each in conf.accepts if any(map(each.hosts.search, known_as))]

    @property
    def is_known(self) -> bool:
        """A host that is not is refused before it has said anything."""
        return bool(self.allows or self.accepts)

    def grant(self, requested: int) -> Grant:
        """For one spec of a request. As in LDM, the first entry that shares a feedtype decides alone."""
        for allow in self.allows:
            if shared := allow.feedtypes & requested:
                return Grant(shared, allow.wanted, allow.unwanted)
        return Grant(0)

    def acceptable(self, offered: int) -> list[Accept]:
        """The entries that apply to an offer, narrowed to it. They add up."""
        return [
            Accept(each.place, each.feedtypes & offered, each.pattern, each.hosts, each.regex)
            for each in self.accepts
            if each.feedtypes & offered
        ]

    def may_send(self, feedtype: int, identifier: bytes) -> bool:
        return any(each.feedtypes & feedtype and each.regex.search(identifier) for each in self.accepts)
