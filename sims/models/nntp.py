"""A model of streaming NNTP on the relay's overlay: CHECK on every link, TAKETHIS where it is wanted."""

from collections import deque
from functools import partial

from sims.models.paths import Overlay
from sims.models.stage import Article, Connection, Stage, next_retry
from sims.plan import Incident, Plan

_LINE_BYTES = 60
_HEADER_BYTES = 400
_ENCODED_SHARE = 1.02
_DEFERRAL = 5.0  # An article that another peer is about to send is offered again after this.
_RETRY_INTERVAL = 30.0


class Newsfeed:
    """Offers go ahead of articles, as if on a connection of their own."""

    def __init__(self, flood: NntpFlood, sender: str, receiver: str) -> None:
        self._flood = flood
        self._offers = Connection(flood, sender, receiver)
        self._articles = Connection(flood, sender, receiver)
        self._wanted: deque[Article] = deque()

    def offer(self, article: Article) -> None:
        self._offers.send(_LINE_BYTES, partial(self._check, article))

    def _check(self, article: Article) -> None:
        flood, receiver = self._flood, self._offers.receiver
        if article.name in flood.arrivals[receiver]:
            flood.internet.bytes_sent += _LINE_BYTES
        elif flood.promised.get((receiver, article.name), 0) > flood.timeline.now:
            self._offers.reply(
                _LINE_BYTES, partial(flood.timeline.after, _DEFERRAL, partial(self.offer, article))
            )
        else:
            flood.promised[receiver, article.name] = flood.timeline.now + _DEFERRAL
            self._offers.reply(_LINE_BYTES, partial(self._want, article))

    def _want(self, article: Article) -> None:
        self._wanted.append(article)
        if len(self._wanted) == 1:
            self._send()

    def _send(self) -> None:
        article, connection = self._wanted[0], self._articles
        take = partial(self._flood.take, connection.receiver, article, connection.sender)
        connection.send(_HEADER_BYTES + int(article.size * _ENCODED_SHARE), take, self._sent)

    def _sent(self) -> None:
        self._wanted.popleft()
        if self._wanted:
            self._send()


class NntpFlood(Stage):
    def __init__(self, plan: Plan, overlay: Overlay) -> None:
        super().__init__(plan, overlay)
        self.promised: dict[tuple[str, str], float] = {}
        self._feeds = {
            site: {other: Newsfeed(self, site, other) for other in others}
            for site, others in overlay.neighbours.items()
        }

    def reconnects_at(self, incident: Incident, connection: Connection) -> float:
        return incident.end if connection.sender in incident.sites else next_retry(incident, _RETRY_INTERVAL)

    def forward(self, site: str, article: Article, source: str) -> None:
        for other, feed in () if self.plan.members[site].kind.reader else self._feeds[site].items():
            if other != source and self.plan.members[other].wants(article.group, article.name):
                feed.offer(article)
