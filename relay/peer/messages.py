"""Everything that peers say to each other, and when they may say it."""

from collections.abc import Sequence
from enum import IntEnum, auto
from itertools import pairwise
from typing import Annotated, NamedTuple

from msgspec import Meta

from relay import limits
from relay.codec.bundle import Number
from relay.codec.frames import frame_start
from relay.codec.records import Count, Group, Id, Name, Record, SiteId, Time, pack, unpacker
from relay.errors import Reason, Refusal
from relay.product import Buffer
from relay.queue.entries import Query
from relay.ranges import Ranges
from relay.trust.keys import STAMP_BYTES
from relay.trust.passes import Chain

VERSION = 1
CHANNELS = 3
LISTING_ROWS = 250
VISIT_FILLER_BYTES = 32 * limits.MIB

_Items = Meta(max_length=limits.MESSAGE_ITEMS)
Bounds = Annotated[list[Number], Meta(max_length=4 * limits.STREAM_RANGES)]
Channel = Annotated[int, Meta(ge=0, lt=CHANNELS)]
Mark = tuple[Number, Number]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Sentence = Annotated[str, Meta(max_length=2000)]


class Message(Record):
    pass


class Hello(Message, tag=0):
    """This and Bye keep their shape in every version, so that versions can tell each other apart."""

    version: int
    network: SiteId


class Bye(Message, tag=1):
    reason: Annotated[str, Meta(max_length=40)]
    detail: Sentence

    @property
    def known_reason(self) -> Reason:
        return next((each for each in Reason if each == self.reason), Reason.VERSION)


class Welcome(Message, tag=2):
    chain: Chain
    challenge: Id
    instance: Id
    """Differs each time the process starts, which tells a restart from a second link."""


class Proof(Message, tag=3):
    chain: Chain
    signed: bytes
    instance: Id
    is_site: bool


class Accept(Message, tag=4):
    pass


class Ping(Message, tag=5):
    sent: float


class Pong(Message, tag=6):
    sent: float
    wall: Time


class Credit(Message, tag=7):
    limit: Count
    """How many bytes of data may have been sent on this link in all."""


class Note(Message, tag=8):
    text: Sentence


class Introduce(Message, tag=9):
    """The pass for seals that follow."""

    chain: Chain


class Revoked(Message, tag=10):
    revocations: Annotated[list[bytes], _Items]


class Subscribe(Message, tag=11):
    text: Annotated[str, Meta(max_length=limits.SUBSCRIPTION_BYTES)]
    resume: Mark | None
    age: Time
    """How far back to start if `resume` is of no use. An age, since clocks may disagree."""
    rate: Count
    """Bytes a second, or 0 for no cap."""
    resuming: bool = False
    """It has been caught up before, so it must also be told of what has left the queue since."""
    latest: bool = False
    """Of the backlog, it wants only the newest product of each name."""


class Offer(Record):
    origin: SiteId
    group: Group
    numbers: Bounds
    coming: bool
    """They are waiting to be pushed, and need not be asked for."""


class Have(Message, tag=12):
    offers: Annotated[list[Offer], _Items]
    mark: Mark | None = None
    """All that is wanted below this has now been pushed or offered."""
    opening: bool = False
    """This ends the answer to a Subscribe."""


class Start(Message, tag=13):
    """The backlog has been asked for, so live products may be pushed behind it."""


class Ack(Message, tag=14):
    mark: Mark


class AboutNumbers(Message):
    origin: SiteId
    group: Group
    numbers: Bounds


class Want(AboutNumbers, tag=15):
    pass


class Cancel(AboutNumbers, tag=16):
    pass


class Lack(AboutNumbers, tag=17):
    pass


class Route(Message, tag=18):
    origin: SiteId
    group: Group | None
    """None for all of the origin's groups."""
    push: bool


class Part(Message, tag=19):
    """Its body is the start of the body of the next Push or Chunk on its channel."""

    channel: Channel


class Push(Message, tag=20):
    channel: Channel
    seal: bytes
    absent: Annotated[list[Count], Meta(max_length=limits.BUNDLE_PRODUCTS)]
    path: Annotated[bytes, Meta(min_length=STAMP_BYTES, max_length=STAMP_BYTES * limits.PATH_HOPS)]
    early: bool = False
    """A large product that the sender is still assembling."""
    request: bytes = b""
    """The Fetch that it answers."""
    superseded: Bounds = []
    """Numbers in this bundle and just before it that are left out, since newer products have their names."""


class Holding(Message, tag=21):
    digest: Id
    numbers: Bounds


class GetChunks(Message, tag=22):
    group: Group
    digest: Id
    numbers: Annotated[list[Count], Meta(max_length=limits.CHUNK_REQUESTS)]


class Chunk(Message, tag=23):
    channel: Channel
    digest: Id
    number: Count


class NoChunks(Message, tag=24):
    digest: Id


class Fetch(Message, tag=25):
    request: Id
    query: Query
    blind_hops: Annotated[int, Meta(ge=0, le=limits.BLIND_FETCH_HOPS)]
    """How much further it may go where there is no notice to follow."""


class NotFound(Message, tag=26):
    request: Id
    busy: bool = False
    """Some site had no room to look for it, so it may yet be found."""


class Roster(Message, tag=27):
    serials: Annotated[list[tuple[SiteId, Number]], Meta(max_length=limits.MEMBERS)]


class Heard(Record):
    site: SiteId
    serial: Number
    age: Time
    signed: Annotated[bytes, Meta(max_length=limits.PRESENCE_BYTES)]


class Presences(Message, tag=28):
    heard: Annotated[list[Heard], _Items]


class Renewed(Message, tag=40):
    chains: Annotated[list[Chain], _Items]


class Beat(Message, tag=41):
    """Between the members of a pool."""

    rank: Annotated[int, Meta(ge=-(2**31), le=2**31)]
    able: bool
    """It could run the leader's rules now."""
    caught_up: bool
    """With the leader. Until then it would hold up the newest products, so the leader does not make way."""
    leading: bool
    draining: bool
    downstreams: Number
    briefed: bool
    """All that it knows to be finished has been sent on this link."""


class Finished(Message, tag=42):
    rows: Annotated[list[tuple[Id, Bounds]], _Items]


class Referral(Message, tag=43):
    """Before a Bye: where another member of the pool would take the dialler."""

    address: Annotated[str, Meta(max_length=300)]


class Visit(Proof, tag=50):
    """In place of a Proof, from a member that only wants to look."""


class Admitted(Message, tag=51):
    carries: Annotated[str, Meta(max_length=limits.SUBSCRIPTION_BYTES)]
    rate_cap: Count
    has_room: bool


class Browse(Message, tag=52):
    """Asks for the next Listing. One that is not full is the last."""


class Listed(Record):
    group: Group
    hourly_products: Amount
    hourly_bytes: Amount
    peak_hourly_bytes: Amount
    watched: Time
    silence: Time
    is_whole: bool
    """It was measured unfiltered."""
    samples: Annotated[list[Name], Meta(max_length=8)]


class Listing(Message, tag=53):
    groups: Annotated[list[Listed], Meta(max_length=LISTING_ROWS)]


class GetFiller(Message, tag=54):
    size: Annotated[int, Meta(ge=limits.KIB, le=limits.MIB)]


class Filler(Message, tag=55):
    """Bytes to time the connection with."""

    content: bytes


class State(IntEnum):
    ACCEPTED = auto()
    WELCOMED = auto()
    DIALLED = auto()
    PROVED = auto()
    WITH_SITE = auto()
    WITH_READER = auto()
    VISITED = auto()
    VISITING = auto()
    CLOSED = auto()


_ABOUT_THE_LINK: set[type[Message]] = {Bye, Ping, Pong, Credit, Revoked, Renewed, Roster}
_ASKING: set[type[Message]] = {Subscribe, Start, Ack, Want, Cancel, Route, GetChunks, Fetch}
_SERVING: set[type[Message]] = {Note, Introduce, Have, Lack, Part, Push, Holding, Chunk, NoChunks, NotFound}

EXPECTED: dict[State, set[type[Message]]] = {
    State.ACCEPTED: {Bye, Hello},
    State.WELCOMED: {Bye, Proof, Visit},
    State.DIALLED: {Bye, Welcome},
    State.PROVED: {Bye, Accept, Presences, Revoked, Referral},
    State.WITH_SITE: _ABOUT_THE_LINK | _ASKING | _SERVING | {Presences, Beat, Finished, Referral},
    State.WITH_READER: _ABOUT_THE_LINK | _ASKING,
    State.VISITED: {Bye, Ping, Roster, Browse, GetFiller},
    State.VISITING: {Bye, Welcome, Revoked, Admitted, Pong, Presences, Listing, Filler},
}
_unpack_message = unpacker(*set().union(*EXPECTED.values()))


class Frame(NamedTuple):
    message: Message
    body: Buffer = b""

    @property
    def cost(self) -> int:
        """How much credit it takes."""
        message = self.message
        return len(self.body) + (len(message.seal) if type(message) is Push and not message.early else 0)

    def start(self) -> bytes:
        return frame_start(pack(self.message), len(self.body))

    @classmethod
    def decode(cls, head: Buffer, body: Buffer) -> Frame:
        return cls(_unpack_message(head), body)


def read_ranges(bounds: Sequence[int]) -> Ranges:
    if len(bounds) % 2 or any(low >= high for low, high in pairwise(bounds)):
        raise Refusal(Reason.MALFORMED, "ranges of numbers that do not rise")
    return Ranges(bounds)


def bounds_of(numbers: Ranges) -> list[list[int]]:
    """The numbers, in as many messages' worth as it takes."""
    step = 4 * limits.STREAM_RANGES
    return [numbers.bounds[start : start + step] for start in range(0, len(numbers.bounds), step)]
