"""A network of simulated sites. The first one founds it, and invites all the others."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random
from typing import Any

from relay.peer.context import Settings
from relay.subscriptions.parsing import parse_subscription
from relay.trust import keys, network
from relay.trust.keys import KEY_BYTES, Key
from relay.trust.passes import Grant, Pass, Role, found_network
from sims.network import Internet, Place
from sims.site import FIRST_MOMENT, Site, address_of
from sims.storage import Shared
from sims.timeline import Timeline
from sims.wire import Wires

# Every site checks every seal, and the answer is the same each time.
vars(network)["is_signed"] = lru_cache(4096)(keys.is_signed)

_NEARBY = Place()


class World:
    def __init__(self, seed: int = 0, *, decode: bool = True) -> None:
        self.random = Random(f"world {seed}")
        self.timeline = Timeline()
        self.internet = Internet(self.timeline, Random(f"loss {seed}"))
        self.wires = Wires(self.internet, decode=decode)
        self.sites: dict[str, Site] = {}
        self._listeners: dict[str, Site] = {}
        self._shared: Shared = {}

    def add(
        self,
        name: str,
        want: str = "*",
        *,
        peers: Sequence[str] | None = None,
        place: Place = _NEARBY,
        is_reader: bool = False,
        listens: bool = True,
        rights: dict[str, Any] | None = None,
        **settings: Any,
    ) -> Site:
        """With `peers` it dials only those. Without, it knows the founder's address and finds the rest."""
        key = Key(self.random.randbytes(KEY_BYTES))
        founder = next(iter(self.sites.values()), None)
        own = self._invite(founder, key, name, rights) if founder else found_network(key, name, FIRST_MOMENT)
        ours = Settings(
            parse_subscription(want),
            pinned=tuple(map(address_of, peers or ())),
            seeds=(address_of(founder.name),) if founder and peers is None else (),
            addresses=(address_of(name),) if listens and not is_reader else (),
            discover=peers is None,
            **settings,
        )
        site = self.sites[name] = Site(
            key,
            own,
            ours,
            place,
            is_reader=is_reader,
            wires=self.wires,
            listeners=self._listeners,
            shared=self._shared,
            random=Random(self.random.getrandbits(64)),
        )
        self._listeners.update(dict.fromkeys(ours.addresses, site))
        return site

    def _invite(self, founder: Site, key: Key, name: str, rights: dict[str, Any] | None) -> Pass:
        secret, issued = Key(self.random.randbytes(KEY_BYTES)), FIRST_MOMENT + len(self.sites) / 1000
        invitation = Grant(Role.INVITATION, b"", secret.public, name, issued, **rights or {})
        ticket = founder.own.extended(founder.key, invitation)
        return ticket.extended(secret, Grant(Role.MEMBER, b"", key.public, name, issued))

    def run(self, seconds: float) -> None:
        self.timeline.run_until(self.timeline.now + seconds)

    def run_until(self, condition: Callable[[], object], limit: float, step: float = 0.001) -> float | None:
        """How long it took for a condition to hold, or None if it did not."""
        start = self.timeline.now
        while not condition():
            if self.timeline.now > start + limit:
                return None
            self.run(step)
        return self.timeline.now - start

    def links(self) -> list[tuple[str, str]]:
        """The open links, each from the end that dialled."""
        return [
            (site.name, link.peer.name)
            for site in self.sites.values()
            if site.node
            for link in site.node.context.links.values()
            if link.dialled
        ]
