"""What all lies have in common."""

from itertools import count

from msgspec.structs import replace

from relay.codec.records import pack
from relay.peer import messages
from relay.peer.messages import Heard, Offer, Part, Push
from relay.peer.presence import Presence
from relay.trust.keys import Purpose
from relay.trust.network import Network

LIES = []
GROUPS = ["wx.obs", "wx.radar", "wx.warn.0", "wx.warn.1", "wx.warn.2"]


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


def carries_data(frame):
    return type(frame.message) in (Push, Part, messages.Chunk)
