"""Passing off what is false, altered, old or sealed without the right."""

from msgspec.structs import replace

from relay import limits
from relay.codec.records import pack
from relay.errors import Reason
from relay.peer import messages
from relay.peer.messages import Frame, Have, Heard, Offer, Presences, Push
from relay.ranges import ENDLESS
from relay.trust.keys import STAMP_BYTES, Purpose
from relay.trust.network import Network, Revocation, revoke
from relay.trust.passes import NEVER
from sims.site import FIRST_MOMENT
from tests.promises.lies.lie import Lie
from tests.promises.scene import seal


def with_push(frame, **changes):
    return Frame(replace(frame.message, **changes), frame.body) if type(frame.message) is Push else frame


class FalsePaths(Lie):
    def change(self, frame):
        stamps = [site.own.stamp for site in self.scene.honest] + [bytes(STAMP_BYTES)]
        path = b"".join(self.dice.choices(stamps, k=self.dice.choice([1, 3, limits.PATH_HOPS])))
        return with_push(frame, path=path)


class RaggedPaths(Lie):
    """One more stamp would make this too long for the next honest site."""

    reason = Reason.MALFORMED

    def change(self, frame):
        return with_push(frame, path=self.scene.origin.own.stamp.ljust(STAMP_BYTES * limits.PATH_HOPS - 1))


class Replaying(Lie):
    def act(self):
        if self.liar.store.log:
            entry = self.dice.choice(self.liar.store.log).entry
            self.scene.push(entry.bundle, entry.path)
        heard = [
            Heard(site, each.presence.serial, 0.0, each.signed) for site, each in self.first_heard.items()
        ]
        self.scene.say(Presences(heard))

    def __init__(self, scene):
        super().__init__(scene)
        self.first_heard = dict(self.liar.node.directory.members)


class PassingOnTheRevoked(Lie):
    reason = Reason.REVOKED

    def __init__(self, scene):
        super().__init__(scene)
        key = scene.new_key()
        self.outcast = Network(key, self.outcast_pass(key))

    def outcast_pass(self, key):
        member, origin = self.scene.invited_by(self.scene.origin, "outcast", key), self.scene.origin
        origin.tell(lambda node: node.standing.revoke([revoke(origin.key, member, self.cut_off)]))
        self.scene.run(0.1)
        return member

    cut_off, sealed = 0.0, FIRST_MOMENT

    def act(self):
        number, own = next(self.turns), self.outcast.own
        self.scene.say(Have([Offer(own.site, "hoax", [number, number + 1], True)]))
        self.scene.push(
            seal(self.outcast, "hoax", [(f"{number}", b"!")], number, self.sealed), chain=own.chain
        )


class BackdatingARetiredKey(PassingOnTheRevoked):
    cut_off = FIRST_MOMENT + 1


class PassingOnTheExpired(PassingOnTheRevoked):
    reason, sealed = Reason.EXPIRED, FIRST_MOMENT + 2

    def outcast_pass(self, key):
        return self.scene.invited_by(self.scene.origin, "outcast", key, expires=FIRST_MOMENT + 1)


class PublishingWithoutTheRight(Lie):
    reason = Reason.NO_RIGHT

    def act(self):
        self.scene.push(seal(self.network, "wx.obs", [("even 20", b"!")], next(self.turns)))


class ForgingSeals(Lie):
    reason = Reason.TAMPERED

    def act(self):
        forger, number = Network(self.liar.key, self.scene.origin.own), self.scene.next_number("wx.obs")
        self.scene.push(seal(forger, "wx.obs", [("hoax", b"!")], number + 100))


class Tampering(Lie):
    reason = Reason.TAMPERED
    kind = Push

    def change(self, frame):
        is_meant = type(frame.message) is self.kind and frame.body
        return frame._replace(body=b"!" + bytes(frame.body[1:])) if is_meant else frame


class WrongChunks(Tampering):
    kind = messages.Chunk


class Squatting(Lie):
    """It claims the ids of products that are yet to be published."""

    def act(self):
        number = next(self.turns) + 8
        ids = seal(self.network, "wx.obs", [(f"even {number}", f"even {number}".encode().ljust(100))], 1)
        self.scene.push(seal(self.network, "own.squat", [("mine", b"!")], number, ids=ids.columns.digests))


class FalseDigests(Lie):
    """The one hash of the whole is right, so it is only the reader, which gets a subset, that can tell."""

    reason = Reason.TAMPERED

    def act(self):
        products, digests = [("even", b"!"), ("odd", b"!")], self.dice.randbytes(32)
        self.scene.push(seal(self.network, "own.false", products, 2 * next(self.turns), digests=digests))


class WildNumbering(Lie):
    """Its own bundles overlap, leap about, and list large products that it never supplies."""

    def act(self):
        first = self.dice.choice([0, 1, 2**32, 2**62, ENDLESS - 9]) + self.dice.randrange(5)
        name = f"{next(self.turns)}"
        products = self.dice.choice([[(name, b"a"), (name, b"b")], [(name, bytes(limits.CHUNK_BYTES + 1))]])
        bundle = seal(
            self.network, f"own.wild.{self.dice.randrange(3)}", products, first, self.dice.choice([0, NEVER])
        )
        self.scene.push(bundle.without([0] * self.dice.randrange(2)), early=self.dice.random() < 0.2)


class ForgingPresence(Lie):
    reason = Reason.TAMPERED

    def act(self):
        self.scene.say(Presences([self.presence(self.liar.key, self.scene.origin.own, leaving=True)]))


class ForgingRevocations(Lie):
    reason = Reason.NO_RIGHT

    def act(self):
        own = self.scene.relay.own
        revocation = pack(Revocation(own.chain, self.dice.randrange(-1, 4)))
        self.scene.say(messages.Revoked([self.liar.key.sign(Purpose.REVOCATION, own.network, revocation)]))


class ForgingRenewals(Lie):
    reason = Reason.STRANGER

    def act(self):
        root, ticket, _ = self.liar.own.chain
        signed = self.liar.key.sign(Purpose.PASS, self.network.id, ticket[64:])
        self.scene.say(messages.Renewed([(root, signed)]))
