"""Messages that no honest member would send."""

from msgspec import inspect

from relay.peer import messages
from relay.ranges import ENDLESS
from tests.promises.lies.lie import Lie
from tests.promises.scene import seal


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
