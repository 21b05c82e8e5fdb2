"""A simulated network of honest members and one liar, and what must hold in it whatever the liar does."""

from collections import defaultdict
from itertools import count, islice
from random import Random

from relay import limits
from relay.codec.bundle import Columns
from relay.errors import Reason
from relay.peer.messages import Frame, Introduce, Push
from relay.trust.keys import KEY_BYTES, Key
from relay.trust.passes import Grant, Role
from sims.site import FIRST_MOMENT, describe
from tests.peer.conftest import Mesh

TICK = 0.25
WANTED = "*\nwx.warn.* urgent"
FILTERED = "* not-name=odd"


class Scene(Mesh):
    """Honest products go from origin to relay to leaf, and on to a reader that filters.

    The liar is a real node that may read everything and publish in `own.*`. It is linked to all three sites,
    by the quickest links. Each lie can change the frames that it sends, and has a turn to act at every tick.
    """

    def __init__(self, seed):
        super().__init__()
        self.dice, self._ticks = Random(seed), count()
        self.lies, self.published = [], {}
        self.origin = self.site("origin", WANTED, ms=2)
        self.relay = self.site("relay", WANTED, peers=["origin"], ms=10)
        self.leaf = self.site("leaf", WANTED, peers=["relay"], ms=2)
        self.reader = self.site("reader", FILTERED, peers=["leaf"], is_reader=True)
        self.liar = self.site("liar", peers=["origin", "relay", "leaf"], rights={"publish": "own.*"})
        self.honest = [self.origin, self.relay, self.leaf, self.reader]
        self.wires.tap = self._tap
        self.run(limits.RELINK_WAIT)
        self._honest_links = self.honest_links()

    def _tap(self, sender, receiver, frame):
        for lie in self.lies if sender == "liar" and receiver != "origin" else ():
            frame = frame and lie.change(frame)
        return frame

    def honest_links(self):
        links = (link for site in self.honest for link in site.node.context.links.values())
        return [link for link in links if link.peer.name != "liar"]

    def play(self, lies, seconds):
        self.lies = [lie(self) for lie in lies]
        for tick in islice(self._ticks, int(seconds / TICK)):
            self._let_the_liar_act()
            self.publish(tick)
            self.run(TICK / 2)

    def finish(self, limit):
        """The liar goes on until the reader has everything."""
        deadline = self.timeline.now + limit
        while not self.is_complete() and self.timeline.now < deadline:
            self._let_the_liar_act()
        self.run(2 * limits.HOLE_WAIT)

    def _let_the_liar_act(self):
        for lie in self.lies:
            lie.act()
        self.run(TICK / 2)

    def publish(self, tick):
        self._publish("wx.obs", [f"even {tick}", f"odd {tick}"], 100)
        if tick % 8 == 4:
            self._publish(f"wx.warn.{tick // 16}", [f"warning {tick}"], 100)
        if tick % 16 == 6:
            self._publish("wx.radar", [f"volume {tick}"], limits.CHUNK_BYTES + 1)

    def _publish(self, group, names, size):
        products = [(name, name.encode().ljust(size)) for name in names]
        self.origin.publish(group, products)
        self.published |= {(group, name): (body, self.timeline.now) for name, body in products}

    def say(self, *messages):
        """Have the liar send messages or frames to the relay and the leaf."""

        def send(node):
            for link in node.context.links.values():
                for each in messages if link.peer.name != "origin" else ():
                    link._control.append(each if isinstance(each, Frame) else Frame(each))
                link.wake()

        self.liar.tell(send)

    def push(self, bundle, path=None, chain=None, **details):
        push = Push(0, bundle.seal, sorted(bundle.absent), path or self.liar.own.stamp, **details)
        self.say(*[Introduce(chain)] * bool(chain), Frame(push, bundle.bodies))

    def new_key(self):
        return Key(self.dice.randbytes(KEY_BYTES))

    def invited_by(self, site, name, key, **rights):
        secret = self.new_key()
        ticket = site.own.extended(
            site.key, Grant(Role.INVITATION, b"", secret.public, name, FIRST_MOMENT, **rights)
        )
        return ticket.extended(secret, Grant(Role.MEMBER, b"", key.public, name, FIRST_MOMENT))

    def next_number(self, group):
        stream = self.origin.store.streams.get((self.origin.own.site, group))
        return stream.next if stream else 0

    def reasons(self):
        return {reason for site in self.honest for reason in site.refusals}

    def delays(self):
        """The longest that a product took to reach an honest member, for warnings and for the rest."""
        longest = defaultdict(float)
        for each in (each for site in self.honest for each in self.got(site)):
            if (each.group, each.name) in self.published:
                kind = "warnings" if "warn" in each.group else "others"
                longest[kind] = max(longest[kind], each.time - self.published[each.group, each.name][1])
        return longest

    def is_complete(self):
        got = {(each.group, each.name) for each in self.got(self.reader)}
        return all(each in got or "odd" in each[1] for each in self.published)

    def check(self, *, in_order=True):
        """Without `in_order`, products may come late, if they are marked so."""
        assert self.honest_links() == self._honest_links, "a link between honest members was ended"
        for site in self.honest:
            self._check_deliveries(site, in_order)
            self._check_authenticity(site)
            gaps = [detail for reason, detail in site.reports if reason is Reason.GAP and " wx." in detail]
            assert not (gaps and in_order)

    def _check_deliveries(self, site, in_order):
        got = [each for each in self.got(site) if each.group.startswith("wx.")]
        owed = [each for each in self.published if site is not self.reader or "odd" not in each[1]]
        assert sorted((each.group, each.name) for each in got) == sorted(owed)
        late = {(each.group, each.name) for each in got if each.late}
        assert not (late and in_order)
        owed = [each for each in owed if each not in late]
        by_group = sorted(
            [(each.group, each.name) for each in got if not each.late], key=lambda each: each[0]
        )
        assert by_group == sorted(owed, key=lambda each: each[0])

    def _check_authenticity(self, site):
        for entry, _, _ in site.store.log:
            bundle = entry.bundle
            assert entry.via[0] == "origin" or bundle.group.startswith("own.")
            assert entry.path.startswith(entry.origin[:6])
            for index in bundle.present if entry.via[0] == "origin" else ():
                body, _ = self.published[bundle.group, bundle.columns.names[index].decode()]
                chunks = site.store._chunks.get((bundle.group, bundle.columns.digests), {})
                stored = b"".join(map(chunks.get, sorted(chunks))) if bundle.large else bundle.body(index)
                assert stored == body

    def check_that_all_is_let_go(self):
        """Once the liar has gone, nothing of what it said stays in memory."""
        self.lies = []
        self.liar.crash()
        assert (
            self.run_until(lambda: not any(map(_leftovers, self.honest)), 3 * limits.PROMISE_WAIT, 1)
            is not None
        )


def _leftovers(site):
    receiver = site.node.receiver
    counts = [each.offered_ranges or each.waiting_bytes for each in receiver.suppliers]
    tables = receiver.inflows, receiver.assembler.assemblies, site.node.fetcher._errands
    return any(tables) or any(counts) or receiver.waiting_bytes


def seal(network, group, products, first, when=FIRST_MOMENT, **changes):
    """A bundle sealed with anyone's key, whatever its rights. `changes` replace some of its columns."""
    digests, chunks = zip(*(describe(group, name, body) for name, body in products), strict=True)
    fields = {
        "names": [name.encode() for name, _ in products],
        "sizes": [len(body) for _, body in products],
        "created": [when] * len(products),
        "digests": b"".join(digests),
        "chunks": b"".join(chunks),
    }
    bodies = b"" if fields["chunks"] else b"".join(body for _, body in products)
    return network.seal(Columns(group, **fields | changes), bodies, first, 0, when)
