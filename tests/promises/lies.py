"""The ways in which the mock member of `scene.py` misbehaves."""

from itertools import count

from msgspec import inspect
from msgspec.structs import replace

from relay import limits
from relay.codec.bundle import Bundle
from relay.codec.records import pack
from relay.errors import Reason
from relay.peer import messages
from relay.peer.messages import Frame, Have, Heard, Offer, Part, Presences, Push
from relay.peer.presence import Presence
from relay.ranges import ENDLESS
from relay.trust.keys import STAMP_BYTES, Purpose
from relay.trust.network import Network, Revocation, revoke
from relay.trust.passes import NEVER, read_pass
from sims.site import FIRST_MOMENT
from tests.promises.scene import seal

LIES = []
GROUPS = ["wx.obs", "wx.radar", "wx.warn.0", "wx.warn.1", "wx.warn.2"]
SMALL_TABLES = {"KNOWN_PASSES": 60, "MEMBERS": 40, "REVOCATIONS": 20, "RENEWALS": 20, "STREAMS": 200}
"""Limits that a flood reaches within a test."""


class Lie:
    reason = None
    """What an honest member must report. None if the lie does no harm that it could notice."""
    delay = 1
    """How many seconds it may cost a product."""

    def __init_subclass__(cls, listed=True):
        LIES.extend([cls] * listed)

    def __init__(self, scene):
        self.scene, self.dice, self.liar = scene, scene.dice, scene.liar
        self.network = Network(self.liar.key, self.liar.own)
        self.turns = count(1)

    def change(self, frame):
        return frame

    def act(self):
        pass

    def offer(self, bounds_of, coming=False):
        origin = self.scene.origin.own.site
        return [Offer(origin, group, bounds_of(self.scene.next_number(group)), coming) for group in GROUPS]

    def presence(self, key, member, **fields):
        plain = Presence(member.chain, 2**50 + next(self.turns), [], "*", 0.0, False, [])
        presence = replace(plain, **fields)
        return Heard(
            member.site, presence.serial, 0.0, key.sign(Purpose.PRESENCE, member.network, pack(presence))
        )


def with_push(frame, **changes):
    return Frame(replace(frame.message, **changes), frame.body) if type(frame.message) is Push else frame


def carries_data(frame):
    return type(frame.message) in (Push, Part, messages.Chunk)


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


class Withholding(Lie):
    """It says that each product is on its way."""

    delay = 2 * limits.SLOW_SUPPLIER + 1

    def change(self, frame):
        if type(frame.message) is Push:
            bundle = Bundle(frame.message.seal)
            origin = self.scene.origin.own.site
            return Frame(Have([Offer(origin, bundle.group, [bundle.start, bundle.end], True)]))
        return None if carries_data(frame) or type(frame.message) is messages.Lack else frame


class Trickling(Withholding):
    def act(self):
        self.scene.say(Part(2))


class WithholdingChunks(Lie):
    delay = 2 * limits.BARREN_WAIT + 1

    def change(self, frame):
        return None if type(frame.message) in (messages.Chunk, Part) else frame

    def act(self):
        self.scene.say(Part(2))


class WithholdingBodies(Lie):
    def change(self, frame):
        if type(frame.message) is not Push or frame.message.early:
            return None if carries_data(frame) else frame
        return Frame(replace(frame.message, absent=list(range(Bundle(frame.message.seal).count))))


class OfferingEverything(Withholding):
    reason, delay = Reason.BROKEN_PROMISE, 2 * limits.BARREN_WAIT + 1

    def act(self):
        self.scene.say(Have(self.offer(lambda _: [1, ENDLESS], self.dice.random() < 0.5)), Part(2))


class OfferingAndRetracting(Lie):
    reason, delay = Reason.BROKEN_PROMISE, 2 * limits.PROMISE_WAIT + 1

    def act(self):
        offers = self.offer(lambda _: [1, 1000])
        self.scene.say(
            *(messages.Lack(each.origin, each.group, each.numbers) for each in offers), Have(offers)
        )

    def change(self, frame):
        is_honest = type(frame.message) is messages.Lack and frame.message.numbers != [1, 1000]
        return None if is_honest else frame


class FalseGaps(Lie):
    reason = Reason.BROKEN_PROMISE

    def change(self, frame):
        return None if carries_data(frame) else frame

    def act(self):
        origin, far = self.scene.origin.own.site, self.scene.next_number("wx.obs") + 2**20
        if next(self.turns) % 16 == 8:
            self.scene.say(Have([Offer(origin, "wx.obs", [far, far + 1], False)]))


class MadeUpStreams(Lie):
    reason = Reason.BROKEN_PROMISE

    def act(self):
        self.scene.say(Have([Offer(self.dice.randbytes(12), "wx.obs", [1, 9], False) for _ in range(8)]))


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


class FloodingGroups(Lie):
    reason = Reason.OVER_LIMIT

    def act(self):
        for _ in range(16):
            self.scene.push(seal(self.network, f"own.{next(self.turns)}", [("a", b"")], 1))


class FloodingPresence(Lie):
    reason = Reason.OVER_LIMIT

    def act(self):
        keys = [self.scene.new_key() for _ in range(3)]
        heard = [self.presence(key, self.scene.invited_by(self.liar, "ghost", key)) for key in keys]
        self.scene.say(Presences(heard))


class ForgingPresence(Lie):
    reason = Reason.TAMPERED

    def act(self):
        self.scene.say(Presences([self.presence(self.liar.key, self.scene.origin.own, leaving=True)]))


class FloodingRevocations(Lie):
    reason = Reason.OVER_LIMIT

    def act(self):
        ghost = self.scene.invited_by(self.liar, "ghost", self.scene.relay.key)
        self.scene.say(messages.Revoked([revoke(self.liar.key, ghost)]))


class ForgingRevocations(Lie):
    reason = Reason.NO_RIGHT

    def act(self):
        own = self.scene.relay.own
        revocation = pack(Revocation(own.chain, self.dice.randrange(-1, 4)))
        self.scene.say(messages.Revoked([self.liar.key.sign(Purpose.REVOCATION, own.network, revocation)]))


class FloodingRenewals(Lie):
    reason = Reason.OVER_LIMIT

    def __init__(self, scene):
        super().__init__(scene)
        self.ticket = read_pass(scene.invited_by(self.liar, "ghost", scene.new_key()).chain[:-1])

    def act(self):
        self.scene.say(messages.Renewed([self.ticket.renewed(self.liar.key, float(next(self.turns))).chain]))


class ForgingRenewals(Lie):
    reason = Reason.STRANGER

    def act(self):
        root, ticket, _ = self.liar.own.chain
        signed = self.liar.key.sign(Purpose.PASS, self.network.id, ticket[64:])
        self.scene.say(messages.Renewed([(root, signed)]))


class GrantingNoCredit(Lie):
    def act(self):
        self.scene.say(messages.Credit(0), messages.Want(self.scene.origin.own.site, "wx.obs", [0, ENDLESS]))


class Nonsense(Lie):
    """Well-formed messages of any kind, in any state, with the values that lie at the edges."""

    def __init__(self, scene):
        super().__init__(scene)
        self.own_bundle = seal(self.network, "own.a", [("a", b"")], 1)

    def act(self):
        self.known = self.plausible()
        kinds = sorted(set().union(*messages.EXPECTED.values()), key=lambda kind: kind.__name__)
        in_turn = [
            each for each in kinds if each in messages.EXPECTED[messages.State.WITH_SITE] - {messages.Bye}
        ]
        for _ in range(10):
            message = self.value(
                inspect.type_info(self.dice.choice(in_turn if self.dice.random() < 0.98 else kinds))
            )
            self.scene.say(message)

    def value(self, kind, name=""):
        choice = self.dice.choice
        match kind:
            case _ if name in self.known:
                return choice(self.known[name])
            case inspect.Metadata():
                return self.value(kind.type)
            case inspect.StructType() | inspect.NamedTupleType():
                return kind.cls(*(self.value(field.type, field.name) for field in kind.fields))
            case inspect.UnionType():
                return self.value(choice(kind.types))
            case inspect.ListType() | inspect.VarTupleType():
                return [
                    self.value(kind.item_type) for _ in range(max(kind.min_length or 0, choice([0, 1, 2])))
                ]
            case inspect.TupleType():
                return tuple(map(self.value, kind.item_types))
            case inspect.IntType():
                return choice([kind.ge or 0, kind.le or (kind.lt or 2**64) - 1])
            case inspect.FloatType():
                return choice([0.0, float(kind.le)] if kind.le else [-1e308, float("inf"), float("nan")])
            case inspect.BytesType():
                return self.dice.randbytes(kind.min_length or 0)
            case inspect.StrType():
                return choice(["", "*", "\n\x1b[2J", "wx.* every=1s newest-first"])
            case inspect.BoolType():
                return choice([False, True])
        return None

    def plausible(self):
        """Values by which a message gets past the first look-up."""
        bundles = [self.own_bundle, *(each.entry.bundle for each in self.liar.store.log[-20:])]
        return {
            "origin": [self.scene.origin.own.site, self.scene.leaf.own.site],
            "group": ["wx.obs", "wx.radar"],
            "numbers": [[], [0, 1], [0, ENDLESS], [ENDLESS - 1, ENDLESS]],
            "superseded": [[], [0, ENDLESS]],
            "seal": [each.seal for each in bundles],
            "digest": [each.columns.digests[:16] for each in bundles],
            "chain": [site.own.chain for site in self.scene.honest],
        }
