"""Using up what honest members need."""

from relay.errors import Reason
from relay.peer import messages
from relay.peer.messages import Presences
from relay.ranges import ENDLESS
from relay.trust.network import revoke
from relay.trust.passes import read_pass
from tests.promises.lies.lie import Lie
from tests.promises.scene import seal

SMALL_TABLES = {"KNOWN_PASSES": 60, "MEMBERS": 40, "REVOCATIONS": 20, "RENEWALS": 20, "STREAMS": 200}
"""Limits that a flood reaches within a test."""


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


class FloodingRevocations(Lie):
    reason = Reason.OVER_LIMIT

    def act(self):
        ghost = self.scene.invited_by(self.liar, "ghost", self.scene.relay.key)
        self.scene.say(messages.Revoked([revoke(self.liar.key, ghost)]))


class FloodingRenewals(Lie):
    reason = Reason.OVER_LIMIT

    def __init__(self, scene):
        super().__init__(scene)
        self.ticket = read_pass(scene.invited_by(self.liar, "ghost", scene.new_key()).chain[:-1])

    def act(self):
        self.scene.say(messages.Renewed([self.ticket.renewed(self.liar.key, float(next(self.turns))).chain]))


class GrantingNoCredit(Lie):
    def act(self):
        self.scene.say(messages.Credit(0), messages.Want(self.scene.origin.own.site, "wx.obs", [0, ENDLESS]))
