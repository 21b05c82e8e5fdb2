"""What the store-and-forward models share: the relay's hosts, links, workload and faults."""

import math
from abc import ABC, abstractmethod
from functools import partial
from random import Random
from typing import NamedTuple

from sims.models.paths import Arrivals, Overlay
from sims.network import Host, Internet, Pipe
from sims.plan import Incident, Plan
from sims.run import disturb, restore
from sims.timeline import Event, Timeline

_PIECE_BYTES = 256 * 1024
_HORIZON = 3600.0


class Article(NamedTuple):
    group: str
    name: str
    size: int
    origin: str


class Connection:
    """From one site to another, with a way back for replies."""

    def __init__(self, stage: Stage, sender: str, receiver: str) -> None:
        self.sender, self.receiver = sender, receiver
        self._stage = stage
        self._hosts = stage.hosts[sender], stage.hosts[receiver]
        self._out = Pipe(stage.internet, *self._hosts)
        self._back = Pipe(stage.internet, *reversed(self._hosts))
        self._breaks = [
            (incident.start, stage.reconnects_at(incident, self))
            for incident in stage.plan.incidents
            if incident.kind in ("crash", "power-cut") and {sender, receiver}.intersection(incident.sites)
        ]

    def send(self, size: int, deliver: Event, sent: Event = lambda: None) -> None:
        """Long messages go in pieces, so that a host's connections share its bandwidth."""
        now, timeline = self._stage.timeline.now, self._stage.timeline
        if self._hosts[0].outages:
            self._stage.internet.waiting.append(partial(self.send, size, deliver, sent))
        elif (resumes := max((end for start, end in self._breaks if start <= now), default=0)) > now:
            timeline.at(resumes, partial(self.send, size, deliver, sent))
        elif size > _PIECE_BYTES:
            self._out.send(_PIECE_BYTES, lambda: None)
            timeline.at(self._out.free_at, partial(self.send, size - _PIECE_BYTES, deliver, sent))
        else:
            self._out.send(size, deliver)
            timeline.at(self._out.free_at, sent)

    def reply(self, size: int, deliver: Event) -> None:
        self._back.send(size, deliver)


class Stage(ABC):
    def __init__(self, plan: Plan, overlay: Overlay) -> None:
        self.plan = plan
        self.overlay = overlay
        self.timeline = Timeline()
        self.internet = Internet(self.timeline, Random(f"loss {plan.seed}"))
        self.hosts = {name: Host(member.place) for name, member in plan.members.items()}
        self.arrivals: Arrivals = {name: {} for name in plan.members}

    @abstractmethod
    def forward(self, site: str, article: Article, source: str) -> None: ...

    @abstractmethod
    def reconnects_at(self, incident: Incident, connection: Connection) -> float: ...

    def take(self, site: str, article: Article, source: str) -> bool:
        """Store a product and pass it on. Say whether it was new."""
        if article.name in self.arrivals[site]:
            return False
        self.arrivals[site][article.name] = self.timeline.now
        self.forward(site, article, source)
        return True

    def play(self) -> int:
        """Return the bytes sent from when measuring starts."""
        for publication in self.plan.publications:
            for origin, moment in publication.origins.items():
                for name, size in publication.products:
                    self.timeline.at(
                        moment, partial(self._publish, Article(publication.group, name, size, origin))
                    )
        for number, incident in enumerate(self.plan.incidents):
            for host in map(self.hosts.__getitem__, incident.sites):
                self.timeline.at(incident.start, partial(disturb, self.internet, host, number, incident))
                self.timeline.at(incident.end, partial(restore, self.internet, host, number, incident))
        self.timeline.run_until(self.plan.scenario.start)
        before = self.internet.bytes_sent
        self.timeline.run_until(self.plan.scenario.start + self.plan.scenario.duration + _HORIZON)
        return self.internet.bytes_sent - before

    def _publish(self, article: Article) -> None:
        if self.hosts[article.origin].outages:
            self.internet.waiting.append(partial(self._publish, article))
        else:
            self.take(article.origin, article, article.origin)


def next_retry(incident: Incident, interval: float) -> float:
    """The first attempt to succeed, of those made at an interval from when a peer went down."""
    return incident.start + math.ceil((incident.end - incident.start) / interval) * interval
