"""The shapes that every view of a site renders. `views.py` gets them.

Times are Unix seconds, durations seconds, sizes bytes, and rates are by the second. All text is untrusted.
Besides `Group` and `Gap`, these can name groups or products, and so are not for a caller who may not read
them all: a problem's `cause` and `fix`, `detail`, `notes`, `problem`, `want`, `carries` and `workers`.
"""

from typing import Any, Literal

from msgspec import Struct, field

from relay.words import counted, listed

Level = Literal["ok", "warning", "critical", "unknown"]
LEVELS: tuple[Level, ...] = ("ok", "warning", "critical", "unknown")
"""A level's index is its exit code, as in Nagios."""


class Problem(Struct, frozen=True):
    level: Level
    kind: str
    """A stable word, such as `link`, `pass`, `clock`, `quiet`, `disk` or `action`."""
    cause: str
    fix: str


class Verdict(Struct):
    level: Level = "ok"
    words: str = ""
    """One sentence, which names no group or product."""
    problems: list[Problem] = []
    """The worst first."""


class Latency(Struct):
    """From a product's creation to its arrival here, to within a tenth."""

    p50: float
    p90: float
    p99: float


class Traffic(Struct, kw_only=True):
    products: int = 0
    """Since counting began. It carries on across restarts, and so does `bytes`."""
    bytes: int = 0
    product_rate: float = 0.0
    """Over the last 30 to 60 s, and so is `byte_rate`."""
    byte_rate: float = 0.0
    latency: Latency | None = None
    """Of the five to ten minutes before `last`."""
    last: float | None = None


class Group(Traffic):
    name: str
    hourly_products: float = 0.0
    """The mean over `watched`, and so is `hourly_bytes`."""
    hourly_bytes: float = 0.0
    peak_hourly_bytes: float = 0.0
    watched: float = 0.0
    """For how long it has been measured, up to a day."""
    samples: list[str] = []
    """The names of a few recent products."""
    usual_pause: float | None = None
    """The longest that it normally goes without a product. None unless it is known to flow steadily."""
    quiet: bool = False
    """It normally flows, and has stopped."""
    taken: bool = True
    """Whether this site subscribes to it or publishes it."""


class Point(Struct):
    """One step of a chart."""

    time: float
    product_rate: float = 0.0
    byte_rate: float = 0.0
    latency: Latency | None = None


class Peer(Struct, kw_only=True):
    name: str | None
    """None for an address that has not answered."""
    address: str
    state: str
    """up, catching-up, dialling, down or refused."""
    protocol: str = "relay"
    """Or the gateway that it is linked through: ldm, nntp or mqtt."""
    network: str | None = None
    role: str = "site"
    """site, reader, or a gateway's own word."""
    problem: str | None = None
    dialled: bool = False
    since: float | None = None
    round_trip: float | None = None
    clock_offset: float | None = None
    """How far its clock is ahead of this site's."""
    bytes_sent: int = 0
    bytes_received: int = 0
    send_rate: float = 0.0
    receive_rate: float = 0.0
    lag: float | None = None
    """How far behind the link is, in whichever direction is worse."""
    duplicates: int = 0
    notes: list[str] = []

    @property
    def is_linked(self) -> bool:
        return self.state in ("up", "catching-up")

    @property
    def label(self) -> str:
        return f"{self.name} ({self.address})" if self.name and self.name != self.address else self.address


class Network(Struct):
    name: str
    id: str
    member_as: str
    expires: float | None
    """When this site's pass does. None at the root."""
    want: str = ""
    sites_up: int = 0
    sites_down: list[str] = []
    issued: float = 0.0
    invited_by: str | None = None
    revoked: bool = False
    forbidden: bool = False
    """The pass lets it read nothing that it wants."""
    unfed: bool = False
    """It wants particular groups, and none of them has come."""


class Queue(Struct):
    size: int
    used: int
    products: int
    oldest: float | None
    spooled: int
    held: float = 0.0
    """How far back it goes."""
    spool_size: int | None = None


class Disk(Struct):
    size: int
    free: int


class Archive(Struct):
    products: int
    size: int
    oldest: float
    newest: float


class Gap(Struct):
    origin: str
    group: str
    count: int


class LastRefusal(Struct):
    time: float
    detail: str


class PoolMember(Struct, kw_only=True):
    name: str | None
    address: str
    state: str
    """up, draining, down, or silent if it is linked and sends no heartbeats."""
    is_self: bool = False
    rank: int | None = None
    leading: bool = False
    able: bool = False
    """It could run the leader's rules now."""
    downstreams: int | None = None


class Pool(Struct):
    members: list[PoolMember]
    """This site comes first."""


class Drain(Struct):
    """What a site that is being drained still has."""

    downstreams: int
    owed_groups: int
    leading: bool

    @property
    def remainder(self) -> str:
        parts = [f"it has {counted(self.downstreams, 'downstream')}"] * bool(self.downstreams)
        parts += [f"no peer has confirmed its products in {counted(self.owed_groups, 'group')}"] * bool(
            self.owed_groups
        )
        parts += ["it runs the leader's rules until another member that has them takes over"] * self.leading
        return listed(parts) if parts else ""


class Snapshot(Struct, kw_only=True):
    """Cheap enough to take every second."""

    name: str
    directory: str
    time: float
    running: bool = False
    pid: int | None = None
    started: float | None = None
    listen: str | None = None
    verdict: Verdict = field(default_factory=Verdict)
    traffic: Traffic = field(default_factory=Traffic)
    group_count: int = 0
    quiet_count: int = 0
    groups: list[Group] = []
    """Only a few: the quiet, and then the busiest. `read_groups` gives them all."""
    queue: Queue
    disk: Disk
    archive: Archive | None = None
    networks: list[Network] = []
    peers: list[Peer] = []
    gaps: list[Gap] = []
    refusals: dict[str, int] = {}
    """How many since `started`, by `Reason`, with those of the workers."""
    last_refusals: dict[str, LastRefusal] = {}
    workers: dict[str, dict[str, Any]] = {}
    """Each has `pid`, `restarts`, `problem`, and what it publishes. For `actions`, see `pqact/scores.py`."""
    pool: Pool | None = None
    drain: Drain | None = None
    shadow: bool = False

    @property
    def engines(self) -> list[dict[str, Any]]:
        """The workers that run rules. That of a pool's leader also has `leading` and `unfinished_since`."""
        return [worker for worker in self.workers.values() if "rules" in worker]


class Member(Struct, kw_only=True):
    """A site on the map. What it says of itself is as old as `heard`."""

    id: str
    name: str
    network: str
    up: bool
    is_self: bool = False
    heard: float
    addresses: list[str] = []
    carries: str = ""
    level: Level = "unknown"
    troubles: list[str] = []
    """The kinds of its problems."""
    product_rate: float = 0.0
    byte_rate: float = 0.0
    latency: Latency | None = None
    sources: list[str] = []
    """The ids of the sites that have lately delivered products to it: the paths in use."""
    standbys: list[str] = []
    """The ids of the other sites that it has dialled."""
