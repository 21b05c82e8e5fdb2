"""Lies about what a member has, and will send."""

from msgspec.structs import replace

from relay import limits
from relay.codec.bundle import Bundle
from relay.errors import Reason
from relay.peer import messages
from relay.peer.messages import Frame, Have, Offer, Part, Push
from relay.ranges import ENDLESS
from tests.promises.lies.lie import Lie, carries_data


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
