import pytest

from sims.checks import deliveries
from sims.network import Place
from sims.world import World


class Mesh(World):
    """A simulated world with the conveniences that tests want."""

    def __init__(self):
        super().__init__()
        self.frames = []
        self.change = lambda sender, receiver, frame: frame
        self.wires.tap = self._record

    def _record(self, sender, receiver, frame):
        if frame := self.change(sender, receiver, frame):
            self.frames.append((sender, receiver, frame.message, len(frame.body)))
        return frame

    def site(self, name, want="*", *, peers=(), ms=0.5, mbits=1000, **details):
        site = self.add(
            name, want, peers=peers, place=Place(delay=ms / 1000, rate=mbits * 125_000), **details
        )
        site.start()
        return site

    def diamond(self, want="*", **details):
        """An origin that reaches a leaf through a near relay and a far one."""
        origin = self.site("origin")
        near = self.site("near", peers=["origin"], ms=1, **details)
        far = self.site("far", peers=["origin"], ms=10, **details)
        leaf = self.site("leaf", want, peers=["near", "far"])
        self.run(1)
        return origin, near, far, leaf

    def stream(self, site, group, count, *, size=1000, every=0.02, prefix="p"):
        """Publish products one at a time, and return their names."""
        names, body = [f"{prefix}{number}" for number in range(count)], bytes(size)
        for name in names:
            site.publish(group, [(name, body)])
            self.run(every)
        return names

    def sent(self, kind, sender=None, receiver=None):
        return [
            message
            for one, other, message, _ in self.frames
            if isinstance(message, kind) and sender in (None, one) and receiver in (None, other)
        ]

    def body_bytes(self, sender=None, receiver=None):
        return sum(
            size for one, other, _, size in self.frames if sender in (None, one) and receiver in (None, other)
        )

    def freeze(self, site):
        site.host.outages += 1

    def thaw(self, site):
        site.host.outages -= 1
        self.internet.changed()

    @staticmethod
    def got(site, group=None):
        return [each for each in deliveries(site) if group in (None, each.group)]

    def names(self, site, group=None):
        return [each.name for each in self.got(site, group)]

    @staticmethod
    def peers_of(site):
        return sorted(link.peer.name for link in site.node.context.links.values())


@pytest.fixture
def mesh():
    return Mesh()
